"""The color wheel legend of a flow image."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from solune.visualization.color import colorize

_MIN_WHEEL_RADIUS = 48  # px
_WHITE, _GRAY = 255, 128


def add_legend(image: np.ndarray, radius: float) -> np.ndarray:
    """Return an image with the color wheel appended on the right.

    Args:
        image: uint8 H×W×3.
        radius: The magnitude, in px, at the wheel's rim.

    >>> add_legend(np.zeros((200, 300, 3), np.uint8), radius=8).shape
    (200, 421, 3)
    """
    height, width = image.shape[:2]
    wheel_radius = max(_MIN_WHEEL_RADIUS, height // 8)
    wheel = _draw_color_wheel(wheel_radius)
    margin = wheel_radius // 4
    panel_width = len(wheel) + 2 * margin

    canvas = Image.new("RGB", (width + panel_width, max(height, panel_width + 2 * margin)), "white")
    canvas.paste(Image.fromarray(image))
    canvas.paste(Image.fromarray(wheel), (width + margin, margin))
    draw = ImageDraw.Draw(canvas)
    draw.line([(width, 0), (width, canvas.height)], fill="gray")  # separates white zero flow from the panel
    label_position = (width + panel_width / 2, panel_width)
    draw.text(label_position, f"rim: {radius:.4g} px", "black", ImageFont.load_default(margin + 1), anchor="mt")
    return np.asarray(canvas)


def _draw_color_wheel(radius: int) -> np.ndarray:
    """Return a disc of `radius` px in which each pixel has the color of its offset from the center."""
    v, u = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    wheel = colorize(np.dstack([u, v]), radius)
    wheel[np.hypot(u, v) > radius] = _WHITE
    wheel[radius, :] = wheel[:, radius] = _GRAY
    return wheel
