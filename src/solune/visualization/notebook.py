"""The PNG representation of flow in notebooks."""

import io
import math

import numpy as np
from PIL import Image

from solune.visualization.flow_image import draw_flow

_MAX_SIDE = 1024  # px; a notebook stores each image, and displays none wider than this


def encode_flow_png(flow: np.ndarray) -> bytes:
    """Return the color image of a flow, with its legend, as PNG bytes.

    Args:
        flow: H×W×2, in px. It is subsampled to at most `_MAX_SIDE` vectors a side.

    >>> encode_flow_png(np.zeros((48, 64, 2), np.float32))[1:4]
    b'PNG'
    """
    stride = math.ceil(max(flow.shape[:2]) / _MAX_SIDE)
    flow_image = draw_flow(flow[::stride, ::stride])
    buffer = io.BytesIO()
    Image.fromarray(flow_image.image).save(buffer, "PNG")
    return buffer.getvalue()
