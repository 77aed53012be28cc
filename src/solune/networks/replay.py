"""A cache of each module's captured CPU kernel launches, which removes Python's overhead on small maps."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from solune.networks.layers import Conv, has_forward_hooks
from solune.networks.weight_cache import get_call_cache
from solune.ops.dispatch import uses_inference_kernels

MAX_INPUT_ELEMENTS = 2**21  # in one input. On larger maps the overhead is negligible, and a capture costs memory.
MAX_SEQUENCES = 128  # per module


class _ModuleCache(NamedTuple):
    packed_weights: list[Any]  # that the sequences read
    sequences: dict[Hashable, Callable[..., Sequence[Tensor]] | None]


_CACHES: WeakKeyDictionary[nn.Module, _ModuleCache] = WeakKeyDictionary()


def replay_kernels(
    module: nn.Module, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], *options: Hashable
) -> Sequence[Tensor]:
    """Return `function(*inputs, *options)`. In fp32 CPU inference, calls with known shapes replay its kernels.

    Args:
        module: The module whose `Conv` layers hold all weights that `function` reads.
        function: A method of `module` that meets the conditions of `solune.ops.cpu.replay.capture_sequence`.
        inputs: The tensor arguments.
        *options: The other arguments.
    """
    cache = _get_module_cache(module) if _can_replay(inputs) else None
    if cache is None:
        return function(*inputs, *options)
    inputs = [_make_dense(tensor) for tensor in inputs]
    layouts = [(tensor.dtype, tensor.shape, tensor.stride()) for tensor in inputs]
    key = (function.__name__, torch.get_num_threads(), *options, *layouts)
    if (sequence := cache.sequences.get(key)) is not None:
        return sequence(*inputs)
    if key in cache.sequences:
        return function(*inputs, *options)
    from solune.ops.cpu.replay import capture_sequence

    if len(cache.sequences) >= MAX_SEQUENCES:
        cache.sequences.clear()
    results, cache.sequences[key] = capture_sequence(lambda *tensors: function(*tensors, *options), *inputs)
    return results


def _can_replay(inputs: Sequence[Tensor]) -> bool:
    if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or not uses_inference_kernels(inputs[0]):
        return False
    return all(type(tensor) is Tensor and tensor.is_cpu and tensor.numel() <= MAX_INPUT_ELEMENTS for tensor in inputs)


def _get_module_cache(module: nn.Module) -> _ModuleCache | None:
    """Return the cache for the current weights of `module`, or None if a hook needs its layers to be called."""
    call_cache = get_call_cache()
    if call_cache is None:
        return None
    if module not in call_cache:
        layers = list(module.modules())[1:]
        packed_weights = [layer.get_packed() for layer in layers if isinstance(layer, Conv)]
        cache = _CACHES.get(module)
        if cache is None or not all(map(operator.is_, packed_weights, cache.packed_weights)):
            cache = _CACHES[module] = _ModuleCache(packed_weights, {})
        is_plain = all(type(layer) is Conv or not list(layer.parameters(recurse=False)) for layer in layers)
        call_cache[module] = cache if is_plain and not any(map(has_forward_hooks, layers)) else None
    return call_cache[module]


def _make_dense(tensor: Tensor) -> Tensor:
    is_dense = tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)
    return tensor if is_dense else tensor.clone()
