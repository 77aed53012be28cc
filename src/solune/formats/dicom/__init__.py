"""DICOM images and time series, such as ultrasound loops, angiography and cine MRI."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.formats.clips import Clip, to_frame_rate
from solune.formats.decoding import read_first_bytes, translate_iterator_errors, translate_read_errors
from solune.formats.dicom import ordering
from solune.formats.dicom.header import (
    CONVERSION_HINT,
    FORMAT_NAME,
    check_header,
    get_frame_attributes,
    get_frame_count,
    is_document,
    read_file_attributes,
    read_header,
)
from solune.formats.dicom.pixels import decode_frames

SUFFIXES = frozenset({".dcm", ".dicom", ".ima"})

_PREAMBLE_BYTES = 128  # before the signature


@dataclass
class DicomClip(Clip):
    """The time series of one slice and one component of a DICOM file."""

    path: Path
    frame_indices: list[int]  # in the file, in temporal order
    label: str = ""
    frame_rate: Fraction | None = None
    is_depth: bool = False

    def __len__(self) -> int:
        return len(self.frame_indices)

    def read(self, indices: range) -> Iterator[np.ndarray]:
        frames = decode_frames(self.path, [self.frame_indices[index] for index in indices])
        return translate_iterator_errors(frames, self.path, FORMAT_NAME, CONVERSION_HINT)


def is_dicom(path: Path) -> bool:
    """Return whether a file has a DICOM suffix or signature.

    Args:
        path: The file.
    """
    return path.suffix.lower() in SUFFIXES or read_first_bytes(path, _PREAMBLE_BYTES + 4)[_PREAMBLE_BYTES:] == b"DICM"


def contains_frames(path: Path) -> bool:
    """Return whether a DICOM file is an image, and not a report or a DICOMDIR.

    Args:
        path: The file. A damaged one counts as an image, so that opening it reports the error.
    """
    try:
        with translate_read_errors(path, FORMAT_NAME):
            return not is_document(read_header(path))
    except SoluneError:
        return True


def find_clips(path: Path, time_axis: str | None = None) -> list[DicomClip]:
    """Split a DICOM file into one time series per slice and component, such as magnitude and phase.

    Args:
        path: The file.
        time_axis: For a file with one time point, "Z" to use its slices as time, or "C" to use its components.

    Raises:
        SoluneError: If the file is damaged or unsupported, or its frames have no unambiguous temporal order.
    """
    with translate_read_errors(path, FORMAT_NAME, CONVERSION_HINT):
        header = read_header(path)
        check_header(header, path)
        count, frame_rate = get_frame_count(header), _get_frame_rate(header)
        if count == 1:
            return [DicomClip(path, [0], frame_rate=frame_rate)]
        frames = get_frame_attributes(header, range(count), ordering.KEYWORDS)
        series = ordering.find_frame_series(frames, header, path)
    axis = (time_axis or "T").upper()
    if len(series) == count:
        series = _use_as_time(axis, series, path)
    elif axis != "T":
        raise SoluneError(f"`time_axis={time_axis}` names no axis of this file, whose frames are time", path)
    last_slice, last_component = (max(indices) for indices in zip(*series, strict=True))
    return [
        DicomClip(
            path,
            frame_indices,
            _format_label("z", slice_index, last_slice) + _format_label("c", component_index, last_component),
            frame_rate,
            is_depth=axis == "Z",
        )
        for (slice_index, component_index), frame_indices in sorted(series.items())
    ]


def read_dicom(path: Path) -> np.ndarray:
    """Read a DICOM file that contains one image.

    Args:
        path: The file.

    Returns:
        H×W or H×W×3 pixels.
    """
    header = read_header(path)
    check_header(header, path)
    if get_frame_count(header) > 1:
        raise SoluneError(f"is a loop of {get_frame_count(header)} images, where one image was expected", path)
    return next(decode_frames(path, [0]))


def check_one_slice(paths: list[Path]) -> None:
    """Reject single-frame files that differ in slice position, since their names do not distinguish depth from time.

    Args:
        paths: The files.
    """
    first_position = None
    for path in paths:
        position = ordering.get_position(read_file_attributes(path, ordering.KEYWORDS))
        first_position = first_position or position
        if position and position != first_position:
            raise SoluneError(
                f"is another slice than {paths[0].name}, and depth is not time; "
                "choose the files of one slice with a glob or with `frames`",
                path,
            )


def _use_as_time(axis: str, series: ordering.SeriesByIndex, path: Path) -> ordering.SeriesByIndex:
    """Join the single-frame `series` along `axis`, which must be "Z" (slices) or "C" (components)."""
    joined: ordering.SeriesByIndex = {}
    for (slice_index, component_index), frame_indices in sorted(series.items()):
        key = {"Z": (0, component_index), "C": (slice_index, 0)}.get(axis, (slice_index, component_index))
        joined.setdefault(key, []).extend(frame_indices)
    if len(joined) < len(series):
        return joined
    has_slices = any(slice_index for slice_index, _ in series)
    kind, letter = ("slices in depth", "Z") if has_slices else ("components, such as echoes, of the same time", "C")
    raise SoluneError(f"its {len(series)} frames are {kind}; if they are time, pass `time_axis={letter}`", path)


def _format_label(letter: str, index: int, last_index: int) -> str:
    return f"_{letter}{index:0{len(str(last_index))}}" if last_index else ""


def _get_frame_rate(header: Any) -> Fraction | None:
    """Return the acquisition rate in `header`, or else its recommended playback rate."""
    milliseconds = header.get("FrameTime")
    if not milliseconds and "FrameTimeVector" in header and header["FrameTimeVector"].VM > 1:
        milliseconds = np.mean(header.FrameTimeVector[1:])  # the first entry is always 0
    if milliseconds:
        return to_frame_rate(1000 / float(milliseconds))
    return to_frame_rate(header.get("CineRate") or header.get("RecommendedDisplayFrameRate"))
