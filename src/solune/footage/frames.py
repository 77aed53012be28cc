"""Loading and validating single frames."""

import os
from typing import Any

import numpy as np
from PIL import Image

from solune.errors import SoluneError
from solune.footage.missing import apply_mask
from solune.formats.images import convert_pillow_image, read_image
from solune.formats.pixels import check_size, to_gray_or_rgb


def load_frame(source: Any, name: str = "frame") -> np.ndarray:
    """Return validated, contiguous H×W or H×W×3 pixels.

    An array that already has this form is returned without a copy. A masked array stays masked.

    Args:
        source: A path, a Pillow image or an array (H×W, H×W×C or C×H×W).
        name: The prefix of error messages, unless `source` is a path.

    Raises:
        SoluneError: If `source` cannot be read, or has an invalid shape or dtype.

    >>> load_frame(np.zeros((3, 48, 64), np.uint8)).shape
    (48, 64, 3)
    """
    if isinstance(source, str | os.PathLike):
        name, frame = os.fspath(source), read_image(source)
    elif isinstance(source, Image.Image):
        frame = _convert_pillow_image(source, name)
    else:
        frame = _convert_array(source, name)
    if frame.dtype.kind not in "uif":
        raise SoluneError(f"{name}: pixels must be real numbers, not {frame.dtype}")
    return frame


def check_pair(first: np.ndarray, second: np.ndarray, names: tuple[object, object] = ("frame1", "frame2")) -> None:
    """Raise `SoluneError` if two frames differ in size, or their dtypes have no common intensity scale.

    Args:
        first: The first frame.
        second: The second frame.
        names: The frames' names in the error message.
    """
    if first.shape[:2] != second.shape[:2]:
        raise SoluneError(
            f"frames differ in size: {names[0]} is {_format_size(first)} but {names[1]} is {_format_size(second)}"
        )
    if _get_scale_class(first) != _get_scale_class(second):
        raise SoluneError(
            f"frames share no intensity scale: {names[0]} is {first.dtype} but {names[1]} is {second.dtype}; "
            "give both the same type"
        )


def move_channels_last(array: np.ndarray) -> np.ndarray:
    """Return a C×H×W array as H×W×C, and any other array unchanged.

    Args:
        array: An image. It counts as C×H×W if it has 1, 3 or 4 planes of more than 4 columns.
    """
    channels_first = array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3, 4)
    return array.transpose(1, 2, 0) if channels_first else array


def _convert_pillow_image(image: Image.Image, name: str) -> np.ndarray:
    try:
        return convert_pillow_image(image, name)
    except OSError as error:  # Pillow decodes lazily
        raise SoluneError(f"{getattr(image, 'filename', '') or name}: is truncated or corrupt ({error})") from error


def _convert_array(source: Any, name: str) -> np.ndarray:
    try:
        array = source if np.ma.is_masked(source) else np.asarray(source)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SoluneError(f"{name}: cannot be read as an array ({str(error).splitlines()[0]})") from error
    array = move_channels_last(array)
    if array.ndim not in (2, 3) or (array.ndim == 3 and not 1 <= array.shape[2] <= 4):
        actual = f"shape {array.shape}" if array.ndim else type(source).__name__
        raise SoluneError(f"{name}: expected a path, an image or an H×W or H×W×C array with C up to 4, not {actual}")
    check_size(array.shape[0], array.shape[1], name)
    if not np.ma.is_masked(array):
        return to_gray_or_rgb(array)
    masked = np.asarray(np.atleast_3d(np.ma.getmaskarray(array)).any(axis=2))
    return apply_mask(to_gray_or_rgb(np.ma.getdata(array)), masked)


def _format_size(frame: np.ndarray) -> str:
    return f"{frame.shape[0]}×{frame.shape[1]}"


def _get_scale_class(frame: np.ndarray) -> tuple[bool, bool]:
    """Return a key that is equal for frames that are both uint8, both wider integers, or both floats."""
    return frame.dtype == np.uint8, frame.dtype.kind == "f"
