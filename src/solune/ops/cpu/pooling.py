"""The kernels for pooling and downsampling, each in one pass. A job is a row of one plane of the result."""

import numpy as np
from torch import Tensor

from solune.ops.cpu.indexing import clamp
from solune.ops.cpu.launch import Array, Output, Scratch, kernel

THREE, NINTH = np.float32(3), np.float32(1 / 9)
DOWNSAMPLING_GAIN = np.float32(1 / 8**2)


@kernel
def _compute_block_means(begin: int, end: int, rows: Array, gain: float, out: Output) -> None:
    factor = np.float32(gain / 4)
    for flat_row in range(begin, end):
        upper, lower, result = rows[2 * flat_row], rows[2 * flat_row + 1], out[flat_row]
        for x in range(len(result)):
            result[x] = factor * ((upper[2 * x] + lower[2 * x]) + (upper[2 * x + 1] + lower[2 * x + 1]))


def compute_block_means(image: Tensor, gain: float) -> Tensor:
    """The kernel for `solune.ops.pooling.compute_block_means`."""
    batch, channels, height, width = image.shape
    if height % 2 or width % 2:
        raise ValueError(f"image: expected even sides, got {height}×{width}")
    out = image.new_empty(batch, channels, height // 2, width // 2)
    lines = out.flatten(0, 2)
    _compute_block_means(len(lines), image.contiguous().flatten(0, 2), float(gain), lines)
    return out


@kernel
def _box_blur(begin: int, end: int, image: Array, sums: Scratch, out: Output) -> None:
    """`sums` holds a row's vertical sums, with one element of replicate padding on each side."""
    _, height, width = image.shape
    middle, right = sums[1:], sums[2:]
    for flat_row in range(begin, end):
        plane, row = divmod(flat_row, height)
        above, below = image[plane, clamp(row - 1, height)], image[plane, clamp(row + 1, height)]
        center, result = image[plane, row], out[plane, row]
        for x in range(width):
            middle[x] = above[x] + center[x] + below[x]
        sums[0], sums[width + 1] = sums[1], sums[width]
        for x in range(width):
            result[x] = NINTH * (sums[x] + middle[x] + right[x])


def box_blur(image: Tensor) -> Tensor:
    """The kernel for `solune.ops.pooling.box_blur`."""
    planes = image.contiguous().flatten(0, 1)
    out = planes.new_empty(planes.shape)
    count, height, width = planes.shape
    _box_blur(count * height, planes, width + 2, out)
    return out.view(image.shape)


@kernel
def _downsample_2x(begin: int, end: int, image: Array, sums: Scratch, out: Output) -> None:
    """`sums` holds a row's vertical sums, with replicate padding."""
    _, height, width = image.shape
    _, rows, columns = out.shape
    middle = sums[1:]
    for flat_row in range(begin, end):
        plane, row = divmod(flat_row, rows)
        top, upper = image[plane, clamp(2 * row - 1, height)], image[plane, clamp(2 * row, height)]
        lower, bottom = image[plane, clamp(2 * row + 1, height)], image[plane, clamp(2 * row + 2, height)]
        for x in range(width):
            middle[x] = (top[x] + bottom[x]) + THREE * (upper[x] + lower[x])
        sums[0] = middle[0]
        for x in range(width, 2 * columns + 1):
            middle[x] = middle[width - 1]
        result = out[plane, row]
        for x in range(columns):
            left = np.uintp(2 * x)
            outer, inner = sums[left] + sums[left + np.uintp(3)], middle[left] + middle[left + np.uintp(1)]
            result[x] = DOWNSAMPLING_GAIN * (outer + THREE * inner)


def downsample_2x(image: Tensor, padding: tuple[int, int]) -> Tensor:
    """The kernel for `solune.ops.sampling.downsample_2x`."""
    batch, channels, height, width = image.shape
    rows, columns = (height + padding[0]) // 2, (width + padding[1]) // 2
    out = image.new_empty(batch * channels, rows, columns)
    _downsample_2x(len(out) * rows, image.contiguous().flatten(0, 1), width + padding[1] + 2, out)
    return out.view(batch, channels, rows, columns)
