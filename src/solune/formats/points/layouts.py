"""Each program's conventions for a table of points: its columns, its unit and its first frame number."""

import re
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from solune.errors import SoluneError
from solune.formats.csv_table import Row, Table, is_number
from solune.formats.points.columns import split_column_name
from solune.formats.points.rows import check_last_row, drop_summary_rows, select_sequence_rows

_FRAME_LIKE_NAME = re.compile(r"t|(time|slice|frame).*")  # may count from 1, or in seconds
_AXIS_TOLERANCE = 0.01  # px, between the x, y and axis columns of an unedited table
_IMAGEJ_MEASUREMENTS = {"Area", "Mean", "StdDev", "Min", "Max", "XM", "YM", "Perim.", "Circ.", "IntDen", "Slice", "Ch"}
_TRACKMATE_EXTRA_HEADER_ROWS = 3  # names, short names and units, from version 7 on
_DEEPLABCUT_IMAGE = re.compile(r"(?:(.*)[/\\])?img(\d+)\.\w+")
_DEEPLABCUT_MIN_LIKELIHOOD = 0.6  # its default `pcutoff`

# What a table without a stated unit is measured in: pixels, the unit of the image's calibration, or either.
ImplicitUnit = Literal["pixel", "image", "ambiguous"]


class PointTable(NamedTuple):
    """The points of a table, before conversion to pixels."""

    positions: np.ndarray  # N×2 (x, y)
    frames: np.ndarray | None  # N, counted from 0
    row_numbers: list[int]
    units: tuple[str, str] = ("", "")  # as stated for x and y
    implicit_unit: ImplicitUnit = "pixel"
    pixel_offset: np.ndarray | float = 0.0  # the coordinate of the first pixel's center, per point or for all


def parse_point_table(table: Table, sequence_name: str | None) -> PointTable:
    """Identify the program that wrote a table by its header, and parse the points.

    Args:
        table: A table whose header satisfies `is_point_header`.
        sequence_name: The sequence whose rows to parse, if the table names several.
    """
    names = _list_names(table)
    table = replace(table, rows=select_sequence_rows(table, names, sequence_name))
    if "coords" in names:
        return _parse_deeplabcut(table)
    if "axis-0" in names:
        return _parse_napari(table)
    if "POSITION_X" in map(str.upper, table.header):
        return _parse_trackmate(table)
    has_row_numbers = names[0] == "" and [row.cells[0] for row in table.rows[:1]] != ["0"]  # pandas counts from 0
    measurement_count = len(_IMAGEJ_MEASUREMENTS.intersection(table.header))
    if {"X", "XM"}.intersection(table.header) and (has_row_numbers or measurement_count > 1):
        return _parse_imagej(table)
    points = _parse_columns(table, "x", "y", "frame")
    if "intensity [photon]" in table.header and points.frames is not None:  # ThunderSTORM
        return points._replace(frames=points.frames - 1, pixel_offset=0.5)
    return points


def _parse_columns(table: Table, x_name: str, y_name: str, frame_name: str | None) -> PointTable:
    """Parse the named columns. `frame_name` may be absent from `table`; None means that there is no frame column."""
    names = _list_names(table)
    if frame_name and frame_name not in names and (name := next(filter(_FRAME_LIKE_NAME.fullmatch, names), None)):
        reason = f"its column {name!r} may say where points start; call it frame and count from 0, or remove it"
        raise SoluneError(reason, table.path)
    selected = [x_name, y_name, *([frame_name] if frame_name in names else [])]
    for name in selected:
        if names.count(name) != 1:
            raise SoluneError(f"has {names.count(name)} columns called {name}, expected one", table.path)
    columns = [names.index(name) for name in selected]
    rows = drop_summary_rows(table.rows)
    if not rows:
        raise SoluneError("has no points under its header", table.path)
    values = table.parse_numbers(rows, columns)
    check_last_row(table, rows[-1], values[:, :2])
    x_unit, y_unit = (split_column_name(table.header[column])[1] for column in columns[:2])
    frames = values[:, 2] if len(columns) == 3 else None
    return PointTable(values[:, :2], frames, [row.number for row in rows], (x_unit or y_unit, y_unit or x_unit))


