"""Color scales that ignore meaningless flow, such as that across a scene cut or in a blank frame."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any

import cv2
import numpy as np

from solune.errors import SoluneError
from solune.footage import Footage
from solune.footage.scene_cuts import is_scene_cut
from solune.visualization.color import MIN_RADIUS, compute_color_radius
from solune.visualization.frames import frame_to_rgb8

SAMPLED_PAIR_COUNT = 12
_MAX_ESTIMATED_PAIRS = 2 * SAMPLED_PAIR_COUNT
_MAX_DECODED_PAIRS = 8 * SAMPLED_PAIR_COUNT
# Forward and backward flow are consistent on a few pixels across a scene cut, and on over half in fast motion.
_MIN_MATCHED_FRACTION = 0.3
_TEXTURE_WINDOW = np.ones((5, 5), np.uint8)
_MIN_CONTRAST = 3  # 8-bit levels within `_TEXTURE_WINDOW`; quantization and smooth gradients stay below it


def estimate_clip_radius(footage: Footage, estimate_bidirectional: Callable[[np.ndarray, np.ndarray], Any]) -> float:
    """Return one color radius, in px, for a whole clip: the maximum over `SAMPLED_PAIR_COUNT` pairs.

    Args:
        footage: The clip.
        estimate_bidirectional: Returns the `Estimate` of two frames, with `occlusion`.
    """
    radii = []
    for first, second in islice(_iter_candidate_pairs(footage), _MAX_ESTIMATED_PAIRS):
        try:
            estimate = estimate_bidirectional(first, second)
        except SoluneError:
            continue  # the job reports the error when it reaches this pair
        assert estimate.occlusion is not None
        if not is_scene_cut(first, second, estimate.flow):
            radii.append(compute_color_radius(estimate.flow[~estimate.occlusion]))
        if len(radii) == SAMPLED_PAIR_COUNT:
            break
    return max(radii, default=MIN_RADIUS)


def compute_matched_radius(flow: np.ndarray, occlusion: np.ndarray) -> float | None:
    """Return the color radius of the unoccluded vectors, or None if they are too few. This needs no frames.

    Args:
        flow: H×W×2, in px.
        occlusion: bool H×W.

    >>> flow = np.array([[(3.0, 0.0), (3.0, 0.0), (90.0, 0.0)]])
    >>> compute_matched_radius(flow, occlusion=np.array([[False, False, True]]))
    3.0
    >>> compute_matched_radius(flow, occlusion=np.array([[True, True, True]])) is None
    True
    """
    is_finite = ~np.isnan(flow[..., 0])
    is_matched = is_finite & ~occlusion
    if is_matched.sum() <= _MIN_MATCHED_FRACTION * is_finite.sum():
        return None
    return compute_color_radius(flow[is_matched])


def compute_textured_radius(flow: np.ndarray, image: np.ndarray) -> float:
    """Return the color radius of the vectors at textured pixels.

    Args:
        flow: H×W×2, in px.
        image: The first frame, as uint8 H×W×3.
    """
    return compute_color_radius(flow[_find_textured_pixels(image)])


def _find_textured_pixels(image: np.ndarray) -> np.ndarray:
    contrast = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _TEXTURE_WINDOW)
    return contrast.max(axis=-1) >= _MIN_CONTRAST


def _iter_candidate_pairs(footage: Footage) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pairs from all over `footage`, skipping identical and blank frames."""
    for index in islice(_iter_indices_coarse_to_fine(len(footage)), _MAX_DECODED_PAIRS):
        try:
            pair = footage[index]
        except SoluneError:
            continue
        frames = (pair.first, pair.second)
        if not np.array_equal(*frames) and all(_find_textured_pixels(frame_to_rgb8(frame)).any() for frame in frames):
            yield frames


def _iter_indices_coarse_to_fine(length: int) -> Iterator[int]:
    """Yield each index below `length` once: `SAMPLED_PAIR_COUNT` evenly spaced ones, then ever finer grids.

    >>> list(_iter_indices_coarse_to_fine(23))
    [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21]
    """
    visited: set[int] = set()
    for level in count():
        intervals = (SAMPLED_PAIR_COUNT - 1) * 2**level
        grid = {(length - 1) * point // intervals for point in range(intervals + 1)}
        yield from sorted(grid - visited)
        visited |= grid
        if len(visited) == length:
            return
