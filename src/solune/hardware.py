"""Choosing a device and a precision."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from solune.errors import SoluneError
from solune.ops.dispatch import plain_definitions

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MIN_BF16_CAPABILITY = (8, 0)  # CUDA's compute capability: Ampere


def choose_device(name: str | torch.device) -> torch.device:
    """Return the device `name`; for "auto", a CUDA GPU if there is one (under torchrun, that of the local rank).

    Raises:
        SoluneError: If the device is unknown or unavailable.

    >>> choose_device("cpu")
    device(type='cpu')
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SoluneError(f"device {str(name)!r} cannot be used: {str(error).splitlines()[0]}") from error


def choose_precision(name: str, device: torch.device) -> str:
    """Resolve the name of a precision.

    Args:
        name: "fp32", "bf16", "fp16", or "auto" for bf16 where the hardware supports it and fp32 elsewhere.
        device: The device that will compute.

    Raises:
        SoluneError: If `name` is none of these.

    >>> choose_precision("fp16", torch.device("cpu"))
    'fp16'
    """
    if name in DTYPES:
        return name
    if name != "auto":
        raise SoluneError(f"precision: expected auto, {', '.join(DTYPES)}, got {name!r}")
    if device.type == "cuda":
        has_bf16 = torch.cuda.get_device_capability(device) >= MIN_BF16_CAPABILITY
    else:
        has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if has_bf16 else "fp32"


@contextmanager
def set_autocast(device: torch.device, precision: str) -> Iterator[None]:
    """Run convolutions in a given precision. Flow, coordinates, lookups and losses stay in fp32.

    Args:
        device: The device that computes.
        precision: "fp32", "bf16" or "fp16".
    """
    with ExitStack() as stack:
        if precision != "fp32":
            stack.enter_context(torch.autocast(device.type, DTYPES[precision]))
        elif device.type == "cuda":  # cuDNN would otherwise round fp32 to TF32
            convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
            stack.callback(setattr, convolutions, "fp32_precision", convolutions.fp32_precision)
            convolutions.fp32_precision = "ieee"
        yield


@contextmanager
def match_weight_dtype(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Run convolutions in the dtype of weights that were converted, as by `half()` or `double()`.

    Args:
        device: The device that computes.
        dtype: The weights' dtype.
    """
    if dtype == torch.float64:
        with plain_definitions(), torch.autocast(device.type, enabled=False), _CastToWeightDtype():
            yield
    else:
        with torch.autocast(device.type, dtype):
            yield


class _CastToWeightDtype(TorchFunctionMode):
    """Casts a layer's input to the dtype of its weight, since autocast does not support float64."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.conv2d, torch.conv_transpose2d, torch.nn.functional.linear):
            args = (args[0].to(args[1].dtype), *args[1:])
        return function(*args, **(kwargs or {}))
