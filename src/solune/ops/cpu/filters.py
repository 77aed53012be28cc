"""`correlate`, `compute_window_mean` and `smooth_within_edges`, with one pass over the image for each dilation."""

import numpy as np
import torch
from torch import Tensor

from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.launch import Array, Output, Scratch, Zeros, kernel

ONE, TWO, QUARTER, SIXTEENTH = (np.float32(number) for number in (1, 2, 1 / 4, 1 / 16))


@kernel
def _correlate(begin: int, end: int, image: Array, taps: Array, vertical: bool, padded: Scratch, out: Output) -> None:
    """A job is a row of one plane. For a horizontal filter, `padded` holds it with its ends replicated."""
    _, height, width = image.shape
    radius = len(taps) // 2
    for flat_row in range(begin, end):
        plane, row = divmod(flat_row, height)
        center, result, middle = image[plane, row], out[plane, row], padded[radius:]
        for x in range(width):
            middle[x], result[x] = center[x], 0
        for x in range(radius):
            padded[x], middle[width + x] = center[0], center[width - 1]
        for index in range(len(taps)):
            tap = taps[index]
            source = image[plane, min(max(row + index - radius, 0), height - 1)] if vertical else padded[index:]
            for x in range(width):
                result[x] += tap * source[x]


def correlate(image: Tensor, taps: Tensor, vertical: bool) -> Tensor:
    """The kernel for `solune.ops.filters.correlate`."""
    planes = image.contiguous().flatten(0, 1)
    out = torch.empty_like(planes)
    count, height, width = planes.shape
    _correlate(count * height, planes, taps, vertical, width + len(taps), out)
    return out.view(image.shape)


@kernel
def _filter_tent(begin: int, end: int, image: Array, dilation: int, padded: Zeros, out: Output) -> None:
    """A job is a row of one plane. `padded` holds its vertical sums, between `dilation` zeros on either side."""
    _, height, width = image.shape
    middle, right = padded[dilation:], padded[2 * dilation :]
    for flat_row in range(begin, end):
        plane, row = divmod(flat_row, height)
        center, result = image[plane, row], out[plane, row]
        for x in range(width):
            middle[x] = TWO * center[x]
        for neighbor_row in (row - dilation, row + dilation):
            if 0 <= neighbor_row < height:
                neighbor = image[plane, neighbor_row]
                for x in range(width):
                    middle[x] += neighbor[x]
        for x in range(width):
            result[x] = SIXTEENTH * (padded[x] + TWO * middle[x] + right[x])


def apply_tent_filter(image: Tensor, dilation: int) -> Tensor:
    """One pass of `solune.ops.filters.compute_window_mean`."""
    planes = image.contiguous().flatten(0, 1)
    out = torch.empty_like(planes)
    count, height, width = planes.shape
    _filter_tent(count * height, planes, dilation, width + 2 * dilation, out)
    return out.view(image.shape)


@inline_function
def _compute_smoothing_weight(
    curvature_u: np.float32, curvature_v: np.float32, inverse_squared_threshold: np.float32
) -> np.float32:
    """Return the fraction of a second difference that is added to its center vector."""
    sqrt_odds = (curvature_u * curvature_u + curvature_v * curvature_v) * inverse_squared_threshold
    return QUARTER / (ONE + sqrt_odds * sqrt_odds)


@kernel
def _filter_edge_preserving(
    begin: int, end: int, flow: Array, dilation: int, edge_threshold: float, rows: Scratch, out: Output
) -> None:
    """A job is a row of one flow. `rows` holds its u and v after the vertical pass."""
    _, _, height, width = flow.shape
    inverse_squared_threshold = np.float32(1 / (edge_threshold * edge_threshold))
    u, v = rows[:width], rows[width:]
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, height)
        radius = dilation if dilation <= row < height - dilation else 0  # A radius of 0 gives no curvature.
        above_u, center_u, below_u = flow[sample, 0, row - radius], flow[sample, 0, row], flow[sample, 0, row + radius]
        above_v, center_v, below_v = flow[sample, 1, row - radius], flow[sample, 1, row], flow[sample, 1, row + radius]
        for x in range(width):
            curvature_u = above_u[x] + below_u[x] - TWO * center_u[x]
            curvature_v = above_v[x] + below_v[x] - TWO * center_v[x]
            weight = _compute_smoothing_weight(curvature_u, curvature_v, inverse_squared_threshold)
            u[x], v[x] = center_u[x] + weight * curvature_u, center_v[x] + weight * curvature_v

        for x in range(min(dilation, width)):
            for column in (x, width - 1 - x):
                out[sample, 0, row, column], out[sample, 1, row, column] = u[column], v[column]
        middle_u, right_u, out_u = u[dilation:], u[2 * dilation :], out[sample, 0, row, dilation:]
        middle_v, right_v, out_v = v[dilation:], v[2 * dilation :], out[sample, 1, row, dilation:]
        for x in range(width - 2 * dilation):
            curvature_u = u[x] + right_u[x] - TWO * middle_u[x]
            curvature_v = v[x] + right_v[x] - TWO * middle_v[x]
            weight = _compute_smoothing_weight(curvature_u, curvature_v, inverse_squared_threshold)
            out_u[x], out_v[x] = middle_u[x] + weight * curvature_u, middle_v[x] + weight * curvature_v


def apply_edge_preserving_filter(flow: Tensor, dilation: int, edge_threshold: float) -> Tensor:
    """One pass of `solune.ops.filters.smooth_within_edges`."""
    batch, _, height, width = flow.shape
    out = flow.new_empty(flow.shape)
    _filter_edge_preserving(batch * height, flow.contiguous(), dilation, float(edge_threshold), 2 * width, out)
    return out
