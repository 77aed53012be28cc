"""Flow as arrows on a grid."""

import cv2
import numpy as np

from solune.visualization.color import compute_color_radius

_ARROWS_PER_SIDE = 40
_MIN_SPACING = 12  # px
_CELLS_AT_RADIUS = 2
_SPACING_PER_THICKNESS = 20
_MAX_TIP_FRACTION = 0.4  # of the arrow's length
_SUBPIXEL_BITS = 4  # OpenCV takes fixed-point coordinates
_OUTLINE_COLOR, _ARROW_COLOR = (0, 0, 0), (255, 255, 0)


def draw_arrows(flow: np.ndarray, background: np.ndarray, radius: float | None = None) -> tuple[np.ndarray, float]:
    """Draw flow as arrows on a regular grid.

    Args:
        flow: H×W×2, in px. NaN vectors get no arrow.
        background: The uint8 H×W×3 image to draw on. It is not modified.
        radius: The magnitude, in px, whose arrow spans two grid cells. Default: `compute_color_radius(flow)`.

    Returns:
        The image, and the factor by which the arrows are magnified.

    >>> image, gain = draw_arrows(np.full((48, 64, 2), (3.0, 0.0)), np.zeros((48, 64, 3), np.uint8))
    >>> image.shape, gain
    ((48, 64, 3), 8.0)
    """
    height, width = flow.shape[:2]
    spacing = max(_MIN_SPACING, max(height, width) // _ARROWS_PER_SIDE)
    exact_gain = _CELLS_AT_RADIUS * spacing / (radius or compute_color_radius(flow))
    gain = float(f"{exact_gain:.1g}")  # one significant digit, for the caption

    tails = _build_grid_points(height, width, spacing)
    vectors = gain * flow[tails[:, 1], tails[:, 0]].astype(np.float64)
    is_finite = np.isfinite(vectors).all(axis=1)
    tails, vectors = tails[is_finite], vectors[is_finite]
    lengths = np.hypot(*vectors.T).clip(min=1e-6)
    drawn_lengths = lengths.clip(max=height + width)  # OpenCV's coordinates are 32-bit
    heads = tails + vectors * (drawn_lengths / lengths)[:, None]
    tip_fractions = np.minimum(_MAX_TIP_FRACTION, spacing / 3 / drawn_lengths)
    arrows = list(zip(_to_fixed_point(tails), _to_fixed_point(heads), tip_fractions, strict=True))

    image = background.copy()
    thickness = max(1, spacing // _SPACING_PER_THICKNESS)
    for color, line_width in ((_OUTLINE_COLOR, thickness + 1), (_ARROW_COLOR, thickness)):  # visible on any frame
        for tail, head, tip_fraction in arrows:
            cv2.arrowedLine(image, tail, head, color, line_width, cv2.LINE_AA, _SUBPIXEL_BITS, tip_fraction)
    return image, gain


def _build_grid_points(height: int, width: int, spacing: int) -> np.ndarray:
    """Return N×2 points (x, y), `spacing` px apart and centered in an image of `height`×`width`."""
    rows, columns = (np.arange((side - 1) % spacing // 2, side, spacing) for side in (height, width))
    return np.dstack(np.meshgrid(columns, rows)).reshape(-1, 2)


def _to_fixed_point(points: np.ndarray) -> list[list[int]]:
    return np.rint(points * 2**_SUBPIXEL_BITS).astype(int).tolist()
