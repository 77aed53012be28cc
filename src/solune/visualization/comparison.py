"""Several flows of one frame side by side, on one color scale."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from solune.files import PathLike
from solune.formats.images import write_image
from solune.visualization.color import colorize
from solune.visualization.color_scale import compute_textured_radius
from solune.visualization.frames import frame_to_rgb8
from solune.visualization.legend import add_legend

_MIN_FONT_SIZE = 14  # px
_PANEL_MARGIN = 2  # px around a panel


def write_comparison(path: PathLike, frame: np.ndarray, flows: Mapping[str, np.ndarray]) -> None:
    """Write a frame and its flows as one image: in a column if the frame is wide, else in a row.

    Args:
        path: The output image.
        frame: The first frame, H×W or H×W×3.
        flows: H×W×2 flows by panel title.
    """
    frame_image = frame_to_rgb8(frame)
    radius = max(compute_textured_radius(flow, frame_image) for flow in flows.values())
    panels = {"frame": frame_image} | {name: colorize(flow, radius) for name, flow in flows.items()}
    height, width = frame.shape[:2]
    stack = np.vstack if width >= 2 * height else np.hstack
    montage = stack([_add_title(panel, name) for name, panel in panels.items()])
    write_image(path, add_legend(montage, radius))


def _add_title(panel: np.ndarray, title: str) -> np.ndarray:
    font_size = max(_MIN_FONT_SIZE, panel.shape[1] // 40)
    margins = ((font_size + 4 * _PANEL_MARGIN, 0), (_PANEL_MARGIN, _PANEL_MARGIN), (0, 0))
    image = Image.fromarray(np.pad(panel, margins, constant_values=255))
    ImageDraw.Draw(image).text((2 * _PANEL_MARGIN, _PANEL_MARGIN), title, "black", ImageFont.load_default(font_size))
    return np.asarray(image)
