"""The layout of formats in which a file holds one time.

A field of one pair is `NAME.SUFFIX`. Otherwise the times are `NAME_pairs/000000.SUFFIX` and so on, and `NAME.SUFFIX`
has the statistics or, of a displacement field, the last frame.
"""

import glob
from collections.abc import Callable
from pathlib import Path

from solune.analysis.fields.files.content import Field, FieldContent
from solune.errors import SoluneError


def get_snapshot_path(path: Path, index: int) -> Path:
    """Return the file for the time at `index` of the field `path`."""
    return path.with_name(f"{path.stem}_pairs") / f"{index:06}{path.suffix.lower()}"


def get_snapshot_pattern(path: Path) -> str:
    """Return the glob pattern of all times of the field `path`, relative to its directory."""
    return f"{glob.escape(path.stem)}_pairs/{'[0-9]' * 6}{path.suffix.lower()}"


def write_snapshots(path: Path, content: FieldContent, write_snapshot: Callable[[Path, Field], None]) -> None:
    """Write the files of the field `path` with `content`, calling `write_snapshot` for each."""
    description = content.description
    for index, field in enumerate(content.fields):
        if description.pairs > 1:
            write_snapshot(get_snapshot_path(path, index), field)
    statistics = description.pairs > 1 and content.compute_statistics()
    write_snapshot(path, Field(description, statistics) if statistics else field)


def read_snapshots(path: Path, pair: int | None, read_snapshot: Callable[[Path, int | None], Field]) -> Field:
    """Read the time at the index `pair` of the field `path`, or its statistics, by calling `read_snapshot`."""
    field = read_snapshot(path, pair)
    if pair is not None:
        snapshot_path = get_snapshot_path(path, pair % field.description.pairs)
        if field.time is None or (field.description.pairs > 1 and snapshot_path.exists()):
            return read_snapshot(snapshot_path, pair)
    if field.time is not None and pair not in (0, -1):
        raise SoluneError("is one pair of several; name the field's own file, beside its _pairs directory", path)
    return field
