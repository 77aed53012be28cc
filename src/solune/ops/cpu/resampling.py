"""Interpolation: `resample` without full-size coordinate maps, `resize`, and bicubic upsampling."""

import numpy as np
from torch import Tensor

from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.indexing import clamp
from solune.ops.cpu.launch import Array, Output, Scratch, kernel
from solune.ops.cpu.memory import allocate_output

ZERO, ONE_HALF = np.float32(0), np.float32(0.5)
CUBIC_TAPS = np.array([-27, 225, 67, -9], np.float32) / 256  # Keys' kernel with a = −0.75, as in PyTorch


@inline_function
def _find_source_indices(coordinate: np.float32, size: int) -> tuple[np.uintp, np.uintp, np.float32]:
    """Return the two pixels around a coordinate, and the second one's weight. NaN counts as 0."""
    last = np.float32(size - 1)
    clamped = (coordinate if coordinate < last else last) if coordinate > ZERO else ZERO
    before = np.int32(clamped)
    return np.uintp(before), np.uintp(before + (clamped < last)), clamped - np.float32(before)


@kernel
def _resample(begin: int, end: int, image: Array, flow: Array, scale_factor: int, out: Output) -> None:
    """A job is a row of the result."""
    _, channels, height, width = image.shape
    _, _, rows, columns = flow.shape
    factor, offset = np.float32(scale_factor), np.float32((scale_factor - 1) / 2)
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, rows)
        source, u, v, result = image[sample], flow[sample, 0, row], flow[sample, 1, row], out[sample]
        for column in range(columns):
            left, right, fraction_x = _find_source_indices((np.float32(column) + u[column]) * factor + offset, width)
            top, bottom, fraction_y = _find_source_indices((np.float32(row) + v[column]) * factor + offset, height)
            for channel in range(channels):
                top_left, bottom_left = source[channel, top, left], source[channel, bottom, left]
                upper = top_left + fraction_x * (source[channel, top, right] - top_left)
                lower = bottom_left + fraction_x * (source[channel, bottom, right] - bottom_left)
                result[channel, np.uintp(row), column] = upper + fraction_y * (lower - upper)


def resample(image: Tensor, flow: Tensor, scale_factor: int) -> Tensor:
    """The kernel for `solune.ops.resampling.resample`."""
    batch, _, rows, columns = flow.shape
    if len(image) != batch:
        raise ValueError(f"image: expected the flow's batch size {batch}, got {len(image)}")
    out = allocate_output(image, batch, image.shape[1], rows, columns)
    _resample(batch * rows, image.contiguous(), flow.contiguous(), scale_factor, out)
    return out


@kernel
def _resize(begin: int, end: int, image: Array, out: Output, rows: Scratch) -> None:
    """A job is a row of one plane. `rows` holds its two source rows, resized along x, for the next jobs to reuse."""
    _, height, width = image.shape
    _, out_height, out_width = out.shape
    scale_y, scale_x = np.float32(height / out_height), np.float32(width / out_width)
    even_index = odd_index = -1  # among the rows of all planes
    for flat_row in range(begin, end):
        plane, row = divmod(flat_row, out_height)
        top, bottom, fraction_y = _find_source_indices((np.float32(row) + ONE_HALF) * scale_y - ONE_HALF, height)
        for y in (np.intp(top), np.intp(bottom)):
            if plane * height + y != (odd_index if y % 2 else even_index):
                source, target = image[plane, y], rows[y % 2 * out_width :]
                for x in range(out_width):
                    position = (np.float32(x) + ONE_HALF) * scale_x - ONE_HALF
                    left, right, fraction_x = _find_source_indices(position, width)
                    target[x] = source[left] + fraction_x * (source[right] - source[left])
                even_index, odd_index = (even_index, plane * height + y) if y % 2 else (plane * height + y, odd_index)
        upper, lower = rows[np.intp(top) % 2 * out_width :], rows[np.intp(bottom) % 2 * out_width :]
        result = out[plane, row]
        for x in range(out_width):
            result[x] = upper[x] + fraction_y * (lower[x] - upper[x])


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """The kernel for `solune.ops.sampling.resize`, for contiguous images and without `align_corners`."""
    out = allocate_output(image, *image.shape[:2], height, width)
    planes = out.flatten(0, 1)
    _resize(len(planes) * height, image.flatten(0, 1), planes, 2 * width)
    return out


@kernel
def _upsample_bicubic(begin: int, end: int, image: Array, out: Output, padded: Scratch) -> None:
    """A job is a row of one plane of `out`. `padded` holds its vertical interpolation, with replicate padding."""
    _, height, width = image.shape
    interior = padded[2:]
    for flat_row in range(begin, end):
        plane, row = divmod(flat_row, 2 * height)
        y, step = row // 2, 1 if row % 2 else -1
        behind, near = image[plane, clamp(y - step, height)], image[plane, y]
        ahead, far = image[plane, clamp(y + step, height)], image[plane, clamp(y + 2 * step, height)]
        for x in range(width):
            interior[x] = _weigh_cubic(behind[x], near[x], ahead[x], far[x])
        padded[0] = padded[1] = interior[0]
        interior[width] = interior[width + 1] = interior[width - 1]
        result = out[plane, row]
        for x in range(width):
            result[2 * x] = _weigh_cubic(padded[x + 3], padded[x + 2], padded[x + 1], padded[x])
            result[2 * x + 1] = _weigh_cubic(padded[x + 1], padded[x + 2], padded[x + 3], padded[x + 4])


@inline_function
def _weigh_cubic(behind: np.float32, near: np.float32, ahead: np.float32, far: np.float32) -> np.float32:
    """Interpolate four consecutive values at a quarter of the distance from `near` to `ahead`."""
    return CUBIC_TAPS[0] * behind + CUBIC_TAPS[1] * near + CUBIC_TAPS[2] * ahead + CUBIC_TAPS[3] * far


def upsample_bicubic_2x(image: Tensor) -> Tensor:
    """The kernel for `solune.ops.sampling.upsample_bicubic_2x`."""
    batch, channels, height, width = image.shape
    out = allocate_output(image, batch, channels, 2 * height, 2 * width)
    _upsample_bicubic(batch * channels * 2 * height, image.contiguous().flatten(0, 1), out.flatten(0, 1), width + 4)
    return out
