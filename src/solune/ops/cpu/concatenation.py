"""`upsample_and_concatenate` without the upsampled map, which is a decoder's largest."""

from typing import Any

import numpy as np
from torch import Tensor

from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.indexing import clamp
from solune.ops.cpu.launch import Array, Output, kernel, to_nchw, to_nhwc
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, load, splat, store

FAR_WEIGHT = 0.25  # along each axis, of the second nearest coarse pixel


@inline_function
def _find_source_indices(fine: int, size: int) -> tuple[int, np.intp]:
    """Return the nearest and the second nearest of `size` coarse pixels along an axis."""
    near = fine // 2
    side = 1 if fine % 2 else -1
    return near, np.intp(clamp(near + side, size))


@inline_function
def _blend(near: Any, far: Any) -> Any:
    return near + splat(FAR_WEIGHT) * (far - near)


@inline_function
def _interpolate_row(coarse: Array, row: int, near: int, far: int, channel: int) -> Any:
    """Return a vector of channels between two columns. Rows are counted through the batch."""
    _, _, columns, channels = coarse.shape
    start = row * columns * channels + channel
    return _blend(load(coarse, start + near * channels), load(coarse, start + far * channels))


@kernel
def _upsample_and_concatenate(begin: int, end: int, coarse: Array, skip: Array, out: Output) -> None:
    """A job is a row of the result."""
    _, rows, columns, channels = coarse.shape
    _, height, width, skip_channels = skip.shape
    for flat_row in range(begin, end):
        sample, y = divmod(flat_row, height)
        near_y, far_y = _find_source_indices(y, rows)
        for x in range(width):
            near_x, far_x = _find_source_indices(x, columns)
            pixel = flat_row * width + x
            out_offset = pixel * (channels + skip_channels)
            for channel in range(0, channels, LANES):
                near = _interpolate_row(coarse, sample * rows + near_y, near_x, far_x, channel)
                far = _interpolate_row(coarse, sample * rows + far_y, near_x, far_x, channel)
                store(out, out_offset + channel, _blend(near, far))
            for channel in range(0, skip_channels, LANES):
                store(out, out_offset + channels + channel, load(skip, pixel * skip_channels + channel))


def upsample_and_concatenate(coarse: Tensor, skip: Tensor) -> Tensor:
    """The kernel for `solune.ops.concatenation.upsample_and_concatenate`."""
    batch, skip_channels, height, width = skip.shape
    out = allocate_output(skip, batch, height, width, coarse.shape[1] + skip_channels)
    _upsample_and_concatenate(batch * height, to_nhwc(coarse), to_nhwc(skip), out)
    return to_nchw(out)
