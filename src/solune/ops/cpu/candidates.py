"""The input and the output of `lite`'s update, each in one pass. In both kernels a job is a row of the batch."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from solune.ops import candidates
from solune.ops.alignment import ALIGNMENT_CHANNELS, CELL_SIZE
from solune.ops.candidates import (
    ALTERNATIVE_COUNT,
    CANDIDATE_COUNT,
    INPUT_CHANNELS,
    INPUT_LAYOUT,
    OUTPUT_CHANNELS,
    RADIUS,
    RINGS,
)
from solune.ops.cpu.activations import vector_expm1
from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.correlation import compute_window_dots, count_window_dots, interpolate
from solune.ops.cpu.indexing import clamp, split_coordinate
from solune.ops.cpu.launch import Array, Output, Scratch, Zeros, kernel, to_nchw, to_nhwc
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, absolute, load, prefetch, reduce_sum, splat, store

# The candidates fit one SIMD vector: the neighbors, the search result and the current vector, at these (row, column).
CANDIDATE_OFFSETS = np.array([*candidates.OFFSETS[1:], (0, 0), (0, 0)])
CURRENT_INDEX = ALTERNATIVE_COUNT
V_OFFSET = LANES
PREFETCH_DISTANCE = 2  # in pixels of the result
RING_COUNT = len(RINGS)
RING_SIZE = len(RINGS[0])
FAR_RING_START = RING_SIZE * (RING_COUNT - 1)

# NumPy integers, since Numba specializes a function for each literal Python integer.
WINDOW_SIZE = np.intp(2 * RADIUS + 1)
WINDOW_SPAN = WINDOW_SIZE + 1
POINT_SPAN = np.intp(2)
CHANNELS = np.intp(candidates.FEATURE_CHANNELS)

# The first channel of each group of `INPUT_LAYOUT`.
GAINS, MATCH, DISTANCES, CURVATURE, SLOPES, SEARCH_OFFSET, ALIGNMENT, _ = accumulate(INPUT_LAYOUT.values())

# Typed as fp32, since Python floats would promote the arithmetic to fp64.
MATCH_GAIN = np.float32(candidates.MATCH_GAIN)
NEAR_SLOPE_GAIN = np.float32(candidates.NEAR_SLOPE_GAIN)
FAR_SLOPE_GAIN = np.float32(candidates.FAR_SLOPE_GAIN)
DIFFERENCE_LIMIT = np.float32(candidates.DIFFERENCE_LIMIT)
SEARCH_OFFSET_LIMIT = np.float32(candidates.SEARCH_OFFSET_LIMIT)
LOGIT_PER_GAIN = np.float32(candidates.LOGIT_PER_GAIN)
STEP_GAIN = np.float32(candidates.STEP_GAIN)


@inline_function
def load_candidates(
    flow: Array, search_flow: Array, sample: int, row: int, column: int, candidate_vectors: Array
) -> None:
    """Fill `candidate_vectors` with the u and, from `V_OFFSET` on, the v of the candidates of one pixel.

    The pixel is at (`sample`, `row`, `column`) in `flow` and `search_flow`. The current vector comes last.
    """
    _, _, rows, columns = flow.shape
    for index in range(CANDIDATE_COUNT):
        source = search_flow if index == ALTERNATIVE_COUNT - 1 else flow
        y, x = clamp(row + CANDIDATE_OFFSETS[index, 0], rows), clamp(column + CANDIDATE_OFFSETS[index, 1], columns)
        candidate_vectors[index], candidate_vectors[V_OFFSET + index] = source[sample, 0, y, x], source[sample, 1, y, x]


@inline_function
def _compute_matching_scores(
    first: Array, query: int, second: Array, sample: int, row: int, column: int, candidate_vectors: Array,
    window: Array, point_dots: Array, out: Array,
) -> None:  # fmt: skip
    """Write one pixel's window, gains and match to `out`. `window` and `point_dots` are scratch memory."""
    x, fraction_x = split_coordinate(np.float32(column) + candidate_vectors[CURRENT_INDEX])
    y, fraction_y = split_coordinate(np.float32(row) + candidate_vectors[V_OFFSET + CURRENT_INDEX])
    left, top = x - RADIUS, y - RADIUS
    compute_window_dots(first, query, second, CHANNELS, sample, left, top, WINDOW_SPAN, window)
    match = interpolate(window, RADIUS * WINDOW_SPAN + RADIUS, WINDOW_SPAN, fraction_x, fraction_y)
    for i in range(WINDOW_SIZE):  # Vectorized `interpolate` of a column. Later stores overwrite the excess lanes.
        upper, lower = load(window, i * WINDOW_SPAN), load(window, i * WINDOW_SPAN + 1)
        upper += splat(fraction_x) * (load(window, (i + 1) * WINDOW_SPAN) - upper)
        lower += splat(fraction_x) * (load(window, (i + 1) * WINDOW_SPAN + 1) - lower)
        store(out, i * WINDOW_SIZE, splat(MATCH_GAIN) * (upper + splat(fraction_y) * (lower - upper) - splat(match)))
    for index in range(ALTERNATIVE_COUNT):
        x, fraction_x = split_coordinate(np.float32(column) + candidate_vectors[index])
        y, fraction_y = split_coordinate(np.float32(row) + candidate_vectors[V_OFFSET + index])
        if (x >= left) & (x < left + WINDOW_SIZE) & (y >= top) & (y < top + WINDOW_SIZE):  # the common case
            score = interpolate(window, (x - left) * WINDOW_SPAN + y - top, WINDOW_SPAN, fraction_x, fraction_y)
        else:
            compute_window_dots(first, query, second, CHANNELS, sample, x, y, POINT_SPAN, point_dots)
            score = interpolate(point_dots, np.intp(0), POINT_SPAN, fraction_x, fraction_y)
        out[GAINS + index] = MATCH_GAIN * (score - match)
    out[MATCH] = match


