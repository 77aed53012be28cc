"""A GRU's gates with their activations, each in one pass. A job is a pixel."""

from typing import Any

from torch import Tensor

from solune.ops.cpu.activations import vector_tanh
from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.launch import Array, Output, kernel, to_nchw, to_nhwc
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, load, splat, store


@inline_function
def _sigmoid(value: Any) -> Any:
    half = splat(0.5)
    return half + half * vector_tanh(half * value)


@kernel
def _apply_reset_gate(begin: int, end: int, hidden: Array, reset: Array, motion: Array, out: Output) -> None:
    channels = hidden.shape[3]
    for pixel in range(begin, end):
        for channel in range(0, channels, LANES):
            offset, out_offset = pixel * channels + channel, 2 * pixel * channels + channel
            store(out, out_offset, _sigmoid(load(reset, offset)) * load(hidden, offset))
            store(out, out_offset + channels, load(motion, offset))


@kernel
def _apply_update_gate(begin: int, end: int, hidden: Array, update: Array, candidate: Array, out: Output) -> None:
    channels = hidden.shape[3]
    for offset in range(begin * channels, end * channels, LANES):
        old, new = load(hidden, offset), vector_tanh(load(candidate, offset))
        store(out, offset, old + _sigmoid(load(update, offset)) * (new - old))


def apply_reset_gate(hidden: Tensor, reset: Tensor, motion: Tensor) -> Tensor:
    """The kernel for `solune.ops.gates.apply_reset_gate`."""
    batch, channels, height, width = hidden.shape
    out = allocate_output(hidden, batch, height, width, 2 * channels)
    _apply_reset_gate(batch * height * width, to_nhwc(hidden), to_nhwc(reset), to_nhwc(motion), out)
    return to_nchw(out)


def apply_update_gate(hidden: Tensor, update: Tensor, candidate: Tensor) -> Tensor:
    """The kernel for `solune.ops.gates.apply_update_gate`."""
    batch, channels, height, width = hidden.shape
    out = allocate_output(hidden, batch, height, width, channels)
    _apply_update_gate(batch * height * width, to_nhwc(hidden), to_nhwc(update), to_nhwc(candidate), out)
    return to_nchw(out)
