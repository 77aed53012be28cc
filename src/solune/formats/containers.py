"""Selection of the reader for a file. New formats are registered here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from solune.errors import SoluneError
from solune.formats import animations, arrays, dicom, exr, images, ome, tiff, video_reader
from solune.formats.clips import Clip
from solune.formats.decoding import check_supported, read_first_bytes, translate_read_errors
from solune.formats.dicom.ordering import find_file_series

SUFFIXES = frozenset().union(
    *(module.SUFFIXES for module in (animations, arrays, dicom, exr, images, tiff, video_reader))
)

# Byte strings in the header of an animated file. Searching for them is faster than opening each image with Pillow.
_ANIMATION_MARKERS = {".gif": b"GIF8", ".png": b"acTL", ".webp": b"ANIM", ".avif": b"avis", ".avifs": b"avis"}
_HEADER_BYTES = 16384


@dataclass
class StillImage(Clip):
    """A file with one image."""

    path: Path

    def __len__(self) -> int:
        return 1

    def read(self, indices: range) -> Iterator[np.ndarray]:
        return (images.read_image(self.path) for _ in indices)


def contains_frames(path: Path) -> bool:
    """Return whether a directory search should include a file.

    Args:
        path: The file. Arrays and DICOM files are inspected, because they often contain other data.

    >>> contains_frames(Path("shot.CINE")), contains_frames(Path("notes.txt"))
    (True, False)
    """
    suffix = path.suffix.lower()
    if suffix in arrays.SUFFIXES:
        return arrays.contains_frames(path)
    if suffix in dicom.SUFFIXES or _is_dicom_without_suffix(path):
        return dicom.contains_frames(path)
    return suffix in SUFFIXES


def open_clips(path: Path, time_axis: str | None = None, is_only_input: bool = True) -> Sequence[Clip]:
    """Open a file of any supported format.

    Args:
        path: The file.
        time_axis: The letter or index of a stack's time axis.
        is_only_input: Whether the file is the only input.

    Returns:
        The file's clips. A file with one image gives one clip of one frame.

    Raises:
        SoluneError: If the file is unsupported, damaged or ambiguous.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     np.save(Path(directory, "run.npy"), np.zeros((5, 32, 48)))
    ...     (clip,) = open_clips(Path(directory, "run.npy"))
    ...     len(clip), next(clip.read(range(3, 4))).shape
    (5, (32, 48))
    """
    check_supported(path)
    suffix = path.suffix.lower()
    if suffix == ome.COMPANION_SUFFIX:
        raise SoluneError("is an OME companion file without pixels; pass its TIFF files or their directory", path)
    if suffix in tiff.SUFFIXES:
        return tiff.find_stacks(path, time_axis)
    if suffix in arrays.SUFFIXES:
        return [arrays.open_stack(path, time_axis, is_only_input)]
    if _is_dicom(path):
        return dicom.find_clips(path, time_axis)
    if suffix in video_reader.SUFFIXES:
        return [video_reader.Video(path)]
    if suffix in _ANIMATION_MARKERS and (is_only_input or _may_be_animated(path)) and images.is_animated(path):
        return [animations.Animation(path) if suffix in animations.SUFFIXES else video_reader.Video(path)]
    return [StillImage(path)]


def find_metadata_sequences(paths: list[Path]) -> list[list[Path]]:
    """Group and order single-frame files by their metadata, which takes precedence over their names.

    Args:
        paths: The images of one directory.

    Returns:
        The time series of DICOM files and of OME sets, each in temporal order. Files whose metadata does not determine
        an order are omitted.

    Raises:
        SoluneError: If DICOM files of one series have the same time.
    """
    tiff_paths = [path for path in paths if path.suffix.lower() in tiff.SUFFIXES]
    ome_paths = [path for path in tiff_paths if path.stem.lower().endswith(ome.COMPANION_SUFFIX)] or tiff_paths
    return find_file_series(list(filter(_is_dicom, paths))) + ome.find_plane_series(ome_paths)


def check_image_sequence(paths: list[Path]) -> None:
    """Reject images whose metadata shows that they are not a time series.

    Args:
        paths: The images. Any two images are accepted as a pair.

    Raises:
        SoluneError: If more than two DICOM images differ in slice position.
    """
    if len(paths) > 2 and _is_dicom(paths[0]):
        dicom.check_one_slice(paths)


def _is_dicom(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return path.suffix.lower() in dicom.SUFFIXES
    with translate_read_errors(path, "an image"):
        return dicom.is_dicom(path)


def _is_dicom_without_suffix(path: Path) -> bool:
    """Return whether `path` is DICOM with a scanner's name, such as "IM0001" or a UID of digits and dots."""
    if path.suffix and not path.suffix[1:].isdigit():
        return False
    try:
        return path.is_file() and dicom.is_dicom(path)
    except OSError:
        return False


def _may_be_animated(path: Path) -> bool:
    try:
        return _ANIMATION_MARKERS[path.suffix.lower()] in read_first_bytes(path, _HEADER_BYTES)
    except OSError:
        return False  # `read_image` reports the error
