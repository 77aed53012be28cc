"""The census distance in one pass.

Two pixels add the same term to each other's distance, so half of the window is enough. Images are indexed as flat
arrays: a pair that wraps around a row's end has both its pixels in the border, which is cropped.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from solune.ops import census
from solune.ops.census import RADIUS
from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.launch import Array, Output, Scratch, kernel

WINDOW_SIZE = 2 * RADIUS + 1
CENTER_INDEX = WINDOW_SIZE * WINDOW_SIZE // 2  # of the window's pixels, row by row
SOFTNESS = np.float32(census.SOFTNESS)
SATURATION = np.float32(census.SATURATION)
BLOCK_SIZE = 1024  # pixels that stay in the L1 cache while all offsets are processed


@inline_function
def _compare_differences(d1: np.float32, d2: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    """With s = √(SOFTNESS + d²), return e·s1·s2, (SATURATION + e²)·(s1·s2)² and s1³, which need no division."""
    q1, q2 = SOFTNESS + d1 * d1, SOFTNESS + d2 * d2
    s1 = np.sqrt(q1)
    error = d1 * np.sqrt(q2) - d2 * s1
    return error, SATURATION * q1 * q2 + error * error, s1 * q1


@kernel
def _accumulate_census(
    begin: int, end: int, first: Array, second: Array, width: int, gradient: Array, out: Output, terms: Scratch
) -> None:
    """Add the distance to `out` or, given its `gradient`, the gradient of `second`. A job is a sample."""
    size = first.shape[1]
    for sample in range(begin, end):
        image1, image2, result = first[sample], second[sample], out[sample]
        for start in range(0, size, BLOCK_SIZE):
            for index in range(CENTER_INDEX + 1, WINDOW_SIZE * WINDOW_SIZE):
                neighbor_start = start + (index // WINDOW_SIZE - RADIUS) * width + index % WINDOW_SIZE - RADIUS
                count = min(BLOCK_SIZE, size - neighbor_start)
                if gradient.size:
                    for i in range(count):
                        center, neighbor = np.uintp(start + i), np.uintp(neighbor_start + i)
                        error, denominator, cubed_norm = _compare_differences(
                            image1[neighbor] - image1[center], image2[neighbor] - image2[center]
                        )
                        derivative = (
                            np.float32(2) * SATURATION * SOFTNESS * error * cubed_norm / (denominator * denominator)
                        )
                        terms[i] = derivative * (gradient[sample, center] + gradient[sample, neighbor])
                else:
                    for i in range(count):
                        center, neighbor = np.uintp(start + i), np.uintp(neighbor_start + i)
                        error, denominator, _ = _compare_differences(
                            image1[neighbor] - image1[center], image2[neighbor] - image2[center]
                        )
                        terms[i] = error * error / denominator
                sign = np.float32(-1 if gradient.size else 1)
                for i in range(count):
                    result[np.uintp(start + i)] += terms[i]
                for i in range(count):
                    result[np.uintp(neighbor_start + i)] += sign * terms[i]


class CensusDistance(torch.autograd.Function):
    """The kernel for `solune.ops.census.compute_census_distance`."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        ctx.save_for_backward(first, second)
        return _launch_census(first, second, second.new_empty(0, 0))[..., RADIUS:-RADIUS, RADIUS:-RADIUS]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        first, second = ctx.saved_tensors
        return None, _launch_census(first, second, F.pad(gradient, (RADIUS,) * 4).flatten(1).contiguous())


def _launch_census(first: Tensor, second: Tensor, gradient: Tensor) -> Tensor:
    out = second.new_zeros(second.shape)
    first, second = first.flatten(1).contiguous(), second.flatten(1).contiguous()
    _accumulate_census(len(out), first, second, out.shape[-1], gradient, out.flatten(1), BLOCK_SIZE)
    return out
