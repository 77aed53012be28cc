"""Calibration of DICOM files: the pixel size in the patient, and the frame times."""

from pathlib import Path
from typing import Any

import numpy as np

from solune.formats.calibration.base import Calibration, get_common_size, make_calibration, normalize_times
from solune.formats.clips import Clip
from solune.formats.dicom import DicomClip
from solune.formats.dicom.header import Attributes, get_frame_attributes, read_file_attributes, read_header
from solune.formats.dicom.ordering import TIME_KEYWORDS, list_frame_times

_DETECTOR_SPACINGS = ("ImagerPixelSpacing", "NominalScannedPixelSpacing")
_KEYWORDS = (
    *TIME_KEYWORDS,
    *_DETECTOR_SPACINGS,
    *("PixelSpacing", "PixelSpacingCalibrationType", "ObjectPixelSpacingInCenterOfBeam", "PixelAspectRatio"),
    *("EstimatedRadiographicMagnificationFactor", "DistanceSourceToDetector", "DistanceSourceToPatient"),
    *("SequenceOfUltrasoundRegions", "Modality", "Rows", "Columns"),
)
_PROJECTION_MODALITIES = ("XA", "RF", "CR", "DX", "MG")
_CENTIMETERS = 3  # the code of that unit in an ultrasound region
# The extent of an ultrasound region over that of the frame, above which the frames were resized and not cropped.
_MAX_OVERRUN = 1.1
_MAX_ONE_AXIS_OVERRUN = 1.5  # if the region ends at the frame's edge along the other axis
_EDGE_TOLERANCE = 0.02

_Size = tuple[float, float]


def read_dicom_calibration(source: Clip | list[Path]) -> Calibration:
    """Read the calibration of a DICOM clip or of single-frame DICOM files.

    Args:
        source: The clip, or the files in temporal order.
    """
    if isinstance(source, list):
        frames = [read_file_attributes(path, _KEYWORDS) for path in source]
        candidates = list_frame_times(frames)
    else:
        header = read_header(source.path)
        indices = source.frame_indices if isinstance(source, DicomClip) else [0]
        frames = get_frame_attributes(header, indices, _KEYWORDS)
        candidates = [] if source.is_depth else [_get_loop_times(header, indices), *list_frame_times(frames)]
    times = next((times for times in map(normalize_times, candidates) if times is not None), None)
    size = get_common_size(map(_get_pixel_size, frames))
    return make_calibration("DICOM header", size, times, _get_aspect(frames[0]))


def _get_loop_times(header: Any, indices: list[int]) -> Any:
    """Return the times in seconds of the frames at `indices`, from the cine attributes of `header`."""
    if "FrameTimeVector" in header and max(1, *indices) < header["FrameTimeVector"].VM:
        return np.cumsum(header.FrameTimeVector)[indices] / 1000  # each entry is the time since the previous frame
    return np.array(indices) * float(header.get("FrameTime") or 0) / 1000


def _get_pixel_size(frame: Attributes) -> _Size | None:
    """Return the width and height in meters that a pixel of `frame` has in the patient."""
    if regions := _list_spatial_regions(frame):
        if any(_is_resized(region, frame) for region in regions):
            return None
        return get_common_size(map(_get_region_spacing, regions))  # side-by-side views can differ in zoom
    spacing = _get_spacing(frame, "ObjectPixelSpacingInCenterOfBeam") or _get_spacing(frame, "PixelSpacing")
    detector_spacings = [size for keyword in _DETECTOR_SPACINGS if (size := _get_spacing(frame, keyword))]
    if spacing and ("PixelSpacingCalibrationType" in frame or "ObjectPixelSpacingInCenterOfBeam" in frame):
        return spacing
    # PS3.3 10.7.1.1: a spacing equal to the detector's is not corrected for magnification. In a projection image
    # without the detector's spacing, it cannot be determined whether it is.
    if not detector_spacings:
        return None if frame.get("Modality") in _PROJECTION_MODALITIES else spacing
    if spacing and not any(get_common_size([spacing, size]) for size in detector_spacings):
        return spacing
    magnification = _get_magnification(frame)
    width, height = spacing or detector_spacings[0]
    return (width / magnification, height / magnification) if magnification else None


def _get_magnification(frame: Attributes) -> float | None:
    if "EstimatedRadiographicMagnificationFactor" in frame:
        return float(frame["EstimatedRadiographicMagnificationFactor"])
    to_detector, to_patient = frame.get("DistanceSourceToDetector"), frame.get("DistanceSourceToPatient")
    return float(to_detector) / float(to_patient) if to_detector and to_patient else None


def _get_aspect(frame: Attributes) -> float | None:
    """Return a pixel's width divided by its height, which does not depend on the magnification."""
    sizes = [_get_spacing(frame, keyword) for keyword in ("PixelSpacing", *_DETECTOR_SPACINGS, "PixelAspectRatio")]
    sizes += map(_get_region_spacing, _list_spatial_regions(frame))
    return next((size[0] / size[1] for size in sizes if size and size[1]), None)


def _get_spacing(frame: Attributes, keyword: str) -> _Size | None:
    """Convert `keyword` of `frame` from (height, width) in millimeters to (width, height) in meters."""
    value = frame.get(keyword)
    if not isinstance(value, tuple) or len(value) != 2 or not all(value):
        return None
    return float(value[1]) / 1000, float(value[0]) / 1000


def _list_spatial_regions(frame: Attributes) -> list[Any]:
    """Return the ultrasound regions of `frame` whose axes are both lengths."""
    return [
        region
        for region in frame.get("SequenceOfUltrasoundRegions", ())
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETERS
    ]


def _get_region_spacing(region: Any) -> _Size:
    return abs(region.get("PhysicalDeltaX") or 0) / 100, abs(region.get("PhysicalDeltaY") or 0) / 100


def _is_resized(region: Any, frame: Attributes) -> bool:
    """Return whether `region` extends so far beyond `frame` that its spacing belongs to another resolution."""
    smaller, larger = sorted(
        ((region.get(f"RegionLocationMax{axis}1") or 0) + 1) / frame[keyword]
        for axis, keyword in (("X", "Columns"), ("Y", "Rows"))
    )
    return larger >= (_MAX_ONE_AXIS_OVERRUN if abs(smaller - 1) <= _EDGE_TOLERANCE else _MAX_OVERRUN)
