"""Tables in the CSV dialects of spreadsheets and scientific programs."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from solune.errors import SoluneError

_DELIMITERS = ";\t,| "  # A comma may be a decimal mark, so it comes after the other common delimiters.
_MAX_HEADER_ROW = 1000
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d?,\d{3}")
# A thousands separator is unambiguous if it is a space or an apostrophe, or if the other mark follows as decimal mark.
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)([\s'’](?=\d{3})|,(?=\d{3}\.)|\.(?=\d{3},))")


class Row(NamedTuple):
    """A non-empty row, with its number as a spreadsheet shows it."""

    number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        """Return the text in `column`, which is empty past the end of the row."""
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """The rows of a file: the `preamble` above the header, the `header`'s cells, and the `rows` below it."""

    path: Path
    delimiter: str
    preamble: list[Row]
    header: list[str]
    rows: list[Row]

    def parse_numbers(self, rows: list[Row], columns: list[int]) -> np.ndarray:
        """Return the numbers in some cells, as one array row per table row.

        Args:
            rows: The rows to parse.
            columns: The indices of the columns to parse.

        Raises:
            SoluneError: If a cell is not a number, or its comma may be a decimal mark or a thousands separator.
        """
        cells = []
        for row in rows:
            if any(row.cells[len(self.header) :]):
                raise self.make_error(row, "has more cells than the header; with decimal commas, delimit by semicolons")
            for column in columns:
                text = _THOUSANDS_SEPARATOR.sub("", row.get_cell(column))
                if not is_number(text):
                    raise self.make_error(row, f"{self.header[column]} is {text[:40]!r}, expected a number")
                cells.append(text)
        with_comma = [index for index, text in enumerate(cells) if "," in text]
        is_ambiguous = self.delimiter != ";" and all(_AMBIGUOUS_COMMA.fullmatch(cells[index]) for index in with_comma)
        if with_comma and (is_ambiguous or any("." in text for text in cells)):
            raise self.make_error(
                rows[with_comma[0] // len(columns)],
                f"the comma in {cells[with_comma[0]]} may mark decimals or thousands; "
                "use one decimal mark throughout, and no thousands separator",
            )
        return np.array([float(text.replace(",", ".")) for text in cells]).reshape(len(rows), len(columns))

    def make_error(self, row: Row, reason: str) -> SoluneError:
        """Return the error for `reason`, with the file and the number of `row`."""
        return SoluneError(f"row {row.number}: {reason}", self.path)


def read_table(path: Path, is_header: Callable[[list[str]], bool], default_header: list[str]) -> Table | None:
    """Read a UTF-8 table, with the first delimiter that gives it a header.

    Args:
        path: The file.
        is_header: Returns whether a row's cells are the header.
        default_header: The header of a table that has only numbers, in this many columns.

    Returns:
        The table without empty rows and repeated headers, or None if no header is found.

    Raises:
        SoluneError: If the file is empty or cannot be read as UTF-8 CSV.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SoluneError(f"cannot be read ({error.strerror})", path) from error
    except UnicodeDecodeError as error:
        raise SoluneError("is not UTF-8 text; save it as CSV UTF-8", path) from error
    if not text.strip():
        raise SoluneError("is empty", path)
    for delimiter in filter(text.__contains__, _DELIMITERS):
        rows = _split_rows(path, text, delimiter)
        for index, (_, header) in enumerate(islice(rows, _MAX_HEADER_ROW)):
            # Split at spaces, a title such as "x and y of beads" would pass for a header.
            is_title = delimiter == " " and any(len(row.cells) != len(header) for row in rows[index + 1 : index + 2])
            if is_header(header) and not is_title:
                body = [row for row in rows[index + 1 :] if row.cells != header]
                return Table(path, delimiter, rows[:index], header, body)
        if rows and all(len(cells) == len(default_header) and all(map(is_number, cells)) for _, cells in rows):
            return Table(path, delimiter, [], default_header, rows)
    return None


def is_number(text: str) -> bool:
    """Return whether `text` is a number with a decimal point or comma, and without thousands separators."""
    return _NUMBER.fullmatch(text) is not None


def _split_rows(path: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(text.split("\n"), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [[cell.strip() for cell in cells] for cells in reader]
    except csv.Error as error:
        raise SoluneError(f"row {reader.line_num}: is not CSV ({error})", path) from error
    if delimiter == " ":
        rows = [[cell for cell in cells if cell not in ("", "#")] for cells in rows]
    return [Row(number, cells) for number, cells in enumerate(rows, start=1) if any(cells)]
