"""The pixel size and the frame times of a recording: from the options, from its files, or else in px and frames."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from solune.analysis.fields.dates import FROM_NAMES, find_dates_in_names, parse_dates
from solune.analysis.fields.recording import Recording
from solune.errors import SoluneError
from solune.formats.calibration import Calibration, PixelSize
from solune.formats.geotiff import Georeference
from solune.formats.units import parse_interval, parse_pixel_size
from solune.visualization.readable_units import format_quantity

GIVEN, UNKNOWN = "given", "unknown"  # sources of a scale
_SQUARE_TOLERANCE = 0.002  # sides whose relative difference is smaller are equal but for rounding
_STEP_TOLERANCE = 0.2  # of a file's usual step: timestamps this close to its multiples show dropped frames


@dataclass(frozen=True, eq=False)
class Scales:
    """Converts px and frames to `length_unit` and `time_unit`."""

    pixel_size: PixelSize  # width and height; (1, 1) if unknown
    pixel_size_source: str
    georeference: Georeference | None  # only of frames with north up
    intervals: np.ndarray  # from each pair's first frame to its second, in `time_unit`
    interval_source: str
    times: np.ndarray  # of each pair's midpoint, in `time_axis_unit`
    time_axis_unit: str  # `time_unit`, "seconds since DATE", or "pair" for double exposures at an unknown rate

    @property
    def length_unit(self) -> str:
        """Either "m" or "px"."""
        return "px" if self.pixel_size_source == UNKNOWN else "m"

    @property
    def time_unit(self) -> str:
        """Either "s" or "frame"."""
        return "frame" if self.interval_source == UNKNOWN else "s"

    def format_summary(self) -> list[str]:
        """Return one line for each scale, with its source."""
        size = "unknown, so lengths are in px; give it with --pixel-size"
        if self.length_unit == "m":
            sides = " × ".join(dict.fromkeys(format_quantity(side, "m") for side in self.pixel_size))
            size = f"{sides} ({self.pixel_size_source})"
        interval = "unknown, so times are in frames; give it with --interval"
        if self.time_unit == "s":
            extremes = (self.intervals.min(), self.intervals.max())
            span = " to ".join(dict.fromkeys(format_quantity(seconds, "s") for seconds in extremes))
            interval = f"{span} ({self.interval_source})"
        return [f"Pixel size: {size}", f"Time within a pair: {interval}"]


def choose_scales(
    recording: Recording, pixel_size: str | None, interval: str | None, pair_interval: str | None, dates: Any
) -> Scales:
    """Take each scale from its option, or else from the recording's files.

    Args:
        recording: The recording.
        pixel_size: A length with its unit.
        interval: From one stored frame to the next, whatever the stride; of double exposures, between the two pulses.
        pair_interval: From one double exposure to the next.
        dates: What `parse_dates` accepts, or "names".

    Raises:
        SoluneError: An option is invalid, or does not fit the recording.
    """
    calibration = recording.read_calibration()
    georeference = calibration.georeference
    if georeference is not None:
        a, b, _, d, e, _ = georeference.transform
        georeference = georeference if b == d == 0 and e < 0 < a else None
    spatial = (*_choose_pixel_size(pixel_size, calibration), georeference)
    if dates is not None and (interval is not None or recording.exposure_indices is not None):
        raise SoluneError("`dates`: cannot be combined with `interval`, or with double exposures")
    step, source = (1.0, UNKNOWN) if interval is None else (parse_interval(interval), GIVEN)

    if (indices := recording.exposure_indices) is not None:
        # A file's times are the camera's. The laser's pulses may lie anywhere within two exposures.
        intervals = np.full(len(indices), step)
        if pair_interval is None:
            return Scales(*spatial, intervals, source, indices.astype(float), "pair")
        times = indices * parse_interval(pair_interval, "--pair-interval")
        return Scales(*spatial, intervals, source, times if interval is None else times + step / 2, "s")

    if pair_interval is not None:
        raise SoluneError("`pair_interval`: is for double exposures, and this footage is one sequence")
    numbers = np.array(recording.footage.sequences[0].indices)
    times, time_axis_unit = numbers * step, "frame" if interval is None else "s"
    if interval is not None:
        if calibration.times is not None and (counts := _count_frame_steps(calibration.times)) is not None:
            times, source = counts[numbers] * step, f"{GIVEN}, with the dropped frames in the {calibration.origin}"
    elif frame_dates := _choose_dates(recording, dates, calibration):
        times = np.array([(frame_date - frame_dates[0]).total_seconds() for frame_date in frame_dates])
        source = "from the dates in the names" if dates is None or _is_from_names(dates) else "from the given dates"
        time_axis_unit = f"seconds since {frame_dates[0].isoformat(' ')}"
    elif calibration.times is not None:
        times, source, time_axis_unit = calibration.times[numbers], f"from the {calibration.origin}", "s"
    return Scales(*spatial, np.diff(times), source, (times[:-1] + times[1:]) / 2, time_axis_unit)


def _choose_pixel_size(text: str | None, calibration: Calibration) -> tuple[PixelSize, str]:
    if text is None:
        size = calibration.pixel_size
        return (size, f"from the {calibration.origin}") if size else ((1.0, 1.0), UNKNOWN)
    sides = parse_pixel_size(text)
    if len(sides) == 1 and not math.isclose(calibration.aspect, 1, rel_tol=_SQUARE_TOLERANCE):
        raise SoluneError(
            f"`pixel_size`: the file says that its pixels are {calibration.aspect:.4g} times as wide as high; "
            "give both sides as WIDTHxHEIGHT, such as 0.3x0.4mm"
        )
    return (sides[0], sides[-1]), GIVEN


def _count_frame_steps(times: np.ndarray) -> np.ndarray | None:
    """Return each frame's number if dropped frames counted too, or None if `times` show no dropped frame.

    >>> _count_frame_steps(np.array([0, 0.04, 0.12, 0.16])).tolist()
    [0.0, 1.0, 3.0, 4.0]
    """
    steps = np.diff(times)
    multiples = steps / np.percentile(steps, 25, method="lower")
    counts = multiples.round()
    if counts.min() < 1 or counts.max() == 1 or np.median(np.abs(multiples - counts)) > _STEP_TOLERANCE:
        return None
    return np.concatenate([[0], counts.cumsum()])


def _is_from_names(dates: Any) -> bool:
    return isinstance(dates, str) and dates == FROM_NAMES


def _choose_dates(recording: Recording, dates: Any, calibration: Calibration) -> list[datetime] | None:
    """Return the date of each selected frame. Without `dates`, only maps take them from their names."""
    sequence = recording.footage.sequences[0]
    if dates is None or _is_from_names(dates):
        if dates is None and (calibration.georeference is None or calibration.times is not None):
            return None
        stems = [sequence.get_path(index).stem for index in sequence.indices]
        found = find_dates_in_names(stems)
        if found is None and dates is not None:
            raise SoluneError(
                f"`dates`: found no unambiguous increasing dates in {stems[0]}, {stems[1]}; "
                "list them, as in 1953-09-01,1970-08-21"
            )
        return found
    parsed = parse_dates(dates)
    if len(parsed) == len(sequence.source):
        return [parsed[index] for index in sequence.indices]
    if len(parsed) != len(sequence):
        raise SoluneError(f"`dates`: expected one for each of {len(sequence)} frames, got {len(parsed)}")
    return parsed
