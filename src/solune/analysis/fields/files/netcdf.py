"""A field as one NetCDF-4 file, which follows the CF conventions if its units are physical.

NetCDF-4 is HDF5 with dimension scales, and h5py writes those several times faster than h5netcdf does.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from solune.analysis.fields.files.content import Field, FieldContent, escape_surrogates, parse_description
from solune.analysis.fields.outliers import Flag
from solune.files import write_atomically
from solune.jobs.flow.compact import DeferredErrorFile

_DTYPES = {"flag": np.int8, "samples": np.int32}
_DIMENSIONS = ("time", "y", "x")


def get_companion_patterns(path: Path) -> list[str]:
    """Return no pattern: the file `path` is the whole field."""
    return []


def write_file(path: Path, content: FieldContent) -> list[Path]:
    """Write `content` to `path`, and return that path in a list."""
    with (
        write_atomically(path) as temporary_path,
        DeferredErrorFile(temporary_path, "r+") as raw_file,
        h5py.File(raw_file, "w", track_order=True) as file,
    ):
        _write_coordinates(file, content)
        variables: dict[str, h5py.Dataset] = {}
        for index, field in enumerate(content.fields):
            variables = variables or {name: _create_variable(file, name, _DIMENSIONS, content) for name in field.arrays}
            for name, variable in variables.items():
                variable[index] = field.arrays[name].astype(variable.dtype)
        for dimensions, arrays in (
            (("y", "x"), content.compute_statistics()),
            (("time",), content.get_stable_series()),
        ):
            for name, values in arrays.items():
                _create_variable(file, name, dimensions, content)[:] = values
    return [path]


def read_file(path: Path, pair: int | None) -> Field:
    """Read the time at the index `pair` from `path`, or the statistics if `pair` is None."""
    # Given the name, HDF5 would need a lock, or reject a file that xarray has open in this process.
    with path.open("rb") as raw_file, h5py.File(raw_file) as file:
        # NetCDF stores a number as an array of one.
        stored = {name: np.ravel(value)[0] for name, value in file.attrs.items() if np.size(value) == 1}
        description = parse_description(stored, path, pair)
        if pair is None:
            arrays = {name: variable[:] for name, variable in file.items() if variable.ndim == 2}
            return Field(description, arrays, frame=int(file["frame"][0]))
        arrays = {name: variable[pair] for name, variable in file.items() if variable.ndim == 3}
        time, frame, interval = (file[name][pair].item() for name in ("time", "frame", "interval"))
        return Field(description, arrays, time, frame, interval)


def _write_coordinates(file: h5py.File, content: FieldContent) -> None:
    """Write the global attributes, the three dimensions, the other variables of the time axis, and the CRS."""
    description, axis = content.description, content.time_axis
    # UDUNITS, which CF requires, has no px, frame or pair.
    if description.length_unit == "m" and description.time_unit == "s" and description.time_axis_unit != "pair":
        file.attrs["Conventions"] = "CF-1.11"
    file.attrs["title"] = f"{description.quantity.capitalize()} field"
    file.attrs.update(description.model_dump(exclude_none=True))

    attributes: dict[str, dict[str, Any]] = {
        "time": {"long_name": "time", "units": description.time_axis_unit},
        "y": {"long_name": "y", "units": description.coordinate_unit, "axis": "Y"},
        "x": {"long_name": "x", "units": description.coordinate_unit, "axis": "X"},
    }
    if crs := content.georeference and content.georeference.crs:
        for axis_attributes in crs.cs_to_cf():
            attributes.get(axis_attributes["axis"].lower(), {}).update(axis_attributes)
        file.create_dataset("crs", data=np.int8(0)).attrs.update(crs.to_cf())
    for index, (name, values) in enumerate(zip(_DIMENSIONS, (axis.times, description.y, description.x), strict=True)):
        coordinate = file.create_dataset(name, data=values, dtype=float)
        coordinate.make_scale(name)
        coordinate.attrs.update(attributes[name] | {"_Netcdf4Dimid": np.int32(index)})

    is_velocity = description.quantity == "velocity"
    frame = _create_dataset(file, "frame", ("time",), np.int32, data=axis.frames)
    frame.attrs["long_name"] = "number of the pair's first frame" if is_velocity else "number of the frame"
    interval = _create_dataset(file, "interval", ("time",), float, data=axis.intervals)
    interval.attrs["long_name"] = "time within the pair" if is_velocity else "time since the reference frame"
    interval.attrs["units"] = description.time_unit
    names = np.array([escape_surrogates(name) for name in axis.names], object)
    _create_dataset(file, "pair", ("time",), h5py.string_dtype(), data=names).attrs["long_name"] = "name of the pair"


def _create_variable(file: h5py.File, name: str, dimensions: tuple[str, ...], content: FieldContent) -> h5py.Dataset:
    """Create the variable `name` of `VARIABLES`, with its attributes."""
    variable = _create_dataset(file, name, dimensions, _DTYPES.get(name, np.float32))
    variable.attrs.update(long_name=content.description.get_long_name(name), units=content.description.get_unit(name))
    if name not in _DTYPES:
        variable.attrs["_FillValue"] = np.array([np.nan], np.float32)
    if name in ("u", "v", "speed"):
        variable.attrs["ancillary_variables"] = "flag uncertainty"
    if name == "flag":
        variable.attrs["flag_masks"] = np.array(list(Flag), np.int8)
        variable.attrs["flag_meanings"] = " ".join(flag.name.lower() for flag in Flag)
    if "crs" in file and "x" in dimensions:
        variable.attrs["grid_mapping"] = "crs"
    return variable


def _create_dataset(file: h5py.File, name: str, dimensions: tuple[str, ...], dtype: Any, data: Any = None) -> Any:
    scales = [file[dimension] for dimension in dimensions]
    dataset = file.create_dataset(name, tuple(map(len, scales)), dtype, data)
    for dimension, scale in zip(dataset.dims, scales, strict=True):
        dimension.attach_scale(scale)
    return dataset
