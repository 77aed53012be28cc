"""Conversion of a table's coordinates to pixels, by the footage's calibration."""

from pathlib import Path

import numpy as np

from solune.errors import SoluneError
from solune.formats.calibration import read_calibration
from solune.formats.clips import Clip
from solune.formats.points.layouts import PointTable
from solune.formats.tiff import is_tiff
from solune.formats.units import convert_unit

_PIXEL_UNITS = {"px", "pix", "pixel", "pixels"}
_UNIT_HINT = "state the unit in the header, as in x (px), y (px) or x (µm), y (µm)"


def convert_to_pixels(points: PointTable, path: Path, source: Clip | list[Path] | None) -> np.ndarray:
    """Return the N×2 positions of a table in pixels.

    Args:
        points: The parsed table.
        path: Its file, for error messages.
        source: The frames that the points were marked on, or None if they have no file.

    Raises:
        SoluneError: If the unit is ambiguous, or is a length and the pixel size is unknown.
    """
    is_stated = any(points.units)
    if all(unit.lower() in _PIXEL_UNITS for unit in points.units) or not (is_stated or points.implicit_unit != "pixel"):
        return points.positions - points.pixel_offset
    pixel_size = read_calibration(source).pixel_size if source is not None else None
    if is_stated:
        meters_per_unit = [convert_unit(1, unit, "m") for unit in points.units]
        if None in meters_per_unit:
            raise SoluneError(f"its unit {points.units[0]!r} is not a length or pixels; {_UNIT_HINT}", path)
        if pixel_size is None:
            reason = f"its unit is {points.units[0]}, but the footage states no pixel size; give x and y in pixels"
            raise SoluneError(reason, path)
        return points.positions * meters_per_unit / pixel_size - points.pixel_offset
    pixels_per_unit = None if source is None else _read_imagej_resolution(source)
    if pixel_size is None and pixels_per_unit is None:
        return points.positions - points.pixel_offset
    if pixels_per_unit is None or points.implicit_unit == "ambiguous":
        raise SoluneError(f"ImageJ's tables may be in the calibrated unit of this footage; {_UNIT_HINT}", path)
    return points.positions * pixels_per_unit - points.pixel_offset


def _read_imagej_resolution(source: Clip | list[Path]) -> np.ndarray | None:
    """Return the pixels per unit in x and y of a TIFF that ImageJ calibrated, or None for any other `source`."""
    import tifffile

    path = source[0] if isinstance(source, list) else source.path
    if not is_tiff(path):
        return None
    with tifffile.TiffFile(path) as file:
        page, unit = file.pages.first, (file.imagej_metadata or {}).get("unit", "pixel")
        if unit in _PIXEL_UNITS or "XResolution" not in page.tags:
            return None
        resolution = np.array(page.resolution, float)
        is_per_centimeter = unit == "um" and page.resolutionunit == tifffile.RESUNIT.CENTIMETER
    return resolution / 1e4 if is_per_centimeter else resolution
