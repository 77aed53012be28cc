"""NumPy's .npy files, as one image or as a stack of frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from solune.errors import SoluneError
from solune.formats.clips import Clip
from solune.formats.decoding import (
    UnsupportedError,
    make_unsupported_error,
    translate_iterator_errors,
    translate_read_errors,
)
from solune.formats.pixels import check_size, to_gray_or_rgb

SUFFIXES = frozenset({".npy"})

_FORMAT_NAME = "a NumPy array"
_CONVERSION_HINT = "save the frames as numbers of shape T×H×W or T×H×W×3"
_CHANNEL_COUNTS = (1, 3, 4)  # an array with 2 channels is flow
_MIN_DISCOVERED_SIDE = 16  # a directory search skips narrower arrays, such as camera matrices and point lists


@dataclass
class ArrayStack(Clip):
    """The frames along `axis` of an array. If `axis` is None, the array is one frame."""

    path: Path
    axis: int | None
    frame_count: int

    def __len__(self) -> int:
        return self.frame_count

    def read(self, indices: range) -> Iterator[np.ndarray]:
        return translate_iterator_errors(self._decode_frames(indices), self.path, _FORMAT_NAME, _CONVERSION_HINT)

    def _decode_frames(self, indices: range) -> Iterator[np.ndarray]:
        frames = _to_frame_layout(_open_memmap(self.path), self.axis)
        for index in indices:
            yield to_gray_or_rgb(np.array(frames[index]))


def open_stack(path: Path, time_axis: str | None = None, is_only_input: bool = True) -> ArrayStack:
    """Open H×W or H×W×C as one frame, and T×H×W, T×H×W×C or T×C×H×W as a stack.

    Args:
        path: A .npy file.
        time_axis: The index of the time axis, for an ambiguous shape.
        is_only_input: Whether the file is the only input, in which case 3×H×W is three frames.

    Returns:
        The stack, with no pixels loaded.

    Raises:
        SoluneError: If the array is not frames, or its shape is ambiguous.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     np.save(Path(directory, "radar.npy"), np.zeros((12, 40, 60), np.float32))
    ...     len(open_stack(Path(directory, "radar.npy")))
    12
    """
    with translate_read_errors(path, _FORMAT_NAME, _CONVERSION_HINT):
        array = _open_memmap(path)
    if not _is_frame_layout(array):
        if array.ndim in (3, 4) and array.shape[-1] == 2:
            raise SoluneError(f"the shape {array.shape} has 2 channels, so it is flow and not frames", path)
        raise make_unsupported_error(path, f"an array of {array.dtype} with the shape {array.shape}", _CONVERSION_HINT)
    axis = _find_time_axis(path, array.shape, time_axis, is_only_input)
    frames = _to_frame_layout(array, axis)
    if frames.ndim == 4 and frames.shape[3] not in _CHANNEL_COUNTS:
        raise make_unsupported_error(
            path, f"a stack of volumes or of many channels (shape {array.shape})", _CONVERSION_HINT
        )
    check_size(frames.shape[1], frames.shape[2], path)
    return ArrayStack(path, axis, len(frames))


def read_array(path: Path) -> np.ndarray:
    """Read an array that contains one image.

    Args:
        path: A .npy file.

    Returns:
        H×W or H×W×3 pixels.
    """
    stack = open_stack(path)
    if len(stack) > 1:
        raise SoluneError(f"is a stack of {len(stack)} images, where one image was expected", path)
    return next(stack.read(range(1)))


def contains_frames(path: Path) -> bool:
    """Return whether a directory search should treat an array as frames.

    Args:
        path: A .npy file. A damaged one counts as frames, so that opening it reports the error.
    """
    try:
        with translate_read_errors(path, _FORMAT_NAME):
            array = _open_memmap(path)
    except SoluneError as error:
        return not isinstance(error, UnsupportedError)
    long_axis_count = sum(side >= _MIN_DISCOVERED_SIDE for side in array.shape)
    return _is_frame_layout(array) and long_axis_count >= 2


def _open_memmap(path: Path) -> np.ndarray:
    """Memory-map `path`, so that only requested frames are read and a false header allocates nothing."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        if "Python objects" in str(error):  # unpickling them could run code
            raise make_unsupported_error(path, "an array of Python objects", _CONVERSION_HINT) from error
        raise


def _is_frame_layout(array: np.ndarray) -> bool:
    is_flow = array.ndim > 2 and array.shape[-1] == 2
    return array.dtype.kind in "buif" and array.ndim in (2, 3, 4) and array.size > 0 and not is_flow


def _find_time_axis(path: Path, shape: tuple[int, ...], time_axis: str | None, is_only_input: bool) -> int | None:
    is_image = len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNEL_COUNTS)
    if len(shape) == 2 or (is_image and not (time_axis or "").isdigit()):  # a letter refers to the file names
        return None
    if time_axis is not None:
        axis_indices = [str(axis) for axis in range(len(shape))]
        if time_axis not in axis_indices:
            raise SoluneError(
                f"`time_axis={time_axis}` names no axis of an array; pass {' or '.join(axis_indices)}", path
            )
        return int(time_axis)
    if len(shape) == 4:
        return 3 if shape[3] not in _CHANNEL_COUNTS and shape[2] in _CHANNEL_COUNTS else 0
    first, middle, last = shape
    # MATLAB stores time last. With axis 0 as time, the rows of such a stack would be read as frames.
    if last < min(first, middle) and (first == middle or 2 * last < middle):
        raise SoluneError(f"time may be first or last in the shape {shape}; pass `time_axis=0` or `time_axis=2`", path)
    if first == 3 and not is_only_input:
        raise SoluneError(
            f"the shape {shape} may be three frames or three colors; pass `time_axis=0`, or save it as H×W×3", path
        )
    return 0


def _to_frame_layout(array: np.ndarray, axis: int | None) -> np.ndarray:
    """Return a T×H×W or T×H×W×C view of `array`, with `axis` as T."""
    frames = array[None] if axis is None else np.moveaxis(array, axis, 0)
    if frames.ndim == 4 and frames.shape[3] not in _CHANNEL_COUNTS and frames.shape[1] in _CHANNEL_COUNTS:
        return np.moveaxis(frames, 1, 3)
    return frames
