"""The image of one flow field that `solune show` writes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from solune.errors import SoluneError
from solune.formats.flow import to_flow_array
from solune.visualization.arrows import draw_arrows
from solune.visualization.color import colorize, compute_color_radius
from solune.visualization.frames import frame_to_rgb8
from solune.visualization.legend import add_legend


class FlowImage(NamedTuple):
    """An image of flow, and the scales needed to interpret it."""

    image: np.ndarray  # uint8 RGB
    radius: float | None  # px: the magnitude at full saturation; None for arrows over a frame
    arrow_gain: float | None  # the magnification of the arrows; None without arrows


def draw_flow(
    flow: ArrayLike,
    frame: np.ndarray | None = None,
    radius: float | None = None,
    arrows: bool = False,
    legend: bool = True,
) -> FlowImage:
    """Draw flow in color, or as arrows over its first frame.

    Args:
        flow: H×W×2, in px.
        frame: The first frame. If given, only arrows are drawn over it.
        radius: The magnitude, in px, that gets full saturation. Default: `compute_color_radius(flow)`.
        arrows: Whether to draw arrows over the colors.
        legend: Whether to append the color wheel.

    Raises:
        SoluneError: `frame` and `flow` differ in size.

    >>> flow_image = draw_flow(np.full((48, 64, 2), (3, 4)), legend=False)
    >>> flow_image.image.shape, flow_image.radius
    ((48, 64, 3), 5.0)
    """
    flow = to_flow_array(flow)
    radius = radius or compute_color_radius(flow)
    if frame is not None:
        if frame.shape[:2] != flow.shape[:2]:
            raise SoluneError(f"frame: has shape {frame.shape[:2]}, but the flow has {flow.shape[:2]}")
        image, arrow_gain = draw_arrows(flow, frame_to_rgb8(frame), radius)
        return FlowImage(image, None, arrow_gain)
    image, gain = colorize(flow, radius), None
    if arrows:
        image, gain = draw_arrows(flow, image, radius)
    return FlowImage(add_legend(image, radius) if legend else image, radius, gain)
