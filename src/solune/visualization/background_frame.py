"""The frame that vectors are drawn over, from an image, a video or a stack."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from solune.errors import SoluneError
from solune.files import PathLike
from solune.formats.clips import Clip
from solune.formats.containers import open_clips

_CANDIDATE_TIME_AXES = ("Z", "0", "2")  # as ImageJ marks a plain stack; an array's first axis, or its last


def read_background_frame(
    path: PathLike, size: tuple[int, int], index: int | None, default_index: int = 0
) -> tuple[np.ndarray, int | None]:
    """Read the frame that vectors are drawn over.

    Args:
        path: An image, a video or a stack.
        size: The expected (H, W) of the frame.
        index: The requested frame index, or None.
        default_index: The index to use if `index` is None and `path` has several frames.

    Returns:
        The frame, and its index, which is None if `path` is a single image.

    Raises:
        SoluneError: The index is out of range, or the frame's size is not `size`.

    >>> from solune.sample import FRAMES
    >>> pixels, index = read_background_frame(FRAMES[0], (360, 640), None, default_index=12)
    >>> pixels.shape, index
    ((360, 640, 3), None)
    """
    clip = _open_clip_with_size(Path(path).expanduser(), size)
    is_image = len(clip) == 1
    if index is None:
        index = 0 if is_image else default_index
    if not 0 <= index < len(clip):
        raise SoluneError(f"{path}: frame index {index} is out of range 0 to {len(clip) - 1} (--frame-number)")
    (pixels,) = clip.read(range(index, index + 1))
    if is_image and pixels.shape[:2] == (2 * size[0], size[1]):  # a double exposure, stacked vertically
        pixels = pixels[: size[0]]
    if pixels.shape[:2] != size:
        raise SoluneError(f"{path}: is {pixels.shape[0]}×{pixels.shape[1]} pixels, but the flow is {size[0]}×{size[1]}")
    return pixels, None if is_image else index


def _open_clip_with_size(path: Path, size: tuple[int, int]) -> Clip:
    """Open the first clip of `path`. If its time axis is ambiguous, take the one that gives frames of `size`."""
    try:
        return open_clips(path)[0]
    except SoluneError:
        for axis in _CANDIDATE_TIME_AXES:
            with suppress(SoluneError):
                clip = open_clips(path, axis)[0]
                if next(clip.read(range(1))).shape[:2] == size:
                    return clip
        raise