@inline_function
def _compute_flow_differences(candidate_vectors: Array, out: Array) -> None:
    """Write one pixel's distances, curvature, slopes and search offset to `out`. Overwrites `candidate_vectors`."""
    du = load(candidate_vectors, 0) - splat(candidate_vectors[CURRENT_INDEX])
    dv = load(candidate_vectors, V_OFFSET) - splat(candidate_vectors[V_OFFSET + CURRENT_INDEX])
    store(out, DISTANCES, absolute(du) + absolute(dv))  # Its excess lanes are overwritten below.
    store(candidate_vectors, 0, du)
    store(candidate_vectors, V_OFFSET, dv)
    for axis in range(2):
        for ring in range(RING_COUNT):
            offset = axis * V_OFFSET + RING_SIZE * ring
            out[CURVATURE + 2 * ring + axis] = (
                candidate_vectors[offset]
                + candidate_vectors[offset + 1]
                + candidate_vectors[offset + 2]
                + candidate_vectors[offset + 3]
            )
        for direction in range(2):  # The opposite neighbor's index is greater by 2.
            near, out_offset = axis * V_OFFSET + direction, SLOPES + 2 * direction + axis
            out[out_offset] = NEAR_SLOPE_GAIN * (candidate_vectors[near] - candidate_vectors[near + 2])
            out[out_offset + 4] = FAR_SLOPE_GAIN * (
                candidate_vectors[near + FAR_RING_START] - candidate_vectors[near + FAR_RING_START + 2]
            )
        search_offset = candidate_vectors[axis * V_OFFSET + ALTERNATIVE_COUNT - 1] / np.float32(RADIUS)
        out[SEARCH_OFFSET + axis] = (
            SEARCH_OFFSET_LIMIT
            if search_offset > SEARCH_OFFSET_LIMIT
            else -SEARCH_OFFSET_LIMIT
            if search_offset < -SEARCH_OFFSET_LIMIT
            else search_offset
        )
    # Two overlapping vectors cover these channels.
    head, tail = load(out, DISTANCES), load(out, SEARCH_OFFSET - LANES)
    store(out, DISTANCES, splat(DIFFERENCE_LIMIT) * head / (splat(1) + absolute(head)))
    store(out, SEARCH_OFFSET - LANES, splat(DIFFERENCE_LIMIT) * tail / (splat(1) + absolute(tail)))


