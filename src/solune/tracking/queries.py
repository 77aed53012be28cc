"""The points to track: from an array, a table or a grid, checked against the frames."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solune.errors import SoluneError
from solune.footage.frame_source import FrameSource
from solune.formats.points import read_points
from solune.tracking.frames import is_inside


class QueryPoints(NamedTuple):
    """Where and when N points are known."""

    frame_indices: np.ndarray  # int N, into the frame source
    positions: np.ndarray  # N×2 (x, y)


def grid_points(size: tuple[int, ...], spacing: float) -> np.ndarray:
    """Return a grid of N×2 points (x, y), row by row, centered in a frame.

    Args:
        size: The height and width of the frame.
        spacing: The distance between neighbors, in px.

    >>> grid_points((21, 41), 20).tolist()
    [[10.0, 10.0], [30.0, 10.0]]
    """
    if not 1 <= spacing < np.inf:
        raise SoluneError(f"`grid`: expected a spacing of at least 1 px, got {spacing}")

    def compute_coordinates(length: int) -> np.ndarray:
        offsets = spacing * np.arange(max(1, length // spacing))
        return offsets + (length - 1 - offsets[-1]) // 2

    return np.dstack(np.meshgrid(*map(compute_coordinates, size[1::-1]))).reshape(-1, 2).astype(float)


def parse_queries(points: Any, source: FrameSource, sequence_name: str | None = None) -> QueryPoints:
    """Return `points` as queries in the frames of `source`.

    Args:
        points: N×2 (x, y) in the first frame, N×3 (frame number, x, y), a data frame with such columns, or a CSV file.
        source: The frames.
        sequence_name: The sequence whose rows to read, if the file has a column of sequence names.

    Raises:
        SoluneError: If a point is outside the frames, or its frame is not in `source`.
    """
    if isinstance(points, str | os.PathLike):
        table, row_numbers = read_points(Path(points).expanduser(), source.files, sequence_name)
    else:
        table, row_numbers = _convert_to_table(points), None

    def describe_row(index: Any) -> str:
        return f"{points}, row {row_numbers[index]}" if row_numbers else f"points, row {index}"

    positions = table[:, -2:]
    if (outside := ~is_inside(positions, source.size)).any():
        x, y = positions[outside.argmax()]
        bounds = f"x runs from 0 to {source.size[1] - 1} and y from 0 to {source.size[0] - 1}"
        raise SoluneError(
            f"{describe_row(outside.argmax())}: x = {x:g}, y = {y:g} is outside the frame, where {bounds}"
        )
    if table.shape[1] == 2:
        return make_queries(positions, None, source)
    numbers, first_rows, inverse = np.unique(table[:, 0], return_index=True, return_inverse=True)
    indices = list(map(source.find_frame_index, numbers, map(describe_row, first_rows)))
    return QueryPoints(np.array(indices)[inverse], positions)


def make_queries(positions: np.ndarray, start: int | None, source: FrameSource) -> QueryPoints:
    """Return the N×2 `positions` as queries in the frame of `source` with the number `start`, or else in its first."""
    index = 0 if start is None else source.find_frame_index(start, "`start`")
    return QueryPoints(np.full(len(positions), index), positions)


def _convert_to_table(points: Any) -> np.ndarray:
    expected = "points: expected N×2 (x, y) or N×3 (frame, x, y)"
    if hasattr(points, "columns") and {"x", "y"} <= set(points.columns):  # trackpy's tables have y before x
        points = points[[name for name in ("frame", "x", "y") if name in points.columns]]
    try:
        table = np.asarray(points, float)
    except (TypeError, ValueError) as error:
        raise SoluneError(f"{expected} ({error})") from error
    if table.ndim != 2 or table.shape[1] not in (2, 3) or len(table) == 0:
        raise SoluneError(f"{expected}, got shape {table.shape}")
    return table
