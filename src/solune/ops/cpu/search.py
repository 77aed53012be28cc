"""The search's pooling and argmax, without a second map of all its scores."""

import torch
from torch import Tensor

from solune.ops.cpu.launch import Array, Output, Scratch, kernel, to_nhwc
from solune.ops.cpu.simd import LANES, load, splat, store
from solune.ops.search import CENTER_INDEX, MARGIN, WINDOW_SIZE

POSITION_COUNT = WINDOW_SIZE * WINDOW_SIZE
MARGIN_OF_SUM = 3 * 3 * MARGIN


@kernel
def _find_best_index(begin: int, end: int, scores: Array, out: Output, sums: Scratch) -> None:
    """A job is a row of the batch."""
    _, rows, columns = out.shape
    for flat_row in range(begin, end):
        sample, row = divmod(flat_row, rows)
        for column in range(columns):
            for start in range(0, POSITION_COUNT, LANES):
                channel = min(start, POSITION_COUNT - LANES)  # The last vector overlaps the one before.
                total = splat(0)
                for y in range(max(row - 1, 0), min(row + 2, rows)):
                    for x in range(max(column - 1, 0), min(column + 2, columns)):
                        total += load(scores, ((sample * rows + y) * columns + x) * POSITION_COUNT + channel)
                store(sums, channel, total)
            best, best_score = CENTER_INDEX, sums[CENTER_INDEX] + MARGIN_OF_SUM
            for index in range(POSITION_COUNT):
                if sums[index] > best_score:
                    best, best_score = index, sums[index]
            out[sample, row, column] = best


def find_best_index(scores: Tensor) -> Tensor:
    """The kernel for `solune.ops.search._find_best_index`."""
    batch, _, rows, columns = scores.shape
    out = scores.new_empty(batch, rows, columns, dtype=torch.int64)
    _find_best_index(batch * rows, to_nhwc(scores), out, POSITION_COUNT)
    return out
