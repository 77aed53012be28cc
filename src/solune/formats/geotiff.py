"""GeoTIFF georeferencing: the affine transform from pixels to map coordinates, and the coordinate system."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from solune.formats.units import convert_unit

_PIXEL_SCALE_TAG, _TIEPOINT_TAG, _TRANSFORMATION_TAG = 33550, 33922, 34264
_KEY_DIRECTORY_TAG = 34735
_CRS_TAG_TYPES = {_KEY_DIRECTORY_TAG: "H", 34736: "d", 34737: "s"}  # the GeoKeys, and their float and text values
_RASTER_TYPE_KEY, _PIXEL_IS_AREA, _PIXEL_IS_POINT = 1025, 1, 2
_MODEL_TYPE_KEY, _GEOGRAPHIC_MODEL = 1024, 2
_GEOGRAPHIC_CRS_KEY, _PROJECTED_CRS_KEY, _LINEAR_UNIT_KEY = 2048, 3072, 3076
_CITATION_KEYS = (1026, 2049, 3073, 4097)
_USER_DEFINED = 32767
_LINEAR_UNITS = {9001: "meter", 9002: "foot", 9003: "survey_foot", 9036: "kilometer"}  # by EPSG code
_GRID_TOLERANCE = 0.01  # px
# Below this scale distortion (UTM has 0.1 %), map lengths are used as ground lengths, as GIS software does.
_MAX_IGNORED_DISTORTION = 0.01


@dataclass(frozen=True)
class Georeference:
    """The position of an image on a map.

    Attributes:
        transform: (a, b, c, d, e, f), where X = a·column + b·row + c and Y = d·column + e·row + f in map units, and
            (0, 0) is the outer corner of the top-left pixel.
        crs_tags: The code and value of each TIFF tag that defines the coordinate system.
    """

    transform: tuple[float, ...]
    crs_tags: tuple[tuple[int, Any], ...]

    @property
    def epsg(self) -> int | None:
        """The EPSG code of the coordinate system, or None if it is user-defined or missing."""
        keys = self._parse_keys()
        is_geographic = keys.get(_MODEL_TYPE_KEY) == _GEOGRAPHIC_MODEL
        code = keys.get(_GEOGRAPHIC_CRS_KEY if is_geographic else _PROJECTED_CRS_KEY, 0)
        return code if 0 < code < _USER_DEFINED else None

    @property
    def crs(self) -> Any:
        """The coordinate system as a `pyproj.CRS`, or None if it has no known EPSG code."""
        import pyproj

        try:
            return pyproj.CRS.from_epsg(self.epsg) if self.epsg else None
        except pyproj.exceptions.CRSError:
            return None

    def to_map(self, columns: Any, rows: Any) -> tuple[Any, Any]:
        """Convert pixel coordinates to map coordinates X and Y.

        Args:
            columns: A number or an array, with 0 at the left edge of the image.
            rows: A number or an array, with 0 at the top edge.
        """
        a, b, c, d, e, f = self.transform
        return a * columns + b * rows + c, d * columns + e * rows + f

    def compute_pixel_size(self, shape: tuple[int, int]) -> tuple[float, float] | None:
        """Return a pixel's width and height on the ground in meters, or None if the map unit is unknown.

        Args:
            shape: The height and width of the image. Degrees and distorted projections are evaluated at its center.
        """
        import pyproj

        a, b, _, d, e, _ = self.transform
        map_size = np.hypot([a, b], [d, e])
        crs = self.crs
        unit = convert_unit(1, _LINEAR_UNITS.get(self._parse_keys().get(_LINEAR_UNIT_KEY, 0), ""), "m")
        if crs is None or not (crs.is_geographic or crs.is_projected):
            return None if unit is None else tuple((map_size * unit).tolist())
        x, y = self.to_map(shape[1] / 2 + np.array([0, 1, 0]), shape[0] / 2 + np.array([0, 0, 1]))
        if crs.is_projected:  # the file's unit key overrides the unit of the EPSG definition
            crs_unit = crs.axis_info[0].unit_conversion_factor
            unit = unit or crs_unit
            x, y = x * unit / crs_unit, y * unit / crs_unit
        longitude, latitude = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True).transform(x, y)
        degrees = math.degrees(crs.geodetic_crs.axis_info[0].unit_conversion_factor)
        longitude, latitude = longitude * degrees, latitude * degrees
        *_, ground_size = crs.get_geod().inv(longitude[[0, 0]], latitude[[0, 0]], longitude[1:], latitude[1:])
        if crs.is_projected and not (np.abs(ground_size / (map_size * unit) - 1) > _MAX_IGNORED_DISTORTION).any():
            return tuple((map_size * unit).tolist())
        return tuple(ground_size.tolist())

    def describe_grid_difference(self, other: "Georeference", shape: tuple[int, int]) -> str | None:
        """Return how another image's grid differs from this one, or None if their pixels coincide.

        Args:
            other: The other image's georeference.
            shape: The height and width of the images.
        """
        if self._get_crs_identity() != other._get_crs_identity():
            return "its coordinate system differs"
        a, b, _, d, e, _ = self.transform
        corners = np.array([0, shape[1], 0]), np.array([0, 0, shape[0]])
        offsets = np.linalg.solve([[a, b], [d, e]], np.subtract(other.to_map(*corners), self.to_map(*corners)))
        if np.abs(offsets - offsets[:, :1]).max() > _GRID_TOLERANCE:
            return "its pixel size or rotation differs"
        if np.abs(offsets).max() > _GRID_TOLERANCE:
            return "its origin is offset by ({:.4g}, {:.4g}) px".format(*offsets[:, 0] + 0.0)
        return None

    def to_tiff_tags(self) -> list[tuple[int, str, int, Any, bool]]:
        """Return the GeoTIFF tags as `extratags` for tifffile."""
        a, b, c, d, e, f = self.transform
        tags: dict[int, Any]
        if b == d == 0 and e < 0 < a:
            tags = {_PIXEL_SCALE_TAG: (a, -e, 0), _TIEPOINT_TAG: (0, 0, 0, c, f, 0)}
        else:
            tags = {_TRANSFORMATION_TAG: (a, b, 0, c, d, e, 0, f, 0, 0, 0, 0, 0, 0, 0, 1)}
        tags |= dict(self.crs_tags)
        return [(code, _CRS_TAG_TYPES.get(code, "d"), len(value), value, False) for code, value in tags.items()]

    def _parse_keys(self) -> dict[int, Any]:
        """Return the value of each GeoKey by its ID."""
        tags = dict(self.crs_tags)
        entries = np.reshape(tags.get(_KEY_DIRECTORY_TAG, ()), (-1, 4))[1:].tolist()
        return {
            key: tags.get(location, ())[value : value + count] if location else value
            for key, location, count, value in entries
        }

    def _get_crs_identity(self) -> object:
        """Return a value that is equal for equal coordinate systems, whatever their descriptive text."""
        ignored = (*_CITATION_KEYS, _RASTER_TYPE_KEY)
        return self.epsg or {key: value for key, value in self._parse_keys().items() if key not in ignored}


def read_georeference(page: Any) -> Georeference | None:
    """Read the georeference of a TIFF page.

    Args:
        page: A `tifffile.TiffPage`.

    Returns:
        None if the page has no invertible affine transform, or has an orientation tag, which GIS software ignores.
    """
    matrix, scale, tiepoint = map(page.tags.valueof, (_TRANSFORMATION_TAG, _PIXEL_SCALE_TAG, _TIEPOINT_TAG))
    if matrix is not None:
        a, b, _, c, d, e, _, f = np.ravel(matrix)[:8].tolist()
    elif scale is not None and tiepoint is not None:
        column, row, _, x, y = np.ravel(tiepoint)[:5].tolist()
        a, b, d, e = scale[0], 0.0, 0.0, -scale[1]
        c, f = x - a * column, y - e * row
    else:
        return None
    if not 0 < abs(a * e - b * d) < math.inf or page.tags.valueof("Orientation", 1) != 1:
        return None
    tags = {code: page.tags.valueof(code) for code in _CRS_TAG_TYPES if code in page.tags}
    if _KEY_DIRECTORY_TAG in tags:
        entries = np.reshape(tags[_KEY_DIRECTORY_TAG], (-1, 4)).copy()
        is_point = (entries[:, 0] == _RASTER_TYPE_KEY) & (entries[:, 3] == _PIXEL_IS_POINT)
        if is_point.any():  # the transform refers to pixel centers; convert it to corners
            entries[is_point, 3] = _PIXEL_IS_AREA
            c, f = c - (a + b) / 2, f - (d + e) / 2
        tags[_KEY_DIRECTORY_TAG] = entries
    crs_tags = [
        (code, value.encode() if isinstance(value, str) else tuple(np.ravel(value).tolist()))
        for code, value in tags.items()
    ]
    return Georeference((a, b, c, d, e, f), tuple(crs_tags))
