"""A region as points: each of its pixels is tracked, and the visible ones are rasterized in each frame."""

import math
from typing import Any

import cv2
import numpy as np

from solune.errors import SoluneError
from solune.footage import load_mask


class Region:
    """The pixels of a mask, as N×2 `positions` (x, y).

    Args:
        region: An H×W array or an image file that is not zero on the region.
        size: The height and width of the frames.

    >>> region = Region([[0, 0, 0, 0], [1, 1, 0, 0]], (2, 4))
    >>> region.rasterize(region.positions + (2, -1), np.array([True, True])).astype(int).tolist()
    [[0, 0, 1, 1], [0, 0, 0, 0]]
    """

    def __init__(self, region: Any, size: tuple[int, int]) -> None:
        mask = load_mask(region)
        if mask.shape != size:
            raise SoluneError("`region`: is {}×{} but the frames are {}×{}".format(*mask.shape, *size))
        if not mask.any():
            raise SoluneError("`region`: is black everywhere, expected the pixels to track in another color")
        self.positions = np.argwhere(mask)[:, ::-1]
        self._size = size
        indices = np.cumsum(mask).reshape(size) - 1
        horizontal, vertical = mask[:, :-1] & mask[:, 1:], mask[:-1] & mask[1:]
        self._adjacent_pairs = [
            (indices[:, :-1][horizontal], indices[:, 1:][horizontal]),
            (indices[:-1][vertical], indices[1:][vertical]),
        ]

    def rasterize(self, positions: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """Return the region as bool H×W, given the N×2 `positions` of its pixels and which of them are `visible`."""
        height, width = self._size
        x, y = np.rint(positions[visible]).astype(int).T
        mask = np.zeros(self._size, np.uint8)
        mask[y.clip(0, height - 1), x.clip(0, width - 1)] = 1
        # Rounding leaves holes between the points, and so does a region that has grown.
        radius = math.ceil(self._compute_spacing(positions, visible) / 2)
        kernel = np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
        closed = cv2.morphologyEx(np.pad(mask, radius), cv2.MORPH_CLOSE, kernel, borderValue=0)
        return closed[radius : radius + height, radius : radius + width] > 0

    def _compute_spacing(self, positions: np.ndarray, visible: np.ndarray) -> float:
        """Return the median distance between the `positions` of adjacent pixels, along the more stretched axis."""
        spacing = 0.0
        for first, second in self._adjacent_pairs:
            both_visible = visible[first] & visible[second]
            if both_visible.any():
                distances = np.linalg.norm(positions[first[both_visible]] - positions[second[both_visible]], axis=1)
                spacing = max(spacing, float(np.median(distances)))
        return spacing
