"""Bilinear splatting in one pass."""

import numpy as np

from solune.ops.cpu.indexing import split_coordinate
from solune.ops.cpu.launch import Array, Output, kernel

ONE = np.float32(1)


@kernel
def splat_ones(begin: int, end: int, points: Array, accumulator: Output) -> None:
    """Add a 1 at each point to `accumulator`, whose pixel (1, 1) is the origin. A job is a sample."""
    _, _, height, width = points.shape
    for sample in range(begin, end):
        for row in range(height):
            for column in range(width):
                x, fraction_x = split_coordinate(points[sample, 0, row, column])
                y, fraction_y = split_coordinate(points[sample, 1, row, column])
                if -1 <= x < width and -1 <= y < height:
                    accumulator[sample, y + 1, x + 1] += (ONE - fraction_y) * (ONE - fraction_x)
                    accumulator[sample, y + 1, x + 2] += (ONE - fraction_y) * fraction_x
                    accumulator[sample, y + 2, x + 1] += fraction_y * (ONE - fraction_x)
                    accumulator[sample, y + 2, x + 2] += fraction_y * fraction_x
