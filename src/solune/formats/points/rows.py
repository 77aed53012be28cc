"""The rows of a table that are not points to track: totals, statistics, and other sequences' points."""

import re

import numpy as np

from solune.errors import SoluneError
from solune.formats.csv_table import Row, Table, is_number

_SUMMARY_LABEL = re.compile(
    r"((.* )?(sub)?total[es]?|sum|summe|gesamt|somme|suma|mean|average|avg|median|sd|std|stdev|count)( \(.*\))?:?",
    re.IGNORECASE,
)
_EXTREMUM_LABEL = re.compile(r"(min|max)(imum)?:?|\d\d%", re.IGNORECASE)  # may be a point's name, too
_SUM_TOLERANCE = 0.011  # for a total that was rounded to two decimals


def drop_summary_rows(rows: list[Row]) -> list[Row]:
    """Return the rows without those that are labelled as a total or a statistic.

    Args:
        rows: The rows below the header. A word that the first row has in the same column is data, not such a label.
    """
    data_rows = rows[:1]
    data_columns = {
        column for row in data_rows for column, cell in enumerate(row.cells) if _SUMMARY_LABEL.fullmatch(cell)
    }
    is_in_summary = False
    for row in rows[1:]:
        labels = [cell for column, cell in enumerate(row.cells) if column not in data_columns and not is_number(cell)]
        is_summary = any(map(_SUMMARY_LABEL.fullmatch, labels))
        if is_summary and len(data_rows) > 2 and all(map(_has_extremum_label, data_rows[-2:])):
            del data_rows[-2:]  # "Min" and "Max" together are statistics
        is_in_summary = is_summary or (is_in_summary and _has_extremum_label(row))
        if not is_in_summary:
            data_rows.append(row)
    return data_rows


def check_last_row(table: Table, row: Row, positions: np.ndarray) -> None:
    """Raise `SoluneError` if the last point is the sum of the others, and so may be a total without a known label.

    Args:
        table: The table, for the error message.
        row: The last point's row.
        positions: All N×2 points.
    """
    others, last = positions[:-1], positions[-1]
    if len(others) < 2 or not (others > 0).all() or (np.abs(others.sum(axis=0) - last) > _SUM_TOLERANCE).any():
        return
    is_evenly_spaced = np.allclose(np.diff(positions, n=2, axis=0), 0)  # as in (10, 10), (20, 20), (30, 30)
    if not is_evenly_spaced:
        raise table.make_error(row, "is the sum of the rows above; remove it if it is a total, or else move it up")


def select_sequence_rows(table: Table, names: list[str], sequence_name: str | None) -> list[Row]:
    """Return the rows of one sequence, if the table has a `sequence` column, as `solune view` writes it.

    Args:
        table: The table.
        names: Its normalized column names.
        sequence_name: The sequence to select, or None if it is unknown.

    Raises:
        SoluneError: If the table has several sequences or another one, but not `sequence_name`.
    """
    if "sequence" not in names:
        return table.rows
    column = names.index("sequence")
    rows_by_sequence: dict[str, list[Row]] = {}
    for row in table.rows:
        # A leading apostrophe keeps a spreadsheet from evaluating the name.
        rows_by_sequence.setdefault(row.get_cell(column).removeprefix("'"), []).append(row)
    if sequence_name in rows_by_sequence:
        return rows_by_sequence[sequence_name]
    # A sequence's name includes directories only if it was opened together with others.
    matches = [name for name in rows_by_sequence if f"/{name}".endswith(f"/{sequence_name}")]
    if len(matches) == 1:
        return rows_by_sequence[matches[0]]
    is_other_sequence = sequence_name is not None and not all(map(is_number, rows_by_sequence))
    if len(rows_by_sequence) > 1 or is_other_sequence:
        sequences = ", ".join(list(rows_by_sequence)[:3])
        reason = f"has points for the sequences {sequences}; keep the rows of this footage, and remove that column"
        raise SoluneError(reason, table.path)
    return table.rows


def _has_extremum_label(row: Row) -> bool:
    return any(map(_EXTREMUM_LABEL.fullmatch, row.cells))
