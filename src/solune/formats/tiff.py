"""TIFF images and stacks: finding the time axis, and reading any frame in constant time."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solune.errors import SoluneError
from solune.formats import tiff_pages
from solune.formats.clips import Clip, to_frame_rate
from solune.formats.decoding import (
    STACK_CONVERSION_HINT,
    read_first_bytes,
    translate_iterator_errors,
    translate_read_errors,
)
from solune.formats.pixels import apply_nodata_mask, apply_orientation
from solune.formats.tiff_series import Plane, Series, find_series

SUFFIXES = frozenset({".btf", ".lsm", ".stk", ".tf8", ".tif", ".tiff"})

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # classic and BigTIFF, in both byte orders
_AXIS_NAMES = {"C": "channel", "Z": "depth", "S": "color"}
_UNLABELED_AXES = "IQ"  # tifffile's letters for pages with no axis label
_IMAGE_AXES = "YXS"  # rows, columns and the samples of a pixel


class _FrameLocation(NamedTuple):
    """The page that contains a frame, and the frame's index within that page."""

    plane: Plane
    axes: str  # of the page, as its series names them
    shape: tuple[int, ...]
    position: tuple[int | None, ...]  # on each of those axes; None where the frame spans the axis


@dataclass
class Stack(Clip):
    """The time series of one channel at one depth of a TIFF."""

    path: Path
    frames: list[_FrameLocation]
    label: str = ""
    frame_rate: Fraction | None = None
    double_exposure: bool = False
    is_depth: bool = False

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, indices: range) -> Iterator[np.ndarray]:
        return translate_iterator_errors(self._decode_frames(indices), self.path, "a TIFF", STACK_CONVERSION_HINT)

    def _decode_frames(self, indices: range) -> Iterator[np.ndarray]:
        with _open_tiff(self.path) as file:
            for index in indices:
                yield _read_frame(file, self.frames[index], self.path)


def is_tiff(path: Path) -> bool:
    """Return whether a file has a TIFF or BigTIFF signature.

    Args:
        path: The file.
    """
    return read_first_bytes(path, 4) in _SIGNATURES


def read_tiff(path: Path) -> np.ndarray:
    """Read a TIFF that contains one image.

    Args:
        path: The file.

    Returns:
        H×W or H×W×3 pixels in the file's data type.
    """
    with _open_tiff(path) as file:
        all_series = _find_complete_series(file, path)
        series = all_series[0]
        count = sum(len(part.planes) for part in all_series)
        if count > 1:
            raise SoluneError(f"is a stack of {count} images, where one image was expected", path)
        return _read_frame(file, _locate_frame(series, dict.fromkeys(_get_stack_axes(series), 0)), path)


def find_stacks(path: Path, time_axis: str | None = None) -> list[Stack]:
    """Split a TIFF along every axis except time.

    Args:
        path: The file.
        time_axis: The letter or index of the time axis, for a file that does not label one.

    Returns:
        One stack per series, channel and depth. A file with one image gives one stack of one frame.

    Raises:
        SoluneError: If the file is damaged or unsupported, or its time axis is ambiguous.

    >>> import tempfile, tifffile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "cells.tif")
    ...     tifffile.imwrite(path, np.zeros((5, 2, 8, 8), np.uint16), imagej=True, metadata={"axes": "TCYX"})
    ...     [(stack.label, len(stack)) for stack in find_stacks(path)]
    [('_c0', 5), ('_c1', 5)]
    """
    with translate_read_errors(path, "a TIFF", STACK_CONVERSION_HINT), _open_tiff(path) as file:
        frame_rate = to_frame_rate((file.imagej_metadata or {}).get("fps"))
        groups = _group_appended_series(_find_complete_series(file, path))
    stacks = []
    for number, group in enumerate(groups):
        prefix = f"_series{number}" if len(groups) > 1 else ""
        frames: dict[str, list[_FrameLocation]] = {}
        for series in group:
            time_index = _find_time_axis(path, series, time_axis, appended=len(group) > 1)
            for label, new_frames in _split_series(series, time_index):
                frames.setdefault(prefix + label, []).extend(new_frames)
        is_depth = time_index is not None and series.axes[time_index] == "Z"
        stacks += [
            Stack(path, frames[label], label, frame_rate, group[0].double_exposure, is_depth) for label in frames
        ]
    return stacks


def _open_tiff(path: Path) -> Any:
    """Open `path` as a `tifffile.TiffFile`, parsing only the first page."""
    import tifffile

    file: Any = tifffile.TiffFile(path, is_scanimage=False)  # True would infer the page count from the file size
    if file.is_bigtiff and file.pages and file.pages.first.is_scanimage:
        file.is_scanimage = True
    return file


