"""The moments of the difference between frames, and the features of their window means, each in one pass.

Rows are first copied to scratch memory with replicate padding, so that vector loads need no bounds checks.
"""

from typing import Any

import numpy as np
from torch import Tensor

from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.indexing import clamp
from solune.ops.cpu.launch import Array, Output, Zeros, kernel, to_nchw
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, absolute, load, logarithm, minimum, splat, square_root, store
from solune.ops.moments import (
    COMPARISON_COUNT,
    DIVERGENCE_SCALE,
    ENERGY_FLOOR,
    FEATURE_CHANNELS,
    LENGTH_FLOOR,
    LOG_GAIN,
    MOMENT_CHANNELS,
    MOMENT_COUNT,
    RATIO_FLOOR,
    RELATIVE_DAMPING,
)

# The first channel of each group of features, after six ratios of each comparison.
SPECTRAL_SLOPE = 6 * COMPARISON_COUNT
IMBALANCE = SPECTRAL_SLOPE + COMPARISON_COUNT // 2 - 1
FLOW_FEATURES = IMBALANCE + COMPARISON_COUNT
# The rows of scratch memory that follow the vertical sums of the moments and of the flow.
CENTER_ROWS = MOMENT_CHANNELS + 2  # u, v and the out-of-frame flag
DV_DY_ROW = CENTER_ROWS + 3


@kernel
def _compute_moments(
    begin: int, end: int, first: Array, candidates: Array, cell_size: int, out: Output, totals: Zeros,
    differences: Zeros, sums: Zeros,
) -> None:  # fmt: skip
    """A job is a row of cells."""
    _, candidate_count, height, width = candidates.shape
    _, _, rows, columns = out.shape
    stride, weight = sums.size // MOMENT_COUNT, np.float32(1 / cell_size**2)
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, rows)
        for candidate in range(candidate_count):
            for index in range(cell_size + 2):
                y = clamp(row * cell_size + index - 1, height)
                row1, row2 = first[sample, 0, y], candidates[sample, candidate, y]
                total_row, difference_row = totals[index * stride + 1 :], differences[index * stride + 1 :]
                for x in range(width):
                    total_row[x] = row1[x] + row2[x]
                for x in range(width):
                    difference_row[x] = row1[x] - row2[x]
                totals[index * stride], total_row[width] = total_row[0], total_row[width - 1]
            for x in range(0, width, LANES):
                ss = dd = sd = xx = xy = yy = xd = yd = splat(0)
                for offset in range(stride + 1 + x, (cell_size + 1) * stride, stride):
                    total, difference = load(totals, offset), load(differences, offset)
                    dx = load(totals, offset + 1) - load(totals, offset - 1)
                    dy = load(totals, offset + stride) - load(totals, offset - stride)
                    ss, dd, sd = ss + total * total, dd + difference * difference, sd + total * difference
                    xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
                    xd, yd = xd + dx * difference, yd + dy * difference
                moments = ss, dd, sd, xx, xy, yy, xd, yd
                for moment in range(MOMENT_COUNT):
                    store(sums, moment * stride + x, splat(weight) * moments[moment])
            for moment in range(MOMENT_COUNT):
                source, target = sums[moment * stride :], out[sample, moment * candidate_count + candidate, row]
                _sum_groups(source, cell_size, target, columns)


@inline_function
def _sum_groups(source: Array, group_size: int, target: Array, count: int) -> None:
    """Fill `target` with the sums of `group_size` adjacent values, a power of two. Overwrites `source`."""
    while group_size > 1:
        group_size //= 2
        for x in range(np.uintp(count * group_size)):
            source[x] = source[x + x] + source[x + x + np.uintp(1)]
    for x in range(count):
        target[x] = source[x]


