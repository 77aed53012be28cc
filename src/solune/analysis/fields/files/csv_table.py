"""A field as CSV: the description in lines that start with #, a header, and one row for each vector.

The statistics of several pairs are in a second file, `NAME_mean.csv`.
"""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO
from urllib.parse import quote, unquote

import numpy as np

from solune.analysis.fields.files.content import INTEGER_VARIABLES, Description, Field, FieldContent, parse_description
from solune.analysis.fields.sampling import Arrays
from solune.files import write_atomically

_UNESCAPED_CHARACTERS = " /:()'+"  # not commas, semicolons or line ends, which would start a cell with a user's text


def get_companion_patterns(path: Path) -> list[str]:
    """Return the glob pattern of the statistics of the field `path`."""
    return [glob.escape(_get_statistics_path(path).name)]


def write_file(path: Path, content: FieldContent) -> list[Path]:
    """Write `content` to `path`, and return the paths that were written."""
    description = content.description
    with create_table(path, description) as file:
        for index, field in enumerate(content.fields):
            if index == 0:
                file.write(f"time [{description.time_axis_unit}],frame,{_format_header(description, field.arrays)}\n")
            _write_rows(file, f"{field.time:.12g},{field.frame},", description, field.arrays)
    if description.pairs == 1 or not (statistics := content.compute_statistics()):
        return [path]
    with create_table(_get_statistics_path(path), description) as file:
        file.write(f"{_format_header(description, statistics)}\n")
        _write_rows(file, "", description, statistics)
    return [path, _get_statistics_path(path)]


def read_file(path: Path, pair: int | None) -> Field:
    """Read the time at the index `pair` from `path`, or the statistics if `pair` is None."""
    stored = {}
    with path.open(encoding="utf-8-sig") as file:
        while (line := file.readline()).startswith("# "):
            name, _, value = line[2:].rstrip("\n").partition(": ")
            stored[name] = unquote(value)
        description = parse_description(stored, path, pair)
        names = [title.partition(" [")[0] for title in line.strip().split(",")]
        is_statistics = "samples" in names
        if pair is None and not is_statistics:
            return read_file(_get_statistics_path(path), None)
        row_count = description.shape[0] * description.shape[1]
        start = 0 if pair is None or is_statistics else pair % description.pairs * row_count
        rows = np.loadtxt(islice(file, start, start + row_count), delimiter=",", ndmin=2)
    columns = list(zip(names, rows.T.reshape(-1, *description.shape), strict=True))[names.index("y") + 1 :]
    arrays = {name: values.astype(int) if name in INTEGER_VARIABLES else values for name, values in columns}
    return Field(description, arrays) if is_statistics else Field(description, arrays, rows[0, 0], int(rows[0, 1]))


@contextmanager
def create_table(path: Path, description: Description) -> Iterator[TextIO]:
    """Open the CSV file `path` for writing, after the comment lines with `description`."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        for name, value in description.model_dump(exclude_none=True).items():
            file.write(f"# {name}: {value if name == 'software' else quote(str(value), _UNESCAPED_CHARACTERS)}\n")
        yield file


def format_titles(description: Description, names: Iterable[str]) -> str:
    """Return the column titles of the variables `names`, with the units that `description` gives them."""
    units = {name: description.get_unit(name) for name in names}
    return ",".join(name if unit == "1" else f"{name} [{unit}]" for name, unit in units.items())


def _get_statistics_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}_mean")


def _format_header(description: Description, names: Iterable[str]) -> str:
    return f"x [{description.coordinate_unit}],y [{description.coordinate_unit}],{format_titles(description, names)}"


def _write_rows(file: TextIO, prefix: str, description: Description, arrays: Arrays) -> None:
    columns = [*np.meshgrid(description.x, description.y), *arrays.values()]
    template = prefix + ",".join(["%.12g"] * 2 + ["%.7g"] * len(arrays)) + "\n"  # map coordinates have many digits
    for grid_row in np.stack(columns, axis=-1):  # formatting a grid row at once is twice as fast as `np.savetxt`
        text = (template * len(grid_row)) % tuple(grid_row.ravel().tolist())
        file.write(text.replace("nan", "NaN"))
