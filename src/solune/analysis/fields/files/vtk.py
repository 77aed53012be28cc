"""A field as binary legacy VTK. See `snapshots`; `NAME.vtk.series` lists the times for ParaView."""

import glob
import json
from pathlib import Path
from typing import BinaryIO

import numpy as np

from solune.analysis.fields.files.content import FORMAT, INTEGER_VARIABLES, Field, FieldContent, parse_description
from solune.analysis.fields.files.snapshots import (
    get_snapshot_path,
    get_snapshot_pattern,
    read_snapshots,
    write_snapshots,
)
from solune.files import write_atomically
from solune.formats.provenance import format_mark

_DTYPES = {"float": ">f4", "double": ">f8", "int": ">i4", "unsigned_char": "u1"}
_VECTOR_COMPONENTS = {"velocity": ("u", "v"), "displacement": ("u", "v"), "velocity_mean": ("u_mean", "v_mean")}
_MAX_TITLE_LENGTH = 255


def get_companion_patterns(path: Path) -> list[str]:
    """Return the glob patterns of the times of the field `path`, and of their list."""
    return [get_snapshot_pattern(path), glob.escape(f"{path.name}.series")]


def write_file(path: Path, content: FieldContent) -> list[Path]:
    """Write `content` to `path`, and return that path and the one of the list of times, if there is one."""
    write_snapshots(path, content, _write_snapshot)
    if content.description.pairs == 1:
        return [path]
    entries = [
        {"name": get_snapshot_path(path, index).relative_to(path.parent).as_posix(), "time": time}
        for index, time in enumerate(content.time_axis.times.tolist())
    ]
    series, series_path = {"file-series-version": "1.0", "software": format_mark()}, Path(f"{path}.series")
    with write_atomically(series_path) as temporary_path:
        temporary_path.write_text(json.dumps({**series, "files": entries}, indent=1))
    return [path, series_path]


def read_file(path: Path, pair: int | None) -> Field:
    """Read the time at the index `pair` from `path`, or the statistics if `pair` is None."""
    return read_snapshots(path, pair, _read_snapshot)


def _read_snapshot(path: Path, pair: int | None) -> Field:
    with path.open("rb") as file:
        arrays = _read_arrays(file)
    description = parse_description(json.loads(arrays.pop("description").tobytes()) if arrays else {}, path, pair)
    time, frame = arrays.pop("TimeValue", None), int(arrays.pop("frame")[0])
    for vector in _VECTOR_COMPONENTS.keys() & arrays.keys():
        arrays.update(zip(_VECTOR_COMPONENTS[vector], arrays.pop(vector).reshape(-1, 3).T, strict=False))
    grid_arrays = {name: values.reshape(description.shape) for name, values in arrays.items()}
    return Field(description, grid_arrays, None if time is None else float(time[0]), frame)


def _write_snapshot(path: Path, field: Field) -> None:
    description, scalars = field.description, dict(field.arrays)
    (rows, columns), (x_step, y_step) = description.shape, description.cell_size
    vector = "velocity_mean" if field.time is None else description.quantity
    u, v = (scalars.pop(name) for name in _VECTOR_COMPONENTS[vector])
    title = (
        f"{format_mark()}; {FORMAT} {description.format_version}; x right, y up, in {description.coordinate_unit}; "
        f"{description.quantity} in {description.units}; weights {description.weights_sha256[:12]}"
    )
    # Not all readers support arrays of text, so the description is JSON in an array of bytes.
    stored = np.frombuffer(description.model_dump_json(exclude_none=True).encode(), np.uint8)
    metadata = {"description": ("unsigned_char", stored), "frame": ("int", np.array([field.frame]))}
    if field.time is not None:
        metadata["TimeValue"] = ("double", np.array([field.time]))
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        lines = ["# vtk DataFile Version 3.0", title[:_MAX_TITLE_LENGTH], "BINARY", "DATASET STRUCTURED_POINTS"]
        lines += [f"DIMENSIONS {columns} {rows} 1", f"ORIGIN {description.x[0]} {description.y[0]} 0"]
        lines += [f"SPACING {x_step} {y_step} {x_step}", ""]
        file.write("\n".join(lines).encode())
        _write_arrays(file, metadata)
        file.write(f"POINT_DATA {rows * columns}\nVECTORS {vector} float\n".encode())
        file.write(np.stack([u, v, np.zeros_like(u)], axis=-1).astype(_DTYPES["float"]).tobytes() + b"\n")
        _write_arrays(
            file, {name: ("int" if name in INTEGER_VARIABLES else "float", scalars[name]) for name in scalars}
        )


def _write_arrays(file: BinaryIO, arrays: dict[str, tuple[str, np.ndarray]]) -> None:
    file.write(f"FIELD FieldData {len(arrays)}\n".encode())
    for name, (type_name, values) in arrays.items():
        file.write(f"{name} 1 {values.size} {type_name}\n".encode())
        file.write(values.astype(_DTYPES[type_name]).tobytes() + b"\n")


def _read_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    """Return the flat arrays of a `file` that `_write_snapshot` wrote, and none of any other file."""
    file.readline()
    if not file.readline().startswith(format_mark().encode()):
        return {}
    arrays, point_count = {}, 0
    while line := file.readline():
        match line.decode().split():
            case ["POINT_DATA", count]:
                point_count = int(count)
                continue
            case ["VECTORS", name, type_name]:
                size = 3 * point_count
            case [name, "1", count, type_name] if type_name in _DTYPES:
                size = int(count)
            case _:
                continue
        dtype = np.dtype(_DTYPES[type_name])
        arrays[name] = np.frombuffer(file.read(size * dtype.itemsize), dtype, size).astype(dtype.newbyteorder("="))
    return arrays
