"""OpenCV's classical methods, as baselines that need no weights."""

import cv2
import numpy as np

from solune.errors import SoluneError
from solune.footage import compute_intensity_range, normalize_intensity


def estimate_dis_flow(frame1: np.ndarray, frame2: np.ndarray) -> np.ndarray:
    """Return H×W×2 flow in pixels by dense inverse search (Kroeger et al., 2016), with OpenCV's medium preset.

    Args:
        frame1: The first frame, H×W or H×W×3.
        frame2: The second frame.

    >>> frame = np.zeros((32, 48), np.uint8)
    >>> estimate_dis_flow(frame, frame).shape
    (32, 48, 2)
    """
    first, second = _convert_pair_to_gray(frame1, frame2)
    try:
        return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(first, second, None)  # type: ignore[call-overload]
    except cv2.error as error:
        raise SoluneError(f"dis: cannot run on frames of {first.shape[0]}×{first.shape[1]} ({error.err})") from error


def estimate_farneback_flow(frame1: np.ndarray, frame2: np.ndarray) -> np.ndarray:
    """Return H×W×2 flow in pixels by polynomial expansion (Farnebäck, 2003), with OpenCV's default settings.

    Args:
        frame1: The first frame, H×W or H×W×3.
        frame2: The second frame.

    >>> frame = np.zeros((32, 48), np.uint8)
    >>> estimate_farneback_flow(frame, frame).shape
    (32, 48, 2)
    """
    first, second = _convert_pair_to_gray(frame1, frame2)
    return cv2.FarnebackOpticalFlow.create().calc(first, second, None)  # type: ignore[call-overload]


def _convert_pair_to_gray(frame1: np.ndarray, frame2: np.ndarray) -> list[np.ndarray]:
    """Return both frames as 8-bit grayscale, on the intensity scale that a network would get."""
    limits = compute_intensity_range(frame1, frame2)
    images = [cv2.convertScaleAbs(normalize_intensity(frame, limits), alpha=255) for frame in (frame1, frame2)]
    return [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]


CLASSICAL_METHODS = {"dis": estimate_dis_flow, "farneback": estimate_farneback_flow}
