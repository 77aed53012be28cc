"""A cache of packed convolution weights. On small frames, packing costs more than the convolution."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from solune.ops.dispatch import uses_inference_kernels


class _CacheEntry(NamedTuple):
    packed: Any
    parameters: list[Tensor]
    values: list[Tensor]  # copies, since a change through `.data` does not increment the version counter


_CALL_CACHE: ContextVar[dict[nn.Module, Any] | None] = ContextVar("within_call", default=None)
_PERSISTENT_CACHE: WeakKeyDictionary[nn.Module, _CacheEntry] = WeakKeyDictionary()


@contextmanager
def cache_packed_weights() -> Iterator[None]:
    """Validate and pack each layer's weights only once within the context. No weight may change within it."""
    if torch.compiler.is_compiling():
        yield
        return
    token = _CALL_CACHE.set({})
    try:
        yield
    finally:
        _CALL_CACHE.reset(token)


def get_call_cache() -> dict[nn.Module, Any] | None:
    """Return the values by module that last until the enclosing `cache_packed_weights` ends, or None outside one."""
    return None if torch.compiler.is_compiling() else _CALL_CACHE.get()


def get_packed_weights[Packed](layer: nn.Conv2d, pack: Callable[[], Packed]) -> Packed:
    """Return `pack()`, the packed parameters of `layer`. In CPU inference it is cached until they change."""
    cache = get_call_cache()
    if cache is None:
        return pack()
    if layer not in cache:
        cache[layer] = _get_persistent_entry(layer, pack) if uses_inference_kernels(layer.weight) else pack()
    return cache[layer]


def _get_persistent_entry[Packed](layer: nn.Conv2d, pack: Callable[[], Packed]) -> Packed:
    parameters = [tensor for tensor in (layer.weight, layer.bias) if tensor is not None]
    entry = _PERSISTENT_CACHE.get(layer)
    if entry is None or not all(map(_is_unchanged, parameters, entry.parameters, entry.values)):
        entry = _PERSISTENT_CACHE[layer] = _CacheEntry(pack(), parameters, [tensor.clone() for tensor in parameters])
    return entry.packed


def _is_unchanged(parameter: Tensor, cached_parameter: Tensor, cached_value: Tensor) -> bool:
    return parameter is cached_parameter and torch.equal(parameter, cached_value)
