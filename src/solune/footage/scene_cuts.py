"""The scene-cut test of every command."""

import cv2
import numpy as np

from solune.footage.similarity import is_same_scene


def is_scene_cut(first: np.ndarray, second: np.ndarray, flow: np.ndarray | None = None) -> bool:
    """Return whether two frames have no texture in common. A blank or very small frame is not a cut.

    Args:
        first: An H×W or H×W×3 frame.
        second: The frame that follows it.
        flow: The H×W×2 flow from `first` to `second`. Without it, fast non-rigid motion can pass for a cut.

    >>> scene, other = np.random.default_rng(0).random((2, 64, 64))
    >>> is_scene_cut(scene, np.roll(scene, 3, axis=1)), is_scene_cut(scene, other)
    (False, True)
    """
    if is_same_scene(first, second) is not False:
        return False
    if flow is None:
        return True
    rows, columns = np.indices(flow.shape[:2], np.float32)
    u, v = np.nan_to_num(flow).astype(np.float32).transpose(2, 0, 1)
    pixels = np.nan_to_num(np.ma.filled(second, 0)).astype(np.float32)
    warped = cv2.remap(pixels, columns + u, rows + v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return is_same_scene(first, warped) is not True
