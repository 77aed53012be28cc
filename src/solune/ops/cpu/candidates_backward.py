"""The gradients of the kernels in `candidates`. A pixel accumulates into its neighbors, so a job is a sample."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from solune.ops.alignment import CELL_SIZE
from solune.ops.candidates import ALTERNATIVE_COUNT, CANDIDATE_COUNT, OUTPUT_CHANNELS, RADIUS
from solune.ops.cpu import candidates
from solune.ops.cpu.candidates import (
    CANDIDATE_OFFSETS,
    CHANNELS,
    CURRENT_INDEX,
    GAINS,
    LOGIT_PER_GAIN,
    MATCH,
    MATCH_GAIN,
    POINT_SPAN,
    STEP_GAIN,
    V_OFFSET,
    WINDOW_SIZE,
    WINDOW_SPAN,
    compute_candidate_weights,
    load_candidates,
)
from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.correlation import compute_window_dots_backward, count_window_dots
from solune.ops.cpu.indexing import clamp, split_coordinate
from solune.ops.cpu.launch import Array, Output, Zeros, kernel, to_nchw, to_nhwc
from solune.ops.cpu.simd import LANES, load, reduce_sum, splat, store

ONE = np.float32(1)


@inline_function
def _interpolate_backward(
    grad_dots: Array, offset: int, span: int, fraction_x: np.float32, fraction_y: np.float32, gradient: np.float32
) -> None:
    """Accumulate the `gradient` of an interpolated product into its four entries of `grad_dots`."""
    left, right = (ONE - fraction_x) * gradient, fraction_x * gradient
    grad_dots[np.uintp(offset)] += (ONE - fraction_y) * left
    grad_dots[np.uintp(offset + 1)] += fraction_y * left
    grad_dots[np.uintp(offset + span)] += (ONE - fraction_y) * right
    grad_dots[np.uintp(offset + span + 1)] += fraction_y * right


@kernel
def _compute_features_backward(
    begin: int, end: int, first: Array, second: Array, flow: Array, search_flow: Array, grad_features: Array,
    grad_gains: Array, grad_first: Output, grad_second: Output, candidate_vectors: Zeros, window: Zeros,
    point_dots: Zeros,
) -> None:  # fmt: skip
    _, rows, columns, _ = first.shape
    for flat_row in range(begin * rows, end * rows):
        sample, row = divmod(flat_row, rows)
        for column in range(columns):
            pixel = flat_row * columns + column
            query, grad_pixel = pixel * CHANNELS, grad_features[pixel]
            load_candidates(flow, search_flow, sample, row, column, candidate_vectors)
            current_x, current_fraction_x = split_coordinate(np.float32(column) + candidate_vectors[CURRENT_INDEX])
            current_y, current_fraction_y = split_coordinate(
                np.float32(row) + candidate_vectors[V_OFFSET + CURRENT_INDEX]
            )
            left, top = current_x - RADIUS, current_y - RADIUS
            for offset in range(0, WINDOW_SPAN * WINDOW_SPAN, LANES):
                store(window, offset, splat(0))

            grad_match = grad_pixel[MATCH]  # The match is also subtracted from the window and from the gains.
            for i in range(WINDOW_SIZE):
                for j in range(WINDOW_SIZE):
                    gradient = MATCH_GAIN * grad_pixel[i * WINDOW_SIZE + j]
                    grad_match -= gradient
                    _interpolate_backward(
                        window, i * WINDOW_SPAN + j, WINDOW_SPAN, current_fraction_x, current_fraction_y, gradient
                    )
            for index in range(ALTERNATIVE_COUNT):
                gradient = MATCH_GAIN * (grad_pixel[GAINS + index] + grad_gains[pixel, index])
                grad_match -= gradient
                x, fraction_x = split_coordinate(np.float32(column) + candidate_vectors[index])
                y, fraction_y = split_coordinate(np.float32(row) + candidate_vectors[V_OFFSET + index])
                if (x >= left) & (x < left + WINDOW_SIZE) & (y >= top) & (y < top + WINDOW_SIZE):
                    _interpolate_backward(
                        window, (x - left) * WINDOW_SPAN + y - top, WINDOW_SPAN, fraction_x, fraction_y, gradient
                    )
                else:
                    store(point_dots, 0, splat(0))
                    _interpolate_backward(point_dots, np.intp(0), POINT_SPAN, fraction_x, fraction_y, gradient)
                    compute_window_dots_backward(
                        first, query, second, sample, x, y, POINT_SPAN, point_dots, grad_first, grad_second
                    )
            _interpolate_backward(
                window, RADIUS * WINDOW_SPAN + RADIUS, WINDOW_SPAN, current_fraction_x, current_fraction_y, grad_match
            )
            compute_window_dots_backward(
                first, query, second, sample, left, top, WINDOW_SPAN, window, grad_first, grad_second
            )


@kernel
def _apply_update_backward(
    begin: int, end: int, head_output: Array, gains: Array, flow: Array, search_flow: Array, alignment: Array,
    gradient: Array, grad_head_output: Output, grad_gains: Output, grad_flow: Output, grad_search_flow: Output,
    candidate_vectors: Zeros, lanes: Zeros,
) -> None:  # fmt: skip
    _, _, rows, columns = flow.shape
    for flat_row in range(begin * rows, end * rows):
        sample, row = divmod(flat_row, rows)
        for column in range(columns):
            pixel = flat_row * columns + column
            grad_u, grad_v = gradient[sample, 0, row, column], gradient[sample, 1, row, column]
            load_candidates(flow, search_flow, sample, row, column, candidate_vectors)
            weights = compute_candidate_weights(head_output, gains, pixel, lanes)

            store(lanes, 0, weights)
            for index in range(CANDIDATE_COUNT):
                target = grad_search_flow if index == ALTERNATIVE_COUNT - 1 else grad_flow
                y, x = (
                    clamp(row + CANDIDATE_OFFSETS[index, 0], rows),
                    clamp(column + CANDIDATE_OFFSETS[index, 1], columns),
                )
                target[sample, 0, y, x] += lanes[index] * grad_u
                target[sample, 1, y, x] += lanes[index] * grad_v

            grad_weights = splat(grad_u) * load(candidate_vectors, 0) + splat(grad_v) * load(
                candidate_vectors, V_OFFSET
            )
            store(lanes, 0, weights * (grad_weights - splat(reduce_sum(weights * grad_weights))))  # through the softmax
            for index in range(ALTERNATIVE_COUNT):
                grad_head_output[pixel, index] = lanes[index]
                grad_gains[pixel, index] = LOGIT_PER_GAIN * lanes[index]
            grad_head_output[pixel, ALTERNATIVE_COUNT], grad_head_output[pixel, ALTERNATIVE_COUNT + 1] = (
                STEP_GAIN * grad_u,
                STEP_GAIN * grad_v,
            )
            grad_alignment_weight = (
                grad_u * alignment[sample, 0, row, column] + grad_v * alignment[sample, 1, row, column]
            )
            grad_head_output[pixel, OUTPUT_CHANNELS - 1] = grad_alignment_weight / np.float32(CELL_SIZE)


class CandidateFeatures(torch.autograd.Function):
    """`compute_candidate_features`, with a gradient for the matching features."""

    @staticmethod
    def forward(
        ctx: Any,
        first: Tensor,
        second: Tensor,
        flow: Tensor,
        search_flow: Tensor,
        alignment: Tensor,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        first, second = to_nhwc(first), to_nhwc(second)
        ctx.save_for_backward(first, second, flow.contiguous(), search_flow.contiguous())
        return candidates.compute_candidate_features(
            to_nchw(first), to_nchw(second), flow, search_flow, alignment, dtype
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_features: Tensor, grad_gains: Tensor) -> tuple[Tensor | None, ...]:
        first, second, flow, search_flow = ctx.saved_tensors
        grad_first, grad_second = torch.zeros_like(first), torch.zeros_like(second)
        grad_pixel = to_nhwc(grad_features.float()).flatten(0, 2), to_nhwc(grad_gains).flatten(0, 2)
        scratch = 2 * LANES, count_window_dots(RADIUS), LANES
        _compute_features_backward(
            len(first), first, second, flow, search_flow, *grad_pixel, grad_first, grad_second, *scratch
        )
        return to_nchw(grad_first), to_nchw(grad_second), None, None, None, None


class FlowUpdate(torch.autograd.Function):
    """`apply_flow_update`, with a gradient for every input except the alignment."""

    @staticmethod
    def forward(
        ctx: Any, head_output: Tensor, gains: Tensor, flow: Tensor, search_flow: Tensor, alignment: Tensor
    ) -> Tensor:
        ctx.save_for_backward(head_output, gains, flow, search_flow, alignment)
        return candidates.apply_flow_update(head_output, gains, flow, search_flow, alignment)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        head_output, gains, flow, search_flow, alignment = ctx.saved_tensors
        head_output, gains = to_nhwc(head_output), to_nhwc(gains)
        grad_head_output, grad_gains = torch.empty_like(head_output), torch.empty_like(gains)
        grad_flow, grad_search_flow = flow.new_zeros(flow.shape), flow.new_zeros(flow.shape)
        maps = [tensor.contiguous() for tensor in (flow, search_flow, alignment, gradient)]
        results = grad_head_output.flatten(0, 2), grad_gains.flatten(0, 2), grad_flow, grad_search_flow
        _apply_update_backward(
            len(flow), head_output.flatten(0, 2), gains.flatten(0, 2), *maps, *results, 2 * LANES, LANES
        )
        return to_nchw(grad_head_output), to_nchw(grad_gains), grad_flow, grad_search_flow, None
