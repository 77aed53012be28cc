"""Spatial and temporal decimation that keeps a page within its size limit.

Decimation drops pairs and pixels and never averages flow, so every vector on a page is one that was estimated.
"""

import math
from dataclasses import dataclass

import numpy as np

MAX_PAIRS = 1000  # plotting one pixel's speed decodes a band of every pair
MAX_PLAYBACK_VECTORS = 2**20  # per pair; a browser colorizes this many fast enough for playback
MAX_VECTORS = 2**22  # per pair, on a page with few pairs
COARSE_FLOW_STEP = 1 / 32  # px: the quantization step of the flow
FINE_FLOW_STEP = 1 / 256  # px: the step if the page fits losslessly

# The encoded size of one vector, including its part of the frames and of the other fields.
_TYPICAL_BYTES_PER_VECTOR = 2
_MAX_BYTES_PER_VECTOR = 25  # for incompressible data


@dataclass(frozen=True)
class SizeBudget:
    """The `byte_count` that is available for `pair_count` pairs, each with flow for `pane_count` panes.

    >>> budget = SizeBudget(100_000_000, pair_count=100, pane_count=1)
    >>> [(budget.choose_spacing(*size), budget.choose_interval(*size)) for size in [(436, 1024), (2160, 3840)]]
    [(1, 1), (3, 2)]
    """

    byte_count: int
    pair_count: int
    pane_count: int

    def choose_spacing(self, height: int, width: int) -> int:
        """Return the distance in px between stored vectors, such that any one pair of `height` × `width` fits."""
        capacity = self.byte_count // (_MAX_BYTES_PER_VECTOR * self.pane_count)
        max_vectors = min(max(MAX_PLAYBACK_VECTORS, capacity // self.pair_count), MAX_VECTORS, capacity)
        spacing = 1
        while math.ceil(height / spacing) * math.ceil(width / spacing) > max_vectors:
            spacing += 1
        return spacing

    def choose_interval(self, height: int, width: int) -> int:
        """Return the least n for which every nth pair of `height` × `width` is expected to fit."""
        expected_size = self._count_vectors(height, width) * _TYPICAL_BYTES_PER_VECTOR
        return math.ceil(max(expected_size / self.byte_count, self.pair_count / MAX_PAIRS))

    def fits_lossless(self, height: int, width: int) -> bool:
        """Return whether all pairs of `height` × `width` fit with `FINE_FLOW_STEP` and PNG frames, at worst."""
        return self._count_vectors(height, width) * _MAX_BYTES_PER_VECTOR <= self.byte_count

    def _count_vectors(self, height: int, width: int) -> int:
        spacing = self.choose_spacing(height, width)
        return self.pair_count * self.pane_count * math.ceil(height / spacing) * math.ceil(width / spacing)


def subsample_field(values: np.ndarray, spacing: int) -> np.ndarray:
    """Return the center pixel of each square cell, or the nearest pixel if the border cuts the center off.

    Args:
        values: An H×W or H×W×C array.
        spacing: The side of a cell in px.

    >>> subsample_field(np.arange(7)[None], 3).tolist()
    [[1, 4, 6]]
    """
    rows, columns = (np.minimum(np.arange(0, side, spacing) + spacing // 2, side - 1) for side in values.shape[:2])
    return values[np.ix_(rows, columns)]