@kernel
def _compute_features(
    begin: int, end: int, first: Array, second: Array, flow: Array, search_flow: Array, alignment: Array,
    features: Output, gains: Output, candidate_vectors: Zeros, window: Zeros, point_dots: Scratch, out: Scratch,
) -> None:  # fmt: skip
    _, rows, columns, _ = first.shape
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, rows)
        for column in range(columns):
            pixel = flat_row * columns + column
            prefetch(features, (pixel + PREFETCH_DISTANCE) * INPUT_CHANNELS, INPUT_CHANNELS)
            load_candidates(flow, search_flow, sample, row, column, candidate_vectors)
            _compute_matching_scores(
                first, pixel * CHANNELS, second, sample, row, column, candidate_vectors, window, point_dots, out
            )
            _compute_flow_differences(candidate_vectors, out)
            for index in range(ALTERNATIVE_COUNT):
                gains[pixel, index] = out[GAINS + index]
            for index in range(ALIGNMENT_CHANNELS):
                out[ALIGNMENT + index] = alignment[sample, index, row, column]
            for start in range(0, INPUT_CHANNELS, LANES):
                offset = min(start, INPUT_CHANNELS - LANES)  # The last vector overlaps the one before.
                store(features, pixel * INPUT_CHANNELS + offset, load(out, offset))


@inline_function
def compute_candidate_weights(head_output: Array, gains: Array, pixel: int, logits: Array) -> Any:
    """Return the softmax over the candidates of `pixel`, from `head_output` and `gains`. `logits` is scratch memory."""
    store(logits, 0, splat(-np.inf))  # so that the unused lanes get no weight
    max_logit = logits[CURRENT_INDEX] = np.float32(0)
    for index in range(ALTERNATIVE_COUNT):
        logit = logits[index] = head_output[pixel, index] + LOGIT_PER_GAIN * gains[pixel, index]
        max_logit = logit if logit > max_logit else max_logit
    exponentials = vector_expm1(load(logits, 0) - splat(max_logit)) + splat(1)
    return exponentials / splat(reduce_sum(exponentials))


@kernel
def _apply_update(
    begin: int, end: int, head_output: Array, gains: Array, flow: Array, search_flow: Array, alignment: Array,
    out: Output, candidate_vectors: Zeros, logits: Zeros,
) -> None:  # fmt: skip
    _, _, rows, columns = flow.shape
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, rows)
        for column in range(columns):
            pixel = flat_row * columns + column
            load_candidates(flow, search_flow, sample, row, column, candidate_vectors)
            weights = compute_candidate_weights(head_output, gains, pixel, logits)
            alignment_weight = head_output[pixel, OUTPUT_CHANNELS - 1]
            for axis in range(2):
                selected = reduce_sum(weights * load(candidate_vectors, axis * V_OFFSET))
                step = STEP_GAIN * head_output[pixel, ALTERNATIVE_COUNT + axis]
                correction = alignment[sample, axis, row, column] / np.float32(CELL_SIZE)
                out[sample, axis, row, column] = selected + step + alignment_weight * correction


def compute_candidate_features(
    first: Tensor, second: Tensor, flow: Tensor, search_flow: Tensor, alignment: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The kernel for `solune.ops.candidates.compute_candidate_features`."""
    batch, _, rows, columns = flow.shape
    features = allocate_output(flow.new_empty(0, dtype=dtype), batch, rows, columns, INPUT_CHANNELS)
    gains = allocate_output(flow, batch, rows, columns, ALTERNATIVE_COUNT)
    maps = flow.contiguous(), search_flow.contiguous(), alignment.contiguous()
    results = features.flatten(0, 2), gains.flatten(0, 2)
    scratch = 2 * LANES, count_window_dots(RADIUS) + LANES, count_window_dots(0), INPUT_CHANNELS
    _compute_features(batch * rows, to_nhwc(first), to_nhwc(second), *maps, *results, *scratch)
    return to_nchw(features), to_nchw(gains)


def apply_flow_update(
    head_output: Tensor, gains: Tensor, flow: Tensor, search_flow: Tensor, alignment: Tensor
) -> Tensor:
    """The kernel for `solune.ops.candidates.apply_flow_update`."""
    batch, _, rows, _ = flow.shape
    out = flow.new_empty(flow.shape)
    nhwc_inputs = to_nhwc(head_output).flatten(0, 2), to_nhwc(gains).flatten(0, 2)
    maps = flow.contiguous(), search_flow.contiguous(), alignment.contiguous()
    _apply_update(batch * rows, *nhwc_inputs, *maps, out, 2 * LANES, LANES)
    return out
