"""Field files. The module of each format has `write_file`, `read_file` and `get_companion_patterns`."""

from pathlib import Path
from types import ModuleType

from solune.analysis.fields.files import csv_table, geotiff, netcdf, vtk
from solune.analysis.fields.files.content import Field
from solune.errors import SoluneError
from solune.files import PathLike
from solune.formats.decoding import translate_read_errors

FORMATS = {".nc": netcdf, ".csv": csv_table, ".vtk": vtk, ".tif": geotiff, ".tiff": geotiff}


def get_format(path: Path) -> ModuleType:
    """Return the module for the suffix of `path`, or raise `SoluneError`."""
    if path.suffix.lower() not in FORMATS:
        raise SoluneError(f"a field's name must end in one of {' '.join(FORMATS)}", path)
    return FORMATS[path.suffix.lower()]


def read_field(path: PathLike, pair: int | None = 0) -> Field:
    """Read one time of a field that `measure` wrote, or its statistics. `measure` has an example.

    Args:
        path: The field's file.
        pair: The index on the time axis, which counts from the end if it is negative. None reads the statistics.

    Raises:
        SoluneError: The file is no field, or has no such index or no statistics.
    """
    path = Path(path).expanduser()
    with translate_read_errors(path, "a field"):
        return get_format(path).read_file(path, pair)
