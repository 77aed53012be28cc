"""Tracked points with their trails, and tracked regions, drawn on frames."""

from collections import deque
from itertools import pairwise

import cv2
import numpy as np

TRAIL_LENGTH = 16
SUBPIXEL_BITS = 4  # OpenCV draws at fixed-point coordinates
HUE_STEP = 0.618  # in turns of the hue circle; the golden ratio gives consecutive points distinct hues
REGION_COLOR = (255, 200, 0)
REGION_OPACITY = 0.35


class TrailRenderer:
    """Draws each visible point as a dot with its recent path.

    >>> image = TrailRenderer().draw(np.zeros((20, 30, 3), np.uint8), np.array([[10.0, 5.0]]), np.array([True]))
    >>> bool(image[5, 10].any()), bool(image[15, 20].any())
    (True, False)
    """

    def __init__(self) -> None:
        self._history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=TRAIL_LENGTH)

    def draw(self, image: np.ndarray, positions: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """Return a copy of the next frame with the points and their trails drawn on it.

        Args:
            image: uint8 H×W×3.
            positions: N×2 (x, y), in px.
            visible: bool N.
        """
        image = image.copy()
        fixed_points = np.rint(np.where(visible[:, None], positions, 0) * 2**SUBPIXEL_BITS).astype(int)
        self._history.append((fixed_points, visible))
        colors = _generate_colors(len(fixed_points))
        line_width = max(1, round(max(image.shape) / 800))
        for (starts, start_visible), (ends, end_visible) in pairwise(self._history):
            for index in np.flatnonzero(visible & start_visible & end_visible):
                cv2.line(image, starts[index], ends[index], colors[index], line_width, cv2.LINE_AA, SUBPIXEL_BITS)
        for index in np.flatnonzero(visible):
            for radius, color in ((3 * line_width, (0, 0, 0)), (2 * line_width, colors[index])):
                fixed_radius = radius * 2**SUBPIXEL_BITS
                cv2.circle(image, fixed_points[index], fixed_radius, color, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)
        return image


def draw_region(image: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return a copy of an image with a region tinted and outlined.

    Args:
        image: uint8 H×W×3.
        region: bool H×W.
    """
    image = image.copy()
    image[region] = (1 - REGION_OPACITY) * image[region] + REGION_OPACITY * np.array(REGION_COLOR)
    outlines, _ = cv2.findContours(region.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(image, outlines, -1, REGION_COLOR)


def _generate_colors(count: int) -> list[list[int]]:
    hues = (np.arange(count) * HUE_STEP % 1 * 255).astype(np.uint8)
    saturated = np.dstack([hues, np.full_like(hues, 200), np.full_like(hues, 255)])
    return cv2.cvtColor(saturated, cv2.COLOR_HSV2RGB_FULL)[0].tolist()
