"""Convex upsampling by two, fused with the softmax to avoid a second full-size mask.

A vector holds the four fine pixels of four neighboring coarse ones, so each row is first rearranged to that order,
in rows of scratch memory that are `span` floats long:

- `weights`: one for each neighbor.
- `coarse`: three of u and three of v, the last that were read, with each value four times.
- `fine`: one of u and one of v.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from solune.ops.cpu.activations import vector_expm1
from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.launch import Array, Output, Zeros, kernel, to_nchw, to_nhwc
from solune.ops.cpu.simd import LANES, copy_four, load, maximum, splat, store

WINDOW_SIZE = 3  # of the neighborhood
NEIGHBOR_COUNT = WINDOW_SIZE * WINDOW_SIZE
SUBPIXEL_COUNT = 4  # pixels in a coarse one


@inline_function
def _softmax(mask: Array, flat_row: int, weights: Array, span: int) -> None:
    """Fill `weights` for a line of `mask`."""
    _, _, width, channels = mask.shape
    for column in range(width):
        pixel = (flat_row * width + column) * channels
        for neighbor in range(NEIGHBOR_COUNT):
            copy_four(mask, pixel + SUBPIXEL_COUNT * neighbor, weights, neighbor * span + SUBPIXEL_COUNT * column)
    for first in range(0, SUBPIXEL_COUNT * width, LANES):
        max_logit, total = load(weights, first), splat(0)
        for offset in range(first, NEIGHBOR_COUNT * span, span):
            max_logit = maximum(max_logit, load(weights, offset))
        for offset in range(first, NEIGHBOR_COUNT * span, span):
            value = vector_expm1(load(weights, offset) - max_logit) + splat(1)
            store(weights, offset, value)
            total += value
        inverse_sum = splat(1) / total
        for offset in range(first, NEIGHBOR_COUNT * span, span):
            store(weights, offset, inverse_sum * load(weights, offset))


@inline_function
def _read_rows(padded: Array, sample: int, row: int, read_all_rows: bool, coarse: Array, span: int) -> None:
    """Put the rows of `padded` around `row` into `coarse`, or only the one that the row before did not need."""
    for source_row in range(row if read_all_rows else row + WINDOW_SIZE - 1, row + WINDOW_SIZE):
        for axis in range(2):
            start = (WINDOW_SIZE * axis + source_row % WINDOW_SIZE) * span
            for column in range(padded.shape[3]):  # Each store overwrites the excess of the last.
                store(coarse, start + SUBPIXEL_COUNT * column, splat(padded[sample, axis, source_row, column]))


@inline_function
def _get_neighbor_offset(row: int, neighbor: int, span: int) -> int:
    """Return where a neighbor's u starts in `coarse`. Its v is three rows later."""
    return (row + neighbor // WINDOW_SIZE) % WINDOW_SIZE * span + SUBPIXEL_COUNT * (neighbor % WINDOW_SIZE)


@inline_function
def _blend(weights: Array, coarse: Array, span: int, row: int, offset: int) -> tuple[Any, Any]:
    u = v = splat(0)
    for neighbor in range(NEIGHBOR_COUNT):
        weight = load(weights, neighbor * span + offset)
        neighbor_offset = _get_neighbor_offset(row, neighbor, span) + offset
        u += weight * load(coarse, neighbor_offset)
        v += weight * load(coarse, neighbor_offset + WINDOW_SIZE * span)
    return u, v


@kernel
def _forward(
    begin: int, end: int, padded: Array, mask: Array, out: Output, weights: Zeros, coarse: Zeros, fine: Zeros
) -> None:
    """A job is a coarse row."""
    _, height, width, _ = mask.shape
    span = fine.size // 2
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, height)
        _read_rows(padded, sample, row, (flat_row == begin) | (row == 0), coarse, span)
        _softmax(mask, flat_row, weights, span)
        for offset in range(0, SUBPIXEL_COUNT * width, LANES):
            u, v = _blend(weights, coarse, span, row, offset)
            store(fine, offset, u)
            store(fine, span + offset, v)
        for axis in range(2):
            for column in range(width):
                for pixel in range(SUBPIXEL_COUNT):
                    value = fine[np.uintp(axis * span + SUBPIXEL_COUNT * column + pixel)]
                    out[sample, axis, 2 * row + pixel // 2, np.uintp(2 * column + pixel % 2)] = value


@kernel
def _backward(
    begin: int, end: int, padded: Array, mask: Array, gradient: Array, grad_padded: Output, grad_mask: Output,
    weights: Zeros, coarse: Zeros, fine: Zeros, grad_fine: Zeros, grad_coarse: Zeros,
) -> None:  # fmt: skip
    """Rows add to their neighbors' gradient, so a job is a whole sample."""
    _, height, width, _ = mask.shape
    span = grad_fine.size // 2
    for sample in range(begin, end):
        for row in range(height + WINDOW_SIZE - 1):  # The last two only finish the coarse flow's gradient.
            if row < height:
                flat_row = sample * height + row
                _read_rows(padded, sample, row, row == 0, coarse, span)
                _softmax(mask, flat_row, weights, span)
                for axis in range(2):
                    for column in range(width):
                        for pixel in range(SUBPIXEL_COUNT):
                            value = gradient[sample, axis, 2 * row + pixel // 2, np.uintp(2 * column + pixel % 2)]
                            grad_fine[np.uintp(axis * span + SUBPIXEL_COUNT * column + pixel)] = value
                _blend_backward(weights, coarse, fine, grad_fine, grad_coarse, span, row, width)
                for column in range(width):
                    out_offset = (flat_row * width + column) * NEIGHBOR_COUNT * SUBPIXEL_COUNT
                    for neighbor in range(NEIGHBOR_COUNT):
                        copy_four(
                            weights,
                            neighbor * span + SUBPIXEL_COUNT * column,
                            grad_mask,
                            out_offset + SUBPIXEL_COUNT * neighbor,
                        )
            for axis in range(2):
                start = (WINDOW_SIZE * axis + row % WINDOW_SIZE) * span
                for column in range(padded.shape[3]):
                    total = np.float32(0)
                    for pixel in range(SUBPIXEL_COUNT):
                        total += grad_coarse[np.uintp(start + SUBPIXEL_COUNT * column + pixel)]
                    grad_padded[sample, axis, row, np.uintp(column)] = total
                for offset in range(0, SUBPIXEL_COUNT * padded.shape[3], LANES):
                    store(grad_coarse, start + offset, splat(0))


@inline_function
def _blend_backward(
    weights: Array, coarse: Array, fine: Array, grad_fine: Array, grad_coarse: Array, span: int, row: int, width: int
) -> None:
    """Accumulate one row into `grad_coarse`, and replace its `weights` by the gradient of their logits."""
    for offset in range(0, SUBPIXEL_COUNT * width, LANES):
        u, v = _blend(weights, coarse, span, row, offset)
        store(fine, offset, u)
        store(fine, span + offset, v)
    # One neighbor at a time: the next one's vectors overlap these, and reading them back at once would stall.
    for neighbor in range(NEIGHBOR_COUNT):
        for offset in range(0, SUBPIXEL_COUNT * width, LANES):
            u, v = load(fine, offset), load(fine, span + offset)
            weight = load(weights, neighbor * span + offset)
            offset_u = _get_neighbor_offset(row, neighbor, span) + offset
            offset_v = offset_u + WINDOW_SIZE * span
            grad_u, grad_v = weight * load(grad_fine, offset), weight * load(grad_fine, span + offset)
            store(grad_coarse, offset_u, load(grad_coarse, offset_u) + grad_u)
            store(grad_coarse, offset_v, load(grad_coarse, offset_v) + grad_v)
            store(
                weights,
                neighbor * span + offset,
                grad_u * (load(coarse, offset_u) - u) + grad_v * (load(coarse, offset_v) - v),
            )


def _get_scratch_sizes(width: int) -> tuple[int, int, int]:
    """Return the floats in `weights`, `coarse` and `fine`."""
    span = SUBPIXEL_COUNT * width + 2 * LANES  # with room for the padding, and for a vector that starts at its end
    return NEIGHBOR_COUNT * span, 2 * WINDOW_SIZE * span, 2 * span


class ConvexUpsample2x(torch.autograd.Function):
    """The kernel for `solune.ops.upsampling.convex_upsample`, on flow that is already scaled, and padded by one."""

    @staticmethod
    def forward(ctx: Any, padded: Tensor, mask: Tensor) -> Tensor:
        padded, mask = padded.contiguous(), to_nhwc(mask)
        batch, height, width, _ = mask.shape
        out = padded.new_empty(batch, 2, 2 * height, 2 * width)
        _forward(batch * height, padded, mask, out, *_get_scratch_sizes(width))
        ctx.save_for_backward(padded, mask)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        padded, mask = ctx.saved_tensors
        grad_padded, grad_mask = torch.empty_like(padded), torch.empty_like(mask)
        weights, coarse, fine = _get_scratch_sizes(mask.shape[2])
        scratch = weights, coarse, fine, fine, coarse
        _backward(len(mask), padded, mask, gradient.contiguous(), grad_padded, grad_mask, *scratch)
        return grad_padded, to_nchw(grad_mask)
