"""The names and units in the header of a table of points."""

import re

_MAX_NAME_LENGTH = 80
_UNIT_SUFFIX = re.compile(r"[ _]*[(\[]([^()\[\]]*)[)\]]$|[ _/]*(px|pixels?|[nuµμmc]m|microns?)$", re.IGNORECASE)
_ALIASES = {"position_x": "x", "position_y": "y"}  # TrackMate


def split_column_name(cell: str) -> tuple[str, str]:
    """Split a header cell into a normalized name and a unit, which may be empty.

    Args:
        cell: The cell's text, with or without the "#" that NumPy writes before a header.

    >>> split_column_name("# X (µm)"), split_column_name("y_px"), split_column_name("POSITION_X")
    (('x', 'µm'), ('y', 'px'), ('x', ''))
    """
    name, unit = cell[:_MAX_NAME_LENGTH].lstrip("# "), ""
    if match := _UNIT_SUFFIX.search(name):
        name, unit = name[: match.start()], (match[1] or match[2] or "").strip()
    return _ALIASES.get(name.lower(), name.lower()), unit


def is_point_header(cells: list[str]) -> bool:
    """Return whether a row names coordinate columns.

    Args:
        cells: The row's cells.
    """
    names = {split_column_name(cell)[0] for cell in cells}
    return {"x", "y"} <= names or {"axis-0", "axis-1"} <= names or {"XM", "YM"} <= set(cells)
