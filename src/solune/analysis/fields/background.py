"""A static background, such as a reflection or a river bed, and the test whether it hides a motion."""

from collections.abc import Iterable
from typing import Literal

import cv2
import numpy as np

from solune.analysis.fields.blocks import average_blocks
from solune.analysis.fields.displacement import FlowFunction
from solune.analysis.fields.evidence import MAX_UNCERTAINTY, compare_frames

BackgroundMethod = Literal["none", "mean", "min"]
MIN_BACKGROUND_FRAMES = {"mean": 3, "min": 2}  # less their mean, two frames are each other's negative

# A foreground motion covers a square of this side, which is wider than the halo of a moving object.
_MIN_PATCH_SIZE = 7  # blocks
_MIN_STATIC_CORRELATION = 0.25  # between the frames as they are
_MIN_FOREGROUND_CORRELATION = 0.6  # between the frames without the background, under their flow
_MIN_FOREGROUND_DISPLACEMENT = 1.0  # px


def compute_background(images: Iterable[np.ndarray], method: BackgroundMethod) -> np.ndarray:
    """Return the mean or the minimum of each pixel over time, holding one image at a time.

    Args:
        images: float32 H×W, with NaN where they have no data. At least one.
        method: "mean" or "min".

    >>> compute_background(np.array([[[1, 5]], [[3, np.nan]]], np.float32), "mean")
    array([[2., 5.]], dtype=float32)
    """
    iterator = iter(images)
    background = next(iterator).copy()
    counts = np.zeros(background.shape, np.float32) + ~np.isnan(background)
    for image in iterator:
        if method == "min":
            np.fmin(background, image, out=background)
        else:
            has_data = ~np.isnan(image)
            counts += has_data
            np.copyto(background, image, where=np.isnan(background))
            np.add(background, (image - background) / counts.clip(1), out=background, where=has_data)
    return background


def has_static_pattern(first: np.ndarray, last: np.ndarray) -> bool:
    """Return whether two distant frames have a patch of texture in common at the same position.

    Args:
        first: float32 H×W, with NaN where it has no data.
        last: The same.
    """
    zero_flow = np.zeros((*first.shape, 2), np.float32)
    return _contains_patch(compare_frames(first, last, zero_flow).correlation > _MIN_STATIC_CORRELATION)


def has_foreground_motion(
    frames: tuple[np.ndarray, np.ndarray], background: np.ndarray, estimate_flow: FlowFunction
) -> bool:
    """Return whether subtracting the background reveals a clear motion where the frames as they are show little.

    Args:
        frames: Two float32 H×W images, with NaN where they have no data.
        background: Their mean background.
        estimate_flow: Returns the H×W×2 flow between two such images, and its H×W uncertainty.
    """
    first, second = (frame - background for frame in frames)
    flow, uncertainty = estimate_flow(first, second)
    speed = np.linalg.norm(average_blocks(flow), axis=-1)
    is_candidate = (speed > _MIN_FOREGROUND_DISPLACEMENT) & (average_blocks(uncertainty) < MAX_UNCERTAINTY)
    is_candidate &= compare_frames(first, second, flow).correlation > _MIN_FOREGROUND_CORRELATION
    if not _contains_patch(is_candidate):
        return False
    unsubtracted_speed = np.linalg.norm(average_blocks(estimate_flow(*frames)[0]), axis=-1)
    return _contains_patch(is_candidate & (unsubtracted_speed < speed / 2))


def _contains_patch(mask: np.ndarray) -> bool:
    """Return whether R×C `mask` is true on most of some square of `_MIN_PATCH_SIZE`."""
    patch = (_MIN_PATCH_SIZE, _MIN_PATCH_SIZE)
    return bool(cv2.blur(mask.astype(np.float32), patch, borderType=cv2.BORDER_CONSTANT).max() > 0.9)
