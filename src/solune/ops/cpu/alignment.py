"""`align_patches` without its six full-size products."""

import numpy as np
from torch import Tensor

from solune.ops import alignment
from solune.ops.alignment import ALIGNMENT_CHANNELS, CELL_SIZE
from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.indexing import clamp, split_coordinate
from solune.ops.cpu.launch import Array, Output, kernel

Float32 = np.float32

ONE_HALF = np.float32(0.5)
PIXELS_PER_CELL = np.float32(CELL_SIZE**2)
DAMPING = np.float32(alignment.DAMPING)
ERROR_DAMPING = np.float32(alignment.ERROR_DAMPING)


@inline_function
def _solve_patch(xx: Float32, xy: Float32, yy: Float32, xe: Float32, ye: Float32, ee: Float32) -> tuple[Float32, ...]:
    """Return a patch's result, given its sums of the products of the gradients (x, y) and the residual (e)."""
    damping = PIXELS_PER_CELL * DAMPING + ERROR_DAMPING * ee
    damped_xx, damped_yy = xx + damping, yy + damping
    determinant = damped_xx * damped_yy - xy * xy
    trace = damped_xx + damped_yy
    u = (damped_yy * xe - xy * ye) / determinant
    v = (damped_xx * ye - xy * xe) / determinant
    return u, v, xx / trace, xy / trace, yy / trace, np.sqrt(ee / PIXELS_PER_CELL)


@kernel
def _align(begin: int, end: int, first: Array, second: Array, flow: Array, out: Output) -> None:
    """A job is a row of patches."""
    _, _, rows, columns = flow.shape
    _, _, height, width = first.shape
    _, _, height2, width2 = second.shape
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, rows)
        image1, image2 = first[sample, 0], second[sample, 0]
        for column in range(columns):
            u, fraction_x = split_coordinate(np.float32(CELL_SIZE) * flow[sample, 0, row, column])
            v, fraction_y = split_coordinate(np.float32(CELL_SIZE) * flow[sample, 1, row, column])
            xx = xy = yy = xe = ye = ee = np.float32(0)
            for j in range(CELL_SIZE):
                y = CELL_SIZE * row + j
                upper, lower = clamp(y + v, height2), clamp(y + v + 1, height2)
                above, center, below = clamp(y - 1, height), np.uintp(y), clamp(y + 1, height)
                # Interpolate along y first, so that `right` can be reused as the next `left`.
                offset = clamp(CELL_SIZE * column + u, width2)
                left = image2[upper, offset] + fraction_y * (image2[lower, offset] - image2[upper, offset])
                for i in range(CELL_SIZE):
                    x = CELL_SIZE * column + i
                    offset = clamp(x + u + 1, width2)
                    right = image2[upper, offset] + fraction_y * (image2[lower, offset] - image2[upper, offset])
                    error = image1[center, np.uintp(x)] - left - fraction_x * (right - left)
                    dx = ONE_HALF * (image1[center, clamp(x + 1, width)] - image1[center, clamp(x - 1, width)])
                    dy = ONE_HALF * (image1[below, np.uintp(x)] - image1[above, np.uintp(x)])
                    xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
                    xe, ye, ee = xe + dx * error, ye + dy * error, ee + error * error
                    left = right
            result = _solve_patch(xx, xy, yy, xe, ye, ee)
            for index in range(ALIGNMENT_CHANNELS):
                out[sample, index, row, column] = result[index]


def align_patches(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """The kernel for `solune.ops.alignment.align_patches`."""
    batch, _, rows, columns = flow.shape
    out = flow.new_empty(batch, ALIGNMENT_CHANNELS, rows, columns)
    _align(batch * rows, first.contiguous(), second.contiguous(), flow.contiguous(), out)
    return out
