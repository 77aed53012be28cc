"""Conversion of frames of any bit depth for display."""

import numpy as np

from solune.footage import compute_intensity_range, normalize_intensity


def frame_to_rgb8(frame: np.ndarray) -> np.ndarray:
    """Return a frame as uint8 H×W×3, scaled to the intensity range that the network uses.

    Args:
        frame: H×W or H×W×3, of any dtype. Missing pixels become black.

    >>> frame_to_rgb8(np.array([[1000, 3000]], np.uint16)).tolist()
    [[[0, 0, 0], [255, 255, 255]]]
    """
    normalized = normalize_intensity(frame, compute_intensity_range(frame, frame))
    return np.rint(255 * np.nan_to_num(normalized)).astype(np.uint8)
