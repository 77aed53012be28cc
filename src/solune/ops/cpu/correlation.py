"""The correlation lookup, reading each window straight from the second frame's features.

A window's samples share one fractional offset. So the kernels take the dot products at the integer positions,
one more than the window's side on each axis, and interpolate them. The order is column-major, as in the result.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.indexing import split_coordinate, to_safe_index
from solune.ops.cpu.launch import Array, Output, Scratch, kernel, to_nchw, to_nhwc
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, load, pad_to_lanes, reduce_four_sums, splat, store

ONE = np.float32(1)
UNSIGNED_ONE = np.uintp(1)  # An unsigned index plus a signed number would be a float.


@inline_function
def compute_window_dots(
    first: Array, query: int, second: Array, channels: int, sample: int, left: int, top: int, span: int, dots: Array
) -> None:
    """Fill `dots` with the products of the feature at element `query` of `first` and a window of `second`.

    The window has `span`×`span` pixels of `channels` values, from (`left`, `top`) in the map `sample`. Blocks of 2×2
    pixels share the query's loads. An out-of-bounds pixel reads a safe index, and its product is zeroed afterwards.
    """
    _, height, width, _ = second.shape
    row, end = width * channels, second.size - channels + 1
    for j in range(0, span, 2):
        for i in range(0, span, 2):
            offset = (sample * height + top + j) * row + (left + i) * channels
            top_left, top_right = to_safe_index(offset, end), to_safe_index(offset + channels, end)
            bottom_left, bottom_right = to_safe_index(offset + row, end), to_safe_index(offset + row + channels, end)
            a = b = c = d = splat(0)
            for channel in range(0, channels, LANES):
                feature = load(first, query + channel)
                a += feature * load(second, top_left + channel)
                b += feature * load(second, bottom_left + channel)
                c += feature * load(second, top_right + channel)
                d += feature * load(second, bottom_right + channel)
            out_offset, next_offset = np.uintp(i * span + j), np.uintp((i + 1) * span + j)
            dots[out_offset], dots[out_offset + UNSIGNED_ONE], dots[next_offset], dots[next_offset + UNSIGNED_ONE] = (
                reduce_four_sums(a, b, c, d)
            )
    if (left < 0) | (left + span > width) | (top < 0) | (top + span > height):
        for x in range(left, left + span):
            for y in range(top, top + span):
                if (x < 0) | (x >= width) | (y < 0) | (y >= height):
                    dots[np.uintp((x - left) * span + y - top)] = 0


@inline_function
def compute_window_dots_backward(
    first: Array, query: int, second: Array, sample: int, left: int, top: int, span: int, grad_dots: Array,
    grad_first: Array, grad_second: Array,
) -> None:  # fmt: skip
    """Accumulate into `grad_first` and `grad_second`, given the gradient `grad_dots` of `compute_window_dots`."""
    _, height, width, channels = second.shape
    for channel in range(0, channels, LANES):
        feature, grad_feature = load(first, query + channel), load(grad_first, query + channel)
        for j in range(max(0, -top), min(span, height - top)):
            start = (sample * height + top + j) * width + left
            for i in range(max(0, -left), min(span, width - left)):
                offset = (start + i) * channels + channel
                weight = splat(grad_dots[np.uintp(i * span + j)])
                grad_feature += weight * load(second, offset)
                store(grad_second, offset, load(grad_second, offset) + weight * feature)
        store(grad_first, query + channel, grad_feature)


@inline_function
def interpolate(dots: Array, offset: int, span: int, fraction_x: np.float32, fraction_y: np.float32) -> np.float32:
    """Interpolate `dots`, with columns of `span`, at (`fraction_x`, `fraction_y`) from the element `offset`."""
    upper, lower = dots[np.uintp(offset)], dots[np.uintp(offset + 1)]
    upper += fraction_x * (dots[np.uintp(offset + span)] - upper)
    lower += fraction_x * (dots[np.uintp(offset + span + 1)] - lower)
    return upper + fraction_y * (lower - upper)


@kernel
def _forward(
    begin: int, end: int, first: Array, second: Array, points: Array, radius: int, out: Output, dots: Scratch
) -> None:
    """A job is a row of `first`. `out` is flat."""
    _, rows, columns, channels = first.shape
    side = 2 * radius + 1
    span = side + 1
    out_offset = begin * columns * points.shape[1] * side * side
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, rows)
        for column in range(columns):
            query = (flat_row * columns + column) * channels
            for point in range(points.shape[1]):
                x, fraction_x = split_coordinate(points[sample, point, 0, row, column])
                y, fraction_y = split_coordinate(points[sample, point, 1, row, column])
                compute_window_dots(first, query, second, channels, sample, x - radius, y - radius, span, dots)
                for i in range(side):
                    for j in range(side):
                        out[np.uintp(out_offset + j)] = interpolate(dots, i * span + j, span, fraction_x, fraction_y)
                    out_offset += side


@kernel
def _backward(
    begin: int, end: int, first: Array, second: Array, points: Array, radius: int, gradient: Array, grad_first: Output,
    grad_second: Output, grad_dots: Scratch,
) -> None:  # fmt: skip
    """Windows overlap within a sample, so a job is a whole sample."""
    _, rows, columns, channels = first.shape
    side = 2 * radius + 1
    span = side + 1
    for flat_row in range(begin * rows, end * rows):
        sample, row = divmod(flat_row, rows)
        for column in range(columns):
            query = (flat_row * columns + column) * channels
            for point in range(points.shape[1]):
                x, fraction_x = split_coordinate(points[sample, point, 0, row, column])
                y, fraction_y = split_coordinate(points[sample, point, 1, row, column])
                left, top = x - radius, y - radius

                # Backpropagate through the interpolation to the four products around each result.
                for j in range(span):
                    grad_dots[j] = 0
                for i in range(side):
                    offset, above = (point * side + i) * side, np.float32(0)
                    for j in range(span):
                        below = gradient[sample, row, column, np.uintp(offset + j)] if j < side else np.float32(0)
                        value = fraction_y * above + (ONE - fraction_y) * below
                        grad_dots[np.uintp(i * span + j)] += (ONE - fraction_x) * value
                        grad_dots[np.uintp((i + 1) * span + j)] = fraction_x * value
                        above = below

                compute_window_dots_backward(
                    first, query, second, sample, left, top, span, grad_dots, grad_first, grad_second
                )


def count_window_dots(radius: int) -> int:
    """Return the number of products that a window of `radius` needs."""
    return (2 * radius + 2) ** 2


class Correlate(torch.autograd.Function):
    """The kernel for `solune.ops.correlation.correlate`."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, points: Tensor, radius: int) -> Tensor:
        ctx.radius, ctx.channels = radius, first.shape[1]
        first, second, points = pad_to_lanes(to_nhwc(first)), pad_to_lanes(to_nhwc(second)), points.contiguous()
        ctx.save_for_backward(first, second, points)
        batch, rows, columns, _ = first.shape
        out = allocate_output(first, batch, rows, columns, points.shape[1] * (2 * radius + 1) ** 2)
        _forward(batch * rows, first, second, points, radius, out.view(-1), count_window_dots(radius))
        return to_nchw(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        first, second, points = ctx.saved_tensors
        grad_first, grad_second = torch.zeros_like(first), torch.zeros_like(second)
        scratch = count_window_dots(ctx.radius)
        _backward(len(first), first, second, points, ctx.radius, to_nhwc(gradient), grad_first, grad_second, scratch)
        return to_nchw(grad_first[..., : ctx.channels]), to_nchw(grad_second[..., : ctx.channels]), None, None
