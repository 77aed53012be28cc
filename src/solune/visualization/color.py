"""The Middlebury color wheel: hue encodes direction and saturation magnitude. Zero flow is white, and NaN black."""

import math
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import ArrayLike

from solune.errors import SoluneError
from solune.formats.flow import to_flow_array

# In px. Without this lower bound, the noise of a static scene would be drawn at full saturation.
MIN_RADIUS = 2.0

# Red, yellow, green, cyan, blue, magenta and red again, and the wheel's number of hues from each to the next.
_CORNERS = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
_HUES_BETWEEN_CORNERS = (15, 6, 4, 11, 13, 6)
_BRIGHTNESS_BEYOND_RADIUS = 0.75
_ROUNDING_MARGIN = 1e-3  # levels are rounded down, and a whole level must not come out one lower in float32
_RADIUS_PERCENTILE = 99.9
_BLOCK_SIZE = 2**14  # vectors per block, so that the intermediate arrays fit in the CPU cache


def _build_color_wheel() -> np.ndarray:
    """Return the wheel's 55 hues as RGB in [0, 1]."""
    hues = [
        255 * start + (end - start) * (255 * step // steps)
        for (start, end), steps in zip(pairwise(_CORNERS), _HUES_BETWEEN_CORNERS, strict=True)
        for step in range(steps)
    ]
    return np.array(hues, np.float32) / 255


_WHEEL = _build_color_wheel()
_STEPS_TO_NEXT = np.roll(_WHEEL, -1, axis=0) - _WHEEL


def colorize(flow: ArrayLike, radius: float | None = None) -> np.ndarray:
    """Convert flow to an RGB image with the Middlebury color wheel.

    Args:
        flow: H×W×2, in px.
        radius: The magnitude, in px, that gets full saturation; longer vectors are darkened. By default it is
            fitted to `flow`. Give all frames of a clip the same `radius`, or their colors flicker.

    Returns:
        uint8 H×W×3.

    Raises:
        SoluneError: `flow` has another shape, or `radius` is not positive and finite.

    >>> colorize([[(4, 0), (2, 0), (0, 0), (np.nan, np.nan)]], radius=4).tolist()
    [[[255, 0, 0], [255, 127, 127], [255, 255, 255], [0, 0, 0]]]
    """
    flow = to_flow_array(flow)
    if radius is None:
        radius = compute_color_radius(flow)
    if not 0 < radius < math.inf:
        raise SoluneError(f"radius: expected a positive length in pixels, got {radius}")
    is_nan = np.isnan(flow[..., 0])
    flow[is_nan] = 0
    vectors = flow.reshape(-1, 2)
    colors = np.empty((len(vectors), 3), np.uint8)
    for start in range(0, len(vectors), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        _colorize_block(vectors[block], radius, colors[block])
    image = colors.reshape(*is_nan.shape, 3)
    image[is_nan] = 0
    return image


def _colorize_block(vectors: np.ndarray, radius: float, colors: np.ndarray) -> None:
    """Fill the N×3 `colors` of N×2 finite `vectors`, with full saturation at `radius` px."""
    u, v = vectors.T
    # OpenCV's angles are within 0.01°, a tenth of a level, and take a fraction of NumPy's time.
    angle_in_turns = cv2.phase(u, v, angleInDegrees=True).ravel() / 360  # from 0 to 1, clockwise from the right
    position = (angle_in_turns * (len(_WHEEL) - 1)).clip(0, len(_WHEEL) - 1)
    hue_index = position.astype(np.intp)
    hue_fraction = position - np.floor(position)

    saturation = np.hypot(u, v) / np.float32(
        radius
    )  # rounded as in `compute_color_radius`, so that its maximum gives 1
    hue_weight = np.where(saturation <= 1, saturation, _BRIGHTNESS_BEYOND_RADIUS)
    white_weight = np.maximum(1 - saturation, 0)
    for channel in range(3):
        hue = _WHEEL[:, channel].take(hue_index) + hue_fraction * _STEPS_TO_NEXT[:, channel].take(hue_index)
        level = white_weight + hue_weight * hue
        colors[:, channel] = 255 * level + _ROUNDING_MARGIN


def compute_color_radius(flow: np.ndarray) -> float:
    """Return the largest magnitude in px, limited to twice the 99.9th percentile and to at least `MIN_RADIUS`.

    The upper limit keeps a few outliers from desaturating all other vectors.

    Args:
        flow: …×2, in px. NaN vectors are ignored.

    >>> compute_color_radius(np.array([(3.0, 4.0), (0.0, 1.0), (np.nan, np.nan)]))
    5.0
    """
    magnitudes = np.hypot(flow[..., 0], flow[..., 1])
    magnitudes = magnitudes[np.isfinite(magnitudes)]
    if not magnitudes.size:
        return MIN_RADIUS
    max_radius = 2 * np.percentile(magnitudes, _RADIUS_PERCENTILE)
    return float(max(MIN_RADIUS, min(magnitudes.max(), max_radius)))
