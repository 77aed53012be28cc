"""Vector exponentials and tanh, for which PyTorch's implementation is slow on many processors."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.launch import Array, Output, kernel, to_nchw, to_nhwc
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, load, maximum, minimum, reduce_sum, splat, store

MAX_EXPONENT = 20  # exp(−20) is negligible relative to 1 in fp32
SQUARINGS = 5
REDUCTION = 0.5**SQUARINGS  # of the argument, which the squarings undo


@inline_function
def vector_expm1(value: Any) -> Any:
    """Return exp(value) − 1, to within 1e-6 for values ≤ 0. For larger ones it is close enough for tanh."""
    x = maximum(value, splat(-MAX_EXPONENT)) * splat(REDUCTION)
    series = splat(1 / 6) + x * (splat(1 / 24) + x * splat(1 / 120))
    expm1 = x * (splat(1) + x * (splat(1 / 2) + x * series))
    for _ in range(SQUARINGS):  # Squaring in this form avoids cancellation.
        expm1 = expm1 * (expm1 + splat(2))
    return expm1


@inline_function
def vector_tanh(value: Any) -> Any:
    """Return the hyperbolic tangent of each lane of `value`."""
    expm1 = vector_expm1(minimum(splat(2) * value, splat(MAX_EXPONENT)))
    return expm1 / (expm1 + splat(2))


@kernel
def _tanh(begin: int, end: int, image: Array, out: Output) -> None:
    """A job is a vector."""
    for offset in range(begin * LANES, end * LANES, LANES):
        store(out, offset, vector_tanh(load(image, offset)))


class Tanh(torch.autograd.Function):
    """The kernel for `solune.ops.activations.tanh`, for channel counts that are multiples of `LANES`."""

    @staticmethod
    def forward(ctx: Any, image: Tensor) -> Tensor:
        source = to_nhwc(image)
        out = allocate_output(source, *source.shape)
        _tanh(source.numel() // LANES, source, out)
        result = to_nchw(out)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


@kernel
def _relu(begin: int, end: int, image: Array, out: Output) -> None:
    """A job is a vector."""
    for offset in range(begin * LANES, end * LANES, LANES):
        store(out, offset, maximum(load(image, offset), splat(0)))


def relu(image: Tensor) -> Tensor:
    """The kernel for `solune.ops.activations.relu`."""
    source = to_nhwc(image)
    out = allocate_output(source, *source.shape)
    _relu(source.numel() // LANES, source, out)
    return to_nchw(out)


@kernel
def _normalize_channels(begin: int, end: int, image: Array, epsilon: float, out: Output) -> None:
    """A job is a pixel."""
    channels = image.shape[3]
    for start in range(begin * channels, end * channels, channels):
        squares = splat(0)
        for offset in range(start, start + channels, LANES):
            squares += load(image, offset) * load(image, offset)
        gain = splat(np.float32(1) / np.sqrt(reduce_sum(squares) + np.float32(epsilon)))
        for offset in range(start, start + channels, LANES):
            store(out, offset, gain * load(image, offset))


def normalize_channels(image: Tensor, epsilon: float) -> Tensor:
    """The kernel for `solune.ops.activations.normalize_channels`."""
    source = to_nhwc(image)
    out = allocate_output(source, *source.shape)
    _normalize_channels(math.prod(source.shape[:3]), source, float(epsilon), out)
    return to_nchw(out)
