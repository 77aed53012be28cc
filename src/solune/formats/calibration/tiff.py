"""Calibration of TIFF files, from GeoTIFF tags, OME-XML or ImageJ metadata."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.formats.calibration.base import Calibration, get_common_size, make_calibration, normalize_times
from solune.formats.clips import Clip
from solune.formats.geotiff import Georeference, read_georeference
from solune.formats.ome import OmePlane, read_ome_file
from solune.formats.pixels import FIRST_TRANSPOSED_ORIENTATION
from solune.formats.tiff import Stack, is_tiff
from solune.formats.units import convert_unit

_CENTIMETER = 3  # value of the ResolutionUnit tag


@dataclass(frozen=True)
class _Header:
    """The calibration metadata of one file."""

    path: Path
    shape: tuple[int, int] = (0, 0)
    transposed: bool = False
    aspect: float | None = None
    georeference: Georeference | None = None
    ome_planes: dict[int, OmePlane] | None = None  # by page index
    imagej: dict[str, Any] | None = None
    imagej_pixel_size: tuple[float | None, float | None] | None = None


def read_tiff_calibration(source: Clip | list[Path], reference_index: int | None) -> Calibration:
    """Read the calibration of a TIFF stack or of single-page TIFFs.

    Args:
        source: The stack, or the files in temporal order.
        reference_index: The index of the file that supplies the georeference. If None, all must have the same one.
    """
    if isinstance(source, list):
        headers = [_read_header(path) for path in source]
        pages = [(header, 0) for header in headers]
    else:
        headers = [_read_header(source.path)]
        page_indices = [frame.plane.page_index for frame in source.frames] if isinstance(source, Stack) else [0]
        pages = [(headers[0], page_index) for page_index in page_indices]
    first = headers[0]
    is_depth = not isinstance(source, list) and source.is_depth
    origin, size, times = "TIFF tags", None, None
    if first.ome_planes:
        origin = "OME metadata"
        planes = [(header.ome_planes or {}).get(page_index) for header, page_index in pages]
        size = get_common_size([plane.image.pixel_size for plane in planes if plane] or [None])
        times = None if is_depth or None in planes else _get_ome_times([plane for plane in planes if plane])
    elif first.imagej:
        origin = "ImageJ metadata"
        size = get_common_size(header.imagej_pixel_size for header in headers)
        interval = _convert_imagej_unit(first.imagej.get("finterval", 0), first.imagej.get("tunit", "s"), "s")
        if interval and not (is_depth and first.imagej.get("frames", 1) > 1):
            times = np.arange(len(source)) * interval
    if reference_index is None or len(headers) == 1:
        georeference = _get_shared_georeference(headers)
    else:
        georeference = headers[reference_index].georeference
    if georeference and (ground_size := georeference.compute_pixel_size(first.shape)):
        origin, size = "GeoTIFF tags" if times is None else f"GeoTIFF tags and {origin}", ground_size
    return replace(make_calibration(origin, size, times, first.aspect, first.transposed), georeference=georeference)


def _read_header(path: Path) -> _Header:
    import tifffile

    if not is_tiff(path):  # a pair can mix formats
        return _Header(path)
    with tifffile.TiffFile(path, is_scanimage=False) as file:
        page = file.pages.first
        ome_file, imagej = read_ome_file(file, path), file.imagej_metadata
        x_resolution, y_resolution = (_get_resolution(page, tag) for tag in ("XResolution", "YResolution"))
        return _Header(
            path,
            (page.imagelength, page.imagewidth),
            page.tags.valueof("Orientation", 1) >= FIRST_TRANSPOSED_ORIENTATION,
            y_resolution / x_resolution if x_resolution and "yunit" not in (imagej or {}) else None,
            read_georeference(page),
            ome_file.planes if ome_file else None,
            imagej,
            _get_imagej_pixel_size(imagej, page) if imagej else None,
        )


def _get_resolution(page: Any, tag: str) -> float:
    """Return the pixels per unit in the `tag` of `page`, or 0 if it is missing or invalid."""
    pixel_count, length = page.tags.valueof(tag, (0, 0))
    return pixel_count / length if length else 0.0


def _get_imagej_pixel_size(metadata: dict[str, Any], page: Any) -> tuple[float | None, float | None]:
    def get_side(tag: str, unit: object) -> float | None:
        # ImageJ converts the print resolution of any image that it opens to a scale in inches.
        if not _get_resolution(page, tag) or str(unit).startswith("inch"):
            return None
        if page.tags.valueof("ResolutionUnit") == _CENTIMETER:
            # ImageJ follows the tag for "um". For any other unit, the tag and the description contradict each other.
            unit = "cm" if unit in ("um", "cm") else ""
        return _convert_imagej_unit(1 / _get_resolution(page, tag), unit, "m")

    x_unit = metadata.get("unit", "")
    return get_side("XResolution", x_unit), get_side("YResolution", metadata.get("yunit", x_unit))


def _convert_imagej_unit(value: float, unit: object, base: str) -> float | None:
    r"""Convert `value` from a free-text `unit`, in which ImageJ escapes non-ASCII characters as in "\u03BCm"."""
    name = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit))
    is_word = len(name) > 3  # case distinguishes symbols such as "mm" and "Mm", but not words such as "Microns"
    return convert_unit(value, name.lower() if is_word else name, base) if name.isalpha() else None


def _get_ome_times(planes: list[OmePlane]) -> np.ndarray | None:
    """Return the measured times of `planes` if all have one, else multiples of the nominal increment."""
    images = {plane.image.identity: plane.image for plane in planes}
    if len({image.element.findtext("{*}AcquisitionDate") for image in images.values()}) > 1:
        return None  # each image counts its times from its own start
    times = normalize_times([plane.image.plane_times.get(plane.position) for plane in planes])
    increment = planes[0].image.time_increment
    if times is not None or not increment or len(images) > 1:
        return times
    return normalize_times([plane.position[0] * increment for plane in planes])


def _get_shared_georeference(headers: list[_Header]) -> Georeference | None:
    """Return the georeference of all `headers`, or None if any lacks one. Raise if their grids differ."""
    located = [(header, header.georeference) for header in headers if header.georeference]
    if not located:
        return None
    first, georeference = located[0]
    for header, other in located[1:]:
        if difference := georeference.describe_grid_difference(other, first.shape):
            raise SoluneError(
                f"is not on the grid of {first.path.name} ({difference}), so static ground would move; "
                "resample the images to one grid, for example with gdalwarp -te -tr",
                header.path,
            )
    return georeference if len(located) == len(headers) else None
