"""Conversions between pixel formats, each in one pass. A job is a row of the result."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from solune.ops import sampling
from solune.ops.cpu.indexing import clamp
from solune.ops.cpu.launch import Array, Output, kernel, to_nhwc
from solune.ops.cpu.memory import allocate_output

# A table gives the correctly rounded quotient, whereas fast math would multiply by an inexact reciprocal.
UNIT_VALUES = np.arange(256, dtype=np.float32) / np.float32(255)
RED_WEIGHT, GREEN_WEIGHT, BLUE_WEIGHT = np.array(sampling.LUMA, np.float32)
RED_TERMS, GREEN_TERMS, BLUE_TERMS = (weight * UNIT_VALUES for weight in (RED_WEIGHT, GREEN_WEIGHT, BLUE_WEIGHT))


@kernel
def _convert_frames(begin: int, end: int, frames: Array, grayscale: bool, top: int, left: int, out: Output) -> None:
    _, height, width, channels = frames.shape
    _, out_channels, padded_height, padded_width = out.shape
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, padded_height)
        source = frames[sample, clamp(row - top, height)]
        for channel in range(out_channels):
            target = out[sample, channel, row]
            interior = target[left:]
            if grayscale:
                green, blue = np.uintp(min(1, channels - 1)), np.uintp(channels - 1)
                for x in range(width):
                    pixel = source[x]
                    interior[x] = RED_TERMS[pixel[0]] + GREEN_TERMS[pixel[green]] + BLUE_TERMS[pixel[blue]]
            else:
                for x in range(width):
                    interior[x] = UNIT_VALUES[source[x, np.uintp(channel)]]
            for x in range(left):
                target[x] = interior[0]
            for x in range(width, padded_width - left):
                interior[x] = interior[width - 1]


def convert_frames(frames: Tensor, padding: Sequence[int], grayscale: bool) -> Tensor:
    """The kernel for both conversions of `solune.ops.conversion`, for uint8. It does not repeat a gray channel."""
    batch, channels, height, width = frames.shape
    left, right, top, bottom = padding
    reference = frames.new_empty(0, dtype=torch.float32)
    out = allocate_output(reference, batch, 1 if grayscale else channels, top + height + bottom, left + width + right)
    _convert_frames(batch * out.shape[2], to_nhwc(frames), grayscale, top, left, out)
    return out


@kernel
def _to_grayscale(begin: int, end: int, image: Array, out: Output) -> None:
    _, _, height, width = image.shape
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, height)
        red, green, blue = image[sample, 0, row], image[sample, 1, row], image[sample, 2, row]
        target = out[sample, 0, row]
        for x in range(width):
            target[x] = RED_WEIGHT * red[x] + GREEN_WEIGHT * green[x] + BLUE_WEIGHT * blue[x]


def to_grayscale(image: Tensor) -> Tensor:
    """The kernel for `solune.ops.sampling.to_grayscale`, for contiguous images."""
    batch, _, height, width = image.shape
    out = allocate_output(image, batch, 1, height, width)
    _to_grayscale(batch * height, image, out)
    return out