def _parse_napari(table: Table) -> PointTable:
    """Parse the columns `axis-N`, which are ([frame,] y, x). Moving a point in napari changes only these."""
    names = _list_names(table)
    axes = sorted(name for name in names if name.startswith("axis-"))
    if len(axes) not in (2, 3):
        raise SoluneError(
            f"has {len(axes)} axis columns, expected (y, x) or (frame, y, x); remove the others", table.path
        )
    points = _parse_columns(table, axes[-1], axes[-2], axes[0] if len(axes) == 3 else "frame")
    if names[0] == "index" or not {"x", "y"} <= set(names):  # napari writes an index first
        return points
    # `solune track` writes both sets of columns, and either may have been edited since.
    xy_points = _parse_columns(table, "x", "y", "frame" if "frame" in names else None)
    differs = (np.abs(xy_points.positions - points.positions) > _AXIS_TOLERANCE).any(axis=1)
    if xy_points.frames is not None and points.frames is not None:
        differs |= xy_points.frames != points.frames
    if differs.any():
        reason = "frame, x and y differ from the axis columns; remove the columns that are out of date"
        raise SoluneError(f"row {points.row_numbers[differs.argmax()]}: {reason}", table.path)
    return points


def _parse_trackmate(table: Table) -> PointTable:
    """Parse a table of spots. It counts frames from 0, and is in the image's unit."""
    extra_rows = [row for row in table.rows[:_TRACKMATE_EXTRA_HEADER_ROWS] if not _has_number(row)]
    points = _parse_columns(replace(table, rows=table.rows[len(extra_rows) :]), "x", "y", "frame")
    for row in extra_rows:
        x_unit, y_unit = (split_column_name(row.get_cell(column))[1] for column in map(_list_names(table).index, "xy"))
        if x_unit:
            return points._replace(units=(x_unit, y_unit or x_unit))
    return points._replace(implicit_unit="image")


def _parse_imagej(table: Table) -> PointTable:
    """Parse a Results table. It counts frames from 1, and is in the image's unit."""
    names = _list_names(table)
    frame_name = "slice" if "slice" in names and "frame" not in names else "frame"
    x_name, y_name = ("x", "y") if "x" in names else ("xm", "ym")
    points = _parse_columns(table, x_name, y_name, frame_name)
    # A column called "frame", or with a 0, has been converted by the user.
    if points.frames is not None and "frame" not in table.header and points.frames.min() >= 1:
        points = points._replace(frames=points.frames - 1)
    if "Area" in table.header:  # a region's centroid is measured from the first pixel's corner, a point is not
        areas = table.parse_numbers(drop_summary_rows(table.rows), [table.header.index("Area")])
        points = points._replace(pixel_offset=0.5 * (areas > 0))
    # With no measurement, it may be the list of Find Maxima, which is in pixels, or another program's table.
    is_measured = not _IMAGEJ_MEASUREMENTS.isdisjoint(table.header)
    return points._replace(implicit_unit="image" if is_measured else "ambiguous")


def _parse_deeplabcut(table: Table) -> PointTable:
    """Parse labels or predictions: a row per frame, with x, y and any likelihood for each body part."""
    x_columns = [column for column, name in enumerate(table.header) if name == "x"]
    frames = _parse_deeplabcut_frames(table)
    points = []
    for column in x_columns:
        has_likelihood = table.header[column + 2 : column + 3] == ["likelihood"]
        rows = [row for row in table.rows if row.get_cell(column).lower() not in ("", "nan")]
        values = table.parse_numbers(rows, list(range(column, column + 2 + has_likelihood)))
        points += [
            (row.number, column, frames[row.number], x, y)
            for row, (x, y, *likelihood) in zip(rows, values.tolist(), strict=True)
            if not likelihood or likelihood[0] >= _DEEPLABCUT_MIN_LIKELIHOOD
        ]
    if not points:
        raise SoluneError("has no labelled or likely DeepLabCut points", table.path)
    values = np.array(sorted(points))
    return PointTable(values[:, 3:], values[:, 2], values[:, 0].astype(int).tolist())


def _parse_deeplabcut_frames(table: Table) -> dict[int, int]:
    """Return each row's frame by row number, from its index cells: a number or an image's path."""
    index_columns = [column for column, name in enumerate(table.header) if name not in ("x", "y", "likelihood")]
    frames, videos = {}, set()
    for row in table.rows:
        index = "/".join(filter(None, map(row.get_cell, index_columns)))
        match = _DEEPLABCUT_IMAGE.fullmatch(index)
        if not match and not index.isdecimal():
            raise table.make_error(row, f"expected a DeepLabCut frame number or img0000.png, got {index[:60]!r}")
        frames[row.number] = int(match[2] if match else index)
        videos.add(match[1] if match else None)
        if len(videos) > 1:
            raise table.make_error(row, "has DeepLabCut labels of a second video; keep the rows of one")
    return frames


def _list_names(table: Table) -> list[str]:
    return [split_column_name(cell)[0] for cell in table.header]


def _has_number(row: Row) -> bool:
    return any(map(is_number, row.cells))