def compute_match_moments(first: Tensor, candidates: Tensor, cell_size: int) -> Tensor:
    """The kernel for `solune.ops.moments.compute_match_moments`."""
    batch, candidate_count, height, width = candidates.shape
    out = allocate_output(first, batch, MOMENT_COUNT * candidate_count, height // cell_size, width // cell_size)
    stride = width + 2 + LANES
    scratch = (cell_size + 2) * stride, (cell_size + 2) * stride, MOMENT_COUNT * stride
    _compute_moments(batch * out.shape[2], first.contiguous(), candidates.contiguous(), cell_size, out, *scratch)
    return out


@inline_function
def _load_mean(rows: Array, offset: int) -> Any:
    """Return the 3×3 means around the element `offset` of `rows`, which holds vertical sums."""
    return splat(1 / 9) * (load(rows, offset - 1) + load(rows, offset) + load(rows, offset + 1))


@inline_function
def _store_match_ratios(rows: Array, offset: int, step: int, frame_residual: Any, features: Array, index: int) -> Any:
    """Store the ratios of the comparison `index`, whose moments are `step` apart in `rows`. Return its energy."""
    ss, dd, sd = _load_mean(rows, offset), _load_mean(rows, offset + step), _load_mean(rows, offset + 2 * step)
    energy, residual = ss + dd + splat(ENERGY_FLOOR), dd + splat(ENERGY_FLOOR)
    imbalance = minimum(absolute(splat(2) * sd / energy), splat(1))
    correlation = (ss - dd) / energy / square_root(splat(1 + RATIO_FLOOR) - imbalance * imbalance)

    gain = splat(1) / residual
    xx, xy = gain * _load_mean(rows, offset + 3 * step), gain * _load_mean(rows, offset + 4 * step)
    yy = gain * _load_mean(rows, offset + 5 * step)
    xd, yd = gain * _load_mean(rows, offset + 6 * step), gain * _load_mean(rows, offset + 7 * step)
    half_trace, half_difference = splat(0.5) * (xx + yy), splat(0.5) * (xx - yy)
    half_gap = square_root(half_difference * half_difference + xy * xy)
    damping = splat(RELATIVE_DAMPING) * half_trace + splat(RATIO_FLOOR)
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    step_x, step_y = (yy * xd - xy * yd) / determinant, (xx * yd - xy * xd) / determinant

    ratios = (
        absolute(splat(1) - correlation),
        half_trace + half_gap,
        absolute(half_trace - half_gap),
        absolute(step_x * xd + step_y * yd),
        step_x * step_x + step_y * step_y,
        residual / (frame_residual + splat(ENERGY_FLOOR)),
    )
    for ratio in range(len(ratios)):
        store(features, (ratio * COMPARISON_COUNT + index) * LANES, ratios[ratio])
    store(features, (IMBALANCE + index) * LANES, imbalance)
    return energy


@inline_function
def _store_flow_features(rows: Array, offset: int, stride: int, features: Array) -> None:
    u_offset = offset + CENTER_ROWS * stride
    u, v = load(rows, u_offset), load(rows, u_offset + stride)
    detail_u = u - _load_mean(rows, offset + MOMENT_CHANNELS * stride)
    detail_v = v - _load_mean(rows, offset + (MOMENT_CHANNELS + 1) * stride)
    divergence = load(rows, u_offset + 1) - load(rows, u_offset - 1) + load(rows, offset + DV_DY_ROW * stride)
    gain, floor, start = splat(LOG_GAIN), splat(LENGTH_FLOOR**2), FLOW_FEATURES * LANES
    store(features, start, gain * logarithm(u * u + v * v + floor))
    store(features, start + LANES, gain * logarithm(detail_u * detail_u + detail_v * detail_v + floor))
    store(features, start + 2 * LANES, splat(2) * divergence / (splat(DIVERGENCE_SCALE) + absolute(divergence)))
    store(features, start + 3 * LANES, load(rows, u_offset + 2 * stride))


@inline_function
def _load_rows(statistics: Array, sample: int, row: int, rows: Array, stride: int) -> None:
    """Fill `rows` for one row of `statistics`, with one element of replicate padding on each side."""
    _, _, height, width = statistics.shape
    for index in range(DV_DY_ROW + 1):
        channel = index if index < CENTER_ROWS else MOMENT_CHANNELS + 1 if index == DV_DY_ROW else index - 2
        plane, target = statistics[sample, channel], rows[index * stride + 1 :]
        above, center, below = plane[clamp(row - 1, height)], plane[row], plane[clamp(row + 1, height)]
        if index < CENTER_ROWS:
            for x in range(width):
                target[x] = above[x] + center[x] + below[x]
        else:
            for x in range(width):
                target[x] = below[x] - above[x] if index == DV_DY_ROW else center[x]
        rows[index * stride], target[width] = target[0], target[width - 1]


@kernel
def _compute_features(
    begin: int, end: int, statistics: Array, frame_residual: Array, out: Output, rows: Zeros, features: Zeros
) -> None:
    """A job is a row. `features` holds a vector of adjacent cells for each channel, which is then transposed."""
    _, _, height, width = statistics.shape
    stride = rows.size // (DV_DY_ROW + 1)
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, height)
        _load_rows(statistics, sample, row, rows, stride)
        for x in range(0, width, LANES):
            finer_energy = splat(1)
            for index in range(COMPARISON_COUNT):
                offset, residual = index * stride + 1 + x, splat(frame_residual[sample, index])
                energy = _store_match_ratios(rows, offset, COMPARISON_COUNT * stride, residual, features, index)
                if index % 2:
                    if index > 1:
                        store(features, (SPECTRAL_SLOPE + index // 2 - 1) * LANES, energy / finer_energy)
                    finer_energy = energy
            for offset in range(0, IMBALANCE * LANES, LANES):
                store(features, offset, splat(LOG_GAIN) * logarithm(load(features, offset) + splat(RATIO_FLOOR)))
            _store_flow_features(rows, 1 + x, stride, features)
            for lane in range(min(LANES, width - x)):
                target, source = out[sample, row, x + lane], features[lane:]
                for channel in range(FEATURE_CHANNELS):
                    target[channel] = source[channel * LANES]


def compute_window_features(statistics: Tensor, frame_residual: Tensor) -> Tensor:
    """The kernel for `solune.ops.moments.compute_window_features`."""
    batch, _, height, width = statistics.shape
    out = allocate_output(statistics, batch, height, width, FEATURE_CHANNELS)
    scratch = (DV_DY_ROW + 1) * (width + 2 + LANES), FEATURE_CHANNELS * LANES
    _compute_features(batch * height, statistics.contiguous(), frame_residual.flatten(1).contiguous(), out, *scratch)
    return to_nchw(out)