def _find_complete_series(file: Any, path: Path) -> list[Series]:
    """Return the series of `file`, or raise if it is truncated. tifffile alone would return the remaining pages."""
    file.filehandle.seek(file.pages.next_page_offset)
    (next_page,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    if next_page != 0 or not file.pages:
        raise tiff_pages.make_truncation_error(path)
    all_series = find_series(file, path)
    if not all_series:
        raise SoluneError("contains only thumbnails", path)
    return all_series


def _group_appended_series(all_series: list[Series]) -> list[list[Series]]:
    """Group consecutive entries of `all_series` that are pages or blocks appended to one stack."""
    groups: list[list[Series]] = []
    for series in all_series:
        if groups and _is_continuation(groups[-1][-1], series):
            groups[-1].append(series)
        else:
            groups.append([series])
    return groups


def _is_continuation(previous: Series, current: Series) -> bool:
    return previous.scene == current.scene and _get_time_point_axes(previous) == _get_time_point_axes(current)


def _get_time_point_axes(series: Series) -> list[tuple[str, int]]:
    """Return the letters and lengths of the axes of `series`, without the axis along which blocks are appended."""
    axes = [(letter, length) for letter, length in zip(series.axes, series.shape, strict=True) if length > 1]
    return axes[1:] if axes and axes[0][0] in "T" + _UNLABELED_AXES else axes


def _find_time_axis(path: Path, series: Series, time_axis: str | None, appended: bool) -> int | None:
    """Return the index of the time axis, or None if `series` is one time point."""
    axes = series.axes
    candidates = [axis for axis, letter in enumerate(axes) if letter not in "YX" and series.shape[axis] > 1]
    page_axes = [axis for axis in candidates if axes[axis] != "S"]
    labeled_axes = [axis for axis in page_axes if axes[axis] == "T"] or [
        axis for axis in page_axes if axes[axis] in _UNLABELED_AXES
    ]
    matches = labeled_axes
    if time_axis is not None:
        matches = [axis for axis in candidates if time_axis.upper() in (axes[axis], str(axis))]
    if len(matches) == 1:
        return matches[0]
    if not page_axes or (appended and not labeled_axes and time_axis in (None, "T", "t")):  # one volume per time point
        return None
    names = ", ".join(f"{_AXIS_NAMES.get(axes[axis], 'an axis')} of {series.shape[axis]}" for axis in page_axes)
    options = " or ".join(f"`time_axis={axes[axis] if axes.count(axes[axis]) == 1 else axis}`" for axis in page_axes)
    problem = "no axis is labeled as time" if time_axis is None else f"`time_axis={time_axis}` does not name one axis"
    raise SoluneError(f"{problem} (axes {axes}: {names}); if one is time, pass {options}", path)


def _get_stack_axes(series: Series) -> list[int]:
    """Return the indices of the axes of `series` that are not rows, columns or samples."""
    return [axis for axis, letter in enumerate(series.axes) if letter not in _IMAGE_AXES]


def _split_series(series: Series, time_index: int | None) -> Iterator[tuple[str, list[_FrameLocation]]]:
    """Yield a label and the frames along `time_index` for each combination of the other axes of `series`."""
    other_axes = [axis for axis in _get_stack_axes(series) if axis != time_index]
    for indices in product(*(range(series.shape[axis]) for axis in other_axes)):
        fixed = dict(zip(other_axes, indices, strict=True))
        label = ""
        for axis, index in fixed.items():
            if series.shape[axis] > 1:
                digits = len(str(series.shape[axis] - 1))
                label += f"_{series.axes[axis].lower()}{index:0{digits}}"
        time_points = [{}] if time_index is None else [{time_index: index} for index in range(series.shape[time_index])]
        yield label, [_locate_frame(series, fixed | time_point) for time_point in time_points]


def _locate_frame(series: Series, indices: dict[int, int]) -> _FrameLocation:
    """Locate the frame of `series` at `indices`, which maps axes to indices."""
    page_size = math.prod(series.page_shape)
    first_in_page = series.axes.index("Y")
    while first_in_page and math.prod(series.shape[first_in_page:]) < page_size:
        first_in_page -= 1
    number = 0
    for axis in range(first_in_page):
        number = number * series.shape[axis] + indices.get(axis, 0)
    position = tuple(indices.get(axis) for axis in range(first_in_page, len(series.shape)))
    return _FrameLocation(series.planes[number], series.axes[first_in_page:], series.shape[first_in_page:], position)


def _read_frame(file: Any, frame: _FrameLocation, path: Path) -> np.ndarray:
    page = _load_page(file, frame.plane)
    samples = tiff_pages.decode_page(page, path).reshape(frame.shape)
    samples = samples[tuple(slice(None) if index is None else index for index in frame.position)]
    spanned = "".join(letter for letter, index in zip(frame.axes, frame.position, strict=True) if index is None)
    if "S" in spanned:
        samples = np.moveaxis(samples, spanned.index("S"), -1)
    pixels = _apply_mask_page(tiff_pages.to_display_values(samples, page), page, path)
    return apply_orientation(pixels, page.tags.valueof("Orientation", 1))


def _load_page(file: Any, plane: Plane) -> Any:
    """Parse the page header of `plane`, and set the page's data offsets to those of `plane`."""
    import tifffile

    file.filehandle.seek(plane.header_offset)
    page = tifffile.TiffPage(file, plane.page_index)
    shift = plane.data_offset - page.dataoffsets[0]
    page.dataoffsets = tuple(offset + shift for offset in page.dataoffsets)
    return page


def _apply_mask_page(pixels: np.ndarray, page: Any, path: Path) -> np.ndarray:
    """Apply the mask that GDAL stores as the second page of an image, with 0 where there is no data."""
    if page.index != 0 or not page.parent.pages.is_multipage:
        return pixels
    mask = page.parent.pages.get(1)
    if not mask.is_mask or mask.shape != pixels.shape[:2]:
        return pixels
    return apply_nodata_mask(tiff_pages.decode_page(mask, path) == 0, pixels)
