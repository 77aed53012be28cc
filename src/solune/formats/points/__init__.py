"""Query points from tables: plain CSV, and the exports of napari, ImageJ, TrackMate and DeepLabCut."""

from pathlib import Path

import numpy as np

from solune.errors import SoluneError
from solune.formats.clips import Clip
from solune.formats.csv_table import read_table
from solune.formats.points.columns import is_point_header
from solune.formats.points.layouts import parse_point_table
from solune.formats.points.scaling import convert_to_pixels


def read_points(
    path: Path, source: Clip | list[Path] | None = None, sequence_name: str | None = None
) -> tuple[np.ndarray, list[int]]:
    """Read a table of points.

    Args:
        path: The CSV file.
        source: The frames that the points were marked on. Their pixel size converts coordinates in a length unit.
        sequence_name: The sequence whose points to read, if the table has a `sequence` column of names.

    Returns:
        N×2 (x, y) or N×3 (frame, x, y) points, in pixels and frames from 0, and each point's row number.

    Raises:
        SoluneError: If the table is invalid or ambiguous.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = Path(directory, "points.csv").write_text("Beads\\n\\nName;Y;X\\nleft;20;10,5\\n")
    ...     read_points(Path(directory, "points.csv"))
    (array([[10.5, 20. ]]), [4])
    """
    # A table without a header must have two columns: the first of three might be a frame or an identifier.
    table = read_table(path, is_point_header, default_header=["x", "y"])
    if table is None:
        raise SoluneError(
            "found no columns x and y; name the columns x and y, and frame if the points do not all start in the first",
            path,
        )
    points = parse_point_table(table, sequence_name)
    positions = convert_to_pixels(points, path, source)
    return (positions if points.frames is None else np.column_stack([points.frames, positions])), points.row_numbers
