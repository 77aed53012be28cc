"""The means of regions against time, as a table or as a figure."""

from pathlib import Path

import numpy as np

from solune.analysis.fields.files.content import Description, escape_surrogates
from solune.analysis.fields.files.csv_table import create_table, format_titles
from solune.analysis.fields.sampling import Arrays
from solune.analysis.fields.strain import STRAIN_COMPONENTS
from solune.visualization.series_plot import plot_series

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_PLOTTED_VARIABLES = {"velocity": ("speed", "u", "v"), "displacement": STRAIN_COMPONENTS}


def write_region_series(
    path: Path, description: Description, times: np.ndarray, names: list[str], means: Arrays
) -> None:
    """Write a .csv table with one row for each time and region, or else a figure.

    Args:
        path: The output file.
        description: Of the field.
        times: T values in its `time_axis_unit`.
        names: Of the K regions.
        means: T×K by variable name.
    """
    names = [" ".join(escape_surrogates(name).split()) for name in names]
    if path.suffix.lower() != ".csv":
        curves = {name: means[name] for name in _PLOTTED_VARIABLES[description.quantity]}
        unit = description.get_unit(next(iter(curves)))
        plot_series(path, times, description.time_axis_unit, curves, unit, names, description.interval)
        return
    with create_table(path, description) as file:
        file.write(f"time [{description.time_axis_unit}],region,{format_titles(description, means)}\n")
        cells = [_quote_text(name) for name in names]
        for time, rows in zip(times, np.stack(list(means.values()), axis=-1), strict=True):
            for cell, values in zip(cells, rows, strict=True):
                numbers = ",".join(f"{value:.6g}" for value in values).replace("nan", "NaN")
                file.write(f"{time:.12g},{cell},{numbers}\n")


def _quote_text(name: str) -> str:
    """Return a one-line `name` as a cell that no spreadsheet evaluates. Unquoted, a # would start a comment.

    >>> print(_quote_text("=1+1"), _quote_text("#2;=b"))
    "'=1+1" "#2;'=b"
    """
    parts = name.split(";")  # where the decimal mark is a comma, a semicolon starts a cell
    text = ";".join(f"'{part}" if part.lstrip('" ').startswith(_FORMULA_PREFIXES) else part for part in parts)
    return '"' + text.replace('"', '""') + '"'
