"""A field as GeoTIFF: a float32 band for each variable, and a pixel for each grid cell. See `snapshots`.

The first two bands are the components to the east and to the north. The description is JSON in `ImageDescription`.
"""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from solune.analysis.fields.files.content import INTEGER_VARIABLES, MAP_AXES, Field, FieldContent, parse_description
from solune.analysis.fields.files.snapshots import get_snapshot_pattern, read_snapshots, write_snapshots
from solune.files import write_atomically
from solune.formats.geotiff import Georeference
from solune.formats.provenance import format_mark

_GDAL_METADATA_TAG, _GDAL_NODATA_TAG = 42112, 42113


def describe_map(georeference: Georeference | None) -> dict[str, Any]:
    """Return the fields of a `Description` that place frames with this north-up `georeference` on the map."""
    if georeference is None:
        return {}
    width, _, left, _, height, top = georeference.transform
    unit = crs.axis_info[0].unit_name if (crs := georeference.crs) else "map unit"
    return {
        "axes": MAP_AXES,
        "map_transform": f"{left} {top} {width} {-height}",
        "map_unit": "m" if unit == "metre" else unit,
        "map_crs": f"EPSG:{georeference.epsg}" if georeference.epsg else None,
    }


def get_companion_patterns(path: Path) -> list[str]:
    """Return the glob pattern of the times of the field `path`."""
    return [get_snapshot_pattern(path)]


def write_file(path: Path, content: FieldContent) -> list[Path]:
    """Write `content`, which must have a georeference, to `path`, and return that path in a list."""
    assert content.georeference is not None
    description = content.description
    (width, height), (left, _, bottom, _) = description.cell_size, description.extent
    transform = (width, 0, left, 0, -height, bottom + description.shape[0] * height)
    write_snapshots(path, content, partial(_write_snapshot, replace(content.georeference, transform=transform)))
    return [path]


def read_file(path: Path, pair: int | None) -> Field:
    """Read the time at the index `pair` from `path`, or the statistics if `pair` is None."""
    return read_snapshots(path, pair, _read_snapshot)


def _write_snapshot(georeference: Georeference, path: Path, field: Field) -> None:
    band_metadata = ElementTree.Element("GDALMetadata")
    for index, name in enumerate(field.arrays):
        for role, text in (("description", name), ("unittype", field.description.get_unit(name))):
            ElementTree.SubElement(band_metadata, "Item", name=role.upper(), sample=str(index), role=role).text = text
    stored = field.description.model_dump(exclude_none=True) | {
        "snapshot": {"bands": list(field.arrays), "time": field.time, "frame": field.frame, "interval": field.interval}
    }
    tags = [
        (_GDAL_METADATA_TAG, "s", 0, ElementTree.tostring(band_metadata), False),
        (_GDAL_NODATA_TAG, "s", 0, "nan", False),
    ]
    with write_atomically(path) as temporary_path:
        tifffile.imwrite(
            temporary_path,
            np.array(list(field.arrays.values()), np.float32)[:, ::-1],
            photometric="minisblack",
            planarconfig="separate",
            description=json.dumps(stored),
            software=format_mark(),
            metadata=None,
            extratags=[*georeference.to_tiff_tags(), *tags],
        )


def _read_snapshot(path: Path, pair: int | None) -> Field:
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        stored = json.loads(page.description) if page.description.startswith('{"software"') else {}
        description = parse_description(stored, path, pair)
        bands = page.asarray().reshape(-1, *description.shape)[:, ::-1]
    snapshot = stored["snapshot"]
    arrays = {
        name: band.astype(int) if name in INTEGER_VARIABLES else band
        for name, band in zip(snapshot["bands"], bands, strict=True)
    }
    return Field(description, arrays, snapshot["time"], snapshot["frame"], snapshot["interval"])
