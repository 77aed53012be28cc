"""A flow's weighted variation and its gradient in one pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from solune.ops.cpu.launch import Array, Output, Scratch, kernel
from solune.ops.smoothness import EPSILON

# The finite-difference coefficients of each order.
STENCILS = np.array([[1, 0, 0], [-1, 1, 0], [1, -2, 1]], np.float32)


@kernel
def _accumulate_axis(
    begin: int, end: int, flow: Array, weights: Array, order: int, stride: int, sums: Output, gradient: Output,
    differences: Scratch,
) -> None:  # fmt: skip
    """Add one axis's mean and its gradient. A job is a sample's u or v.

    Flow is B×2×(H·W), and `stride` is the axis's stride in it.
    """
    _, _, rows, columns = weights.shape
    width = columns + order if stride == 1 else columns
    normalizer = np.float32(1 / (2 * weights.size))
    for plane in range(begin, end):
        sample, axis = divmod(plane, 2)
        values, grad_values = flow[sample, axis], gradient[sample, axis]
        for row in range(rows):
            offset, total = row * width, np.float32(0)
            for i in range(columns):
                differences[i] = values[np.uintp(offset + i + stride)] - values[np.uintp(offset + i)]
            if order == 2:
                for i in range(columns):
                    differences[i] = (
                        values[np.uintp(offset + i + 2 * stride)]
                        - values[np.uintp(offset + i + stride)]
                        - differences[i]
                    )
            for i in range(columns):
                length = np.sqrt(differences[i] * differences[i] + np.float32(EPSILON))
                weight = normalizer * weights[sample, 0, row, i]
                total += weight * length
                differences[i] *= weight / length
            sums[plane] += total
            for tap in range(order + 1):
                for i in range(columns):
                    grad_values[np.uintp(offset + i + tap * stride)] += STENCILS[order, tap] * differences[i]


class SmoothnessPenalty(torch.autograd.Function):
    """The kernel for `solune.ops.smoothness.compute_smoothness_penalty`."""

    @staticmethod
    def forward(ctx: Any, flow: Tensor, weights_x: Tensor, weights_y: Tensor, order: int) -> Tensor:
        batch, _, height, width = flow.shape
        values = flow.contiguous().flatten(2)
        sums = flow.new_zeros(2 * batch, dtype=torch.float64)
        gradient = flow.new_zeros(flow.shape)
        axes = (
            (weights_x.expand(batch, 1, height, width - order), 1),
            (weights_y.expand(batch, 1, height - order, width), width),
        )
        for weights, stride in axes:
            _accumulate_axis(2 * batch, values, weights.contiguous(), order, stride, sums, gradient.flatten(2), width)
        ctx.save_for_backward(gradient)
        return sums.sum().float()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient * ctx.saved_tensors[0], None, None, None
