"""One pass of `solune.ops.guided.compute_guided_sum`, a row at a time."""

import numpy as np
from torch import Tensor

from solune.ops.cpu.launch import Array, Output, Scratch, kernel
from solune.ops.cpu.memory import allocate_output


@kernel
def _add_neighbors(
    begin: int,
    end: int,
    values: Array,
    guide: Array,
    offset_y: int,
    offset_x: int,
    squared_threshold: float,
    out: Output,
    is_similar: Scratch,
) -> None:
    """A job is a row of the batch. Colors are similar below the squared distance `squared_threshold`."""
    _, channels, height, width = values.shape
    count = np.uintp(width - offset_x)
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, height)
        for channel in range(channels):
            for x in range(np.uintp(width)):
                out[sample, channel, row, x] = values[sample, channel, row, x]
        for direction in (-1, 1):
            neighbor_row = row + direction * offset_y
            if (neighbor_row < 0) | (neighbor_row >= height):
                continue
            center_start, neighbor_start = np.uintp(offset_x * (direction < 0)), np.uintp(offset_x * (direction > 0))
            for x in range(count):
                red = guide[sample, 0, row, center_start + x] - guide[sample, 0, neighbor_row, neighbor_start + x]
                green = guide[sample, 1, row, center_start + x] - guide[sample, 1, neighbor_row, neighbor_start + x]
                blue = guide[sample, 2, row, center_start + x] - guide[sample, 2, neighbor_row, neighbor_start + x]
                is_similar[x] = red * red + green * green + blue * blue < np.float32(squared_threshold)
            for channel in range(channels):
                for x in range(count):
                    out[sample, channel, row, center_start + x] += (
                        is_similar[x] * values[sample, channel, neighbor_row, neighbor_start + x]
                    )


def add_neighbors(values: Tensor, guide: Tensor, offset_y: int, offset_x: int, edge_threshold: float) -> Tensor:
    """Add to `values` their neighbors at ±(`offset_y`, `offset_x`) that are within `edge_threshold` in `guide`."""
    batch, _, height, width = values.shape
    out = allocate_output(values, *values.shape)
    _add_neighbors(
        batch * height, values.contiguous(), guide.contiguous(), offset_y, offset_x, edge_threshold**2, out, width
    )
    return out
