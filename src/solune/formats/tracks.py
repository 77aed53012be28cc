"""Tracks as CSV, with the columns that trackpy and napari look for."""

import csv
from typing import TextIO

import numpy as np

# The first four are trackpy's names, in the order of napari's `add_tracks`. napari opens a file by its axis columns.
COLUMNS = ("particle", "frame", "y", "x", "visible", "axis-0", "axis-1", "axis-2")


class TrackTableWriter:
    """Writes a row for each point in each frame.

    Args:
        file: An open text file, which receives the header at once.
        has_sequence_column: Whether to add a column with the index of the sequence.

    >>> import sys
    >>> TrackTableWriter(sys.stdout).write_frame(7, np.array([[10.0, 20.5]]), np.array([True]))
    particle,frame,y,x,visible,axis-0,axis-1,axis-2
    0,7,20.500,10.000,1,7,20.500,10.000
    """

    def __init__(self, file: TextIO, has_sequence_column: bool = False) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._has_sequence_column = has_sequence_column
        self._writer.writerow([*COLUMNS, "sequence"] if has_sequence_column else COLUMNS)
        self._sequence_index = self._first_particle = self._point_count = 0

    def write_frame(self, frame_number: int, positions: np.ndarray, visible: np.ndarray) -> None:
        """Write the N×2 `positions` (x, y) and the N flags `visible` of the frame `frame_number`."""
        self._point_count = len(positions)
        sequence_cells = [self._sequence_index] if self._has_sequence_column else []
        points = zip(positions.tolist(), visible.tolist(), strict=True)
        for particle, ((x, y), is_visible) in enumerate(points, self._first_particle):
            coordinates = [frame_number, f"{y:.3f}", f"{x:.3f}"]
            self._writer.writerow([particle, *coordinates, int(is_visible), *coordinates, *sequence_cells])

    def end_sequence(self) -> None:
        """Give the points of the next sequence new particle numbers, so that no track joins two sequences."""
        self._sequence_index += 1
        self._first_particle += self._point_count
