"""The input of `lite`'s encoder: local contrast in two passes, and packing in one."""

import numpy as np
from torch import Tensor

from solune.ops.alignment import CELL_SIZE
from solune.ops.contrast import NOISE_FLOOR, PACKED_CHANNELS
from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.indexing import clamp
from solune.ops.cpu.launch import Array, Output, Scratch, kernel, to_nchw
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, absolute, load, splat, store

ONE, TWO = np.float32(1), np.float32(2)
BOX_SIZE = 2 * CELL_SIZE  # side of the box around each cell, in pixels
BOX_WEIGHT = 1 / BOX_SIZE**2
MARGIN = CELL_SIZE // 2

# The relative positions of the pixels between the centers of two adjacent cells.
INTERPOLATION_WEIGHTS = (np.arange(CELL_SIZE, dtype=np.float32) + 0.5) / CELL_SIZE


@inline_function
def _blur_row(
    image: Array, sample: int, row: int, use_absolute: bool, sums: Array, out: Array, out_offset: int
) -> None:
    """Average the boxes of one row of cells, and interpolate them into `out` from element `out_offset` + MARGIN."""
    _, _, height, width = image.shape
    for start in range(0, width, LANES):
        x = min(start, width - LANES)  # The last vector overlaps the one before.
        total = splat(0)
        for y in range(CELL_SIZE * row - MARGIN, CELL_SIZE * row - MARGIN + BOX_SIZE):
            value = load(image, (sample * height + np.intp(clamp(y, height))) * width + x)
            total += absolute(value) if use_absolute else value
        store(sums, MARGIN + x, total * splat(BOX_WEIGHT))
    for x in range(MARGIN):
        sums[x], sums[MARGIN + width + x] = sums[MARGIN], sums[MARGIN + width - 1]
    previous = np.float32(0)
    for x in range(0, width + 1, CELL_SIZE):
        box_start = x if x < width else x - CELL_SIZE  # The outermost means are replicated.
        mean = np.float32(0)
        for index in range(BOX_SIZE):
            mean += sums[np.uintp(box_start + index)]
        previous = previous if x else mean
        for index in range(CELL_SIZE):
            out[np.uintp(out_offset + x + index)] = previous + INTERPOLATION_WEIGHTS[index] * (mean - previous)
        previous = mean


@kernel
def _normalize_bands(
    begin: int, end: int, image: Array, is_detail: bool, out: Output, sums: Scratch, blurred: Scratch
) -> None:
    """Subtract the local mean from `image` or, if `is_detail`, divide it by its local mean absolute value.

    A job is the band of pixels between the centers of two rows of cells. `blurred` is a ring buffer of two rows.
    """
    _, _, height, width = image.shape
    rows = height // CELL_SIZE
    upper, lower = 0, width + CELL_SIZE
    for job in range(begin, end):
        sample, band = divmod(job, rows + 1)
        for row in range(band - 1 if job == begin or band == 0 else band, band + 1):
            upper, lower = lower, upper
            _blur_row(image, sample, np.intp(clamp(row, rows)), is_detail, sums, blurred, lower)
        for index in range(CELL_SIZE):
            y = CELL_SIZE * band - MARGIN + index
            for start in range(0, width if 0 <= y < height else 0, LANES):
                x = min(start, width - LANES)
                blur = load(blurred, upper + MARGIN + x)
                blur += splat(INTERPOLATION_WEIGHTS[index]) * (load(blurred, lower + MARGIN + x) - blur)
                offset = (sample * height + y) * width + x
                value = load(image, offset)
                store(out, offset, value / (splat(2) * blur + splat(NOISE_FLOOR)) if is_detail else value - blur)


@kernel
def _pack_input(begin: int, end: int, frames: Array, contrast: Array, out: Output) -> None:
    """A job is a row of `out`, whose channels are 2 rows of 2 pixels of 4 values."""
    rows, columns = out.shape[1], out.shape[2]
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, rows)
        for column in range(columns):
            for j in range(2):
                for i in range(2):
                    y, x = 2 * row + j, np.uintp(2 * column + i)
                    for color in range(3):
                        out[sample, row, column, 8 * j + 4 * i + color] = TWO * frames[sample, color, y, x] - ONE
                    out[sample, row, column, 8 * j + 4 * i + 3] = TWO * contrast[sample, 0, y, x]


def normalize_contrast(image: Tensor) -> Tensor:
    """The kernel for `solune.ops.contrast.normalize_contrast`, for images that are at least a vector wide."""
    batch, _, height, width = image.shape
    detail, contrast = allocate_output(image, *image.shape), allocate_output(image, *image.shape)
    bands, padded = batch * (height // CELL_SIZE + 1), width + CELL_SIZE
    _normalize_bands(bands, image.contiguous(), False, detail, padded, 2 * padded)
    _normalize_bands(bands, detail, True, contrast, padded, 2 * padded)
    return contrast


def pack_encoder_input(frames: Tensor, contrast: Tensor) -> Tensor:
    """The kernel for `solune.ops.contrast.pack_encoder_input`."""
    batch, _, height, width = frames.shape
    out = allocate_output(frames, batch, height // 2, width // 2, PACKED_CHANNELS)
    _pack_input(batch * height // 2, frames.contiguous(), contrast.contiguous(), out)
    return to_nchw(out)
