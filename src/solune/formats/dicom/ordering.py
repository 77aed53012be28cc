"""Grouping DICOM frames into time series, and ordering them by their dimensions and times.

The same rules apply to the frames of one file and to a directory of single-frame files.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import UTC
from pathlib import Path
from typing import Any

from solune.errors import SoluneError
from solune.formats.dicom.header import Attributes, read_file_attributes

SeriesByIndex = dict[tuple[int, int], list[int]]  # frame indices in temporal order, by slice and component index

# Each group is in order of precedence.
_TIME_INDICES = ("TemporalPositionIndex", "TemporalPositionIdentifier", "TimeSlotVector", "TimeSliceVector")
_RELATIVE_TIMES = {  # seconds per unit
    "NominalCardiacTriggerDelayTime": 1e-3,
    "TriggerTime": 1e-3,
    "TemporalPositionTimeOffset": 1.0,
}
_CLOCK_TIMES = (
    "FrameReferenceDateTime",
    "FrameAcquisitionDateTime",
    "FrameReferenceTime",
    "AcquisitionDateTime",
    "AcquisitionTime",
)
_PHASES = ("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase")
_ORDER_KEYWORDS = (*_TIME_INDICES, *_RELATIVE_TIMES, *_PHASES, *_CLOCK_TIMES)
_POSITIONS = (
    *("GridFrameOffsetVector", "SliceVector", "SliceLocationVector"),
    *("ImagePositionVolume", "ImagePositionPatient", "SliceLocation"),
)
# Frames that differ in any of these are different kinds of image, even at the same position.
_COMPONENTS = (
    *("ComplexImageComponent", "ImageType", "FrameType", "EchoNumbers", "EchoTime", "EffectiveEchoTime"),
    *("VelocityEncodingDirection", "EnergyWindowVector", "DetectorVector", "Rows", "Columns"),
)
_POSITION_DECIMALS = 1  # of a millimeter

TIME_KEYWORDS = (*_RELATIVE_TIMES, *_CLOCK_TIMES, "AcquisitionDate")
KEYWORDS = (
    *(*_ORDER_KEYWORDS, *_POSITIONS, *_COMPONENTS),
    *("AcquisitionDate", "ImageOrientationPatient", "DimensionIndexValues", "InstanceNumber", "SeriesInstanceUID"),
)


def find_frame_series(frames: list[Attributes], header: Any, path: Path) -> SeriesByIndex:
    """Group the frames of a multi-frame file into time series.

    Args:
        frames: The `KEYWORDS` of each frame, in storage order.
        header: The file's header.
        path: The file, for error messages.

    Raises:
        SoluneError: If the time dimension is ambiguous, or frames of one series have the same time.
    """
    from pydicom.datadict import keyword_for_tag

    dimensions = header.get("DimensionIndexSequence") or []
    pointers = [keyword_for_tag(dimension.get("DimensionIndexPointer") or 0) for dimension in dimensions]
    indices = sorted(range(len(frames)), key=lambda index: _get_dimension_values(frames[index]))
    series: SeriesByIndex = {}
    component_indices: dict[Hashable, int] = {}
    for slice_index, in_slice in enumerate(_group_by(indices, lambda index: get_position(frames[index])).values()):
        for component, in_component in _group_by(in_slice, lambda index: _get_component(frames[index])).items():
            subsets = _split_by_dimensions([frames[index] for index in in_component], pointers, path)
            for subset_index, subset in enumerate(subsets):
                members = [in_component[index] for index in subset]
                order = _sort_by_time([frames[index] for index in members], range(len(members)), path)
                component_index = component_indices.setdefault((component, subset_index), len(component_indices))
                series[slice_index, component_index] = [members[index] for index in order]
    return series


def find_file_series(paths: list[Path]) -> list[list[Path]]:
    """Group single-frame files into time series, by series, slice and component.

    Args:
        paths: The files.

    Returns:
        The files of each series in temporal order, or none if the headers do not determine an order.

    Raises:
        SoluneError: If files of one series have the same time.
    """
    files = {path: read_file_attributes(path, KEYWORDS) for path in paths}
    keys = {path: (get_position(frame), _get_component(frame)) for path, frame in files.items()}
    groups = _group_by(paths, lambda path: (files[path].get("SeriesInstanceUID"), keys[path]))
    if len(groups) == len(paths):  # some scanners give each time point its own series UID
        groups = _group_by(paths, keys.__getitem__)
    series = []
    for group in groups.values():
        frames = [files[path] for path in group]
        order = _sort_by_time(frames, _get_values(frames, "InstanceNumber"), group[0])
        if not order:
            return []
        series.append([group[index] for index in order])
    return series if len(series) < len(paths) else []


def get_position(frame: Attributes) -> Hashable:
    """Return a value that is equal for frames of the same slice, or None if the frame has no position.

    Args:
        frame: The frame's `KEYWORDS`.
    """
    position = next((frame[keyword] for keyword in _POSITIONS if keyword in frame), None)
    if position is None:
        return None
    values = (*_to_tuple(position), *_to_tuple(frame.get("ImageOrientationPatient", ())))
    return tuple(round(float(value), _POSITION_DECIMALS) for value in values)


def list_frame_times(frames: list[Attributes]) -> list[list[float]]:
    """Return the frames' times in seconds according to each time attribute that all have, in order of precedence.

    Args:
        frames: The `TIME_KEYWORDS` of each frame.
    """
    return [times for keyword in (*_RELATIVE_TIMES, *_CLOCK_TIMES) if (times := _get_values(frames, keyword))]


def _split_by_dimensions(frames: list[Attributes], pointers: list[str], path: Path) -> list[list[int]]:
    """Split `frames` along each dimension other than time. `pointers` has the keyword of each dimension, if known."""
    indices = range(len(frames))
    columns = dict(enumerate(zip(*map(_get_dimension_values, frames), strict=False)))
    columns = {index: column for index, column in columns.items() if len(set(column)) > 1}
    keywords = dict(enumerate(pointers))
    times: list[Sequence[float]] = [
        column for index, column in columns.items() if keywords.get(index) in _ORDER_KEYWORDS
    ]
    times += [_get_values(frames, keyword) for keyword in _ORDER_KEYWORDS if keyword not in _CLOCK_TIMES]
    time = next((values for values in times if len(set(values)) > 1), None)
    if time is None:
        if any(len(set(column)) < len(frames) for column in columns.values()):
            raise SoluneError("its frames vary along several dimensions, and none of them is identified as time", path)
        return [list(indices)]
    others = [column for column in columns.values() if len(set(zip(time, column, strict=True))) > len(set(time))]
    return list(_group_by(indices, lambda index: tuple(column[index] for column in others)).values())


def _sort_by_time(frames: list[Attributes], counters: Sequence[float], path: Path) -> list[int]:
    """Return the indices of `frames` in temporal order, or an empty list if nothing determines it.

    `counters` is the order in which the frames are numbered, if any. It arbitrates between times that disagree.
    """

    def argsort(values: Sequence[Any]) -> list[int]:
        return sorted(range(len(frames)), key=values.__getitem__) if len(set(values)) == len(frames) else []

    if len(frames) == 1:
        return [0]
    varying = {keyword: values for keyword in _ORDER_KEYWORDS if len(set(values := _get_values(frames, keyword))) > 1}
    orders = {keyword: order for keyword, values in varying.items() if (order := argsort(values))}
    counter_order = argsort(counters)
    if orders:
        # Over several heartbeats the trigger time restarts, and then only the clock agrees with the numbering.
        keyword, order = next(iter(orders.items()))
        return counter_order if keyword not in _TIME_INDICES and counter_order in orders.values() else order
    for keyword, values in varying.items():
        # A clock can be too coarse to separate frames. Equal indices or trigger times mean an unknown dimension.
        if keyword not in _CLOCK_TIMES or [values[index] for index in counter_order] != sorted(values):
            raise SoluneError(f"frames of one slice have the same time ({keyword}), so the order is ambiguous", path)
    return counter_order


def _get_values(frames: list[Attributes], keyword: str) -> list[float]:
    """Return `keyword` of all `frames` as numbers, times in seconds, or an empty list if any is missing or invalid."""
    from pydicom.valuerep import DT

    def parse_value(frame: Attributes) -> float:
        value = frame[keyword]
        if keyword == "AcquisitionTime":
            value = f"{frame.get('AcquisitionDate', '20000101')}{value}"
        elif not keyword.endswith("DateTime"):
            return float(value) * (1e-3 if keyword == "FrameReferenceTime" else _RELATIVE_TIMES.get(keyword, 1))
        time = DT(str(value))
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()

    try:
        return [parse_value(frame) for frame in frames]
    except (KeyError, TypeError, ValueError):
        return []


def _get_component(frame: Attributes) -> Hashable:
    return tuple(map(frame.get, _COMPONENTS))


def _get_dimension_values(frame: Attributes) -> tuple[int, ...]:
    return _to_tuple(frame.get("DimensionIndexValues", ()))


def _to_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _group_by[T](items: Iterable[T], get_key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups
