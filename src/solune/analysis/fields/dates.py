"""The date of each frame, from a list, a text file or the file names."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from solune.errors import SoluneError
from solune.footage.timestamps import parse_timestamps
from solune.formats.decoding import translate_read_errors

FROM_NAMES = "names"

_YEAR = re.compile(r"(?<!\d)(?:18|19|20)\d\d(?!\d)")
_NANOSECONDS_PER_DAY = 86_400 * 10**9
_MIN_DAY_ORDINAL = date(1800, 1, 1).toordinal()  # a smaller timestamp is a time without a date


def parse_dates(dates: Any) -> list[datetime]:
    """Parse a list of ISO 8601 dates. A year or a month stands for its first day.

    Args:
        dates: A sequence of strings, years, dates or datetimes; one comma-separated string; or the path of a text file
            with one date a line.

    Raises:
        SoluneError: An item is no date, or the dates do not increase.

    >>> [str(parsed) for parsed in parse_dates("1953, 1970-08-21T12:30")]
    ['1953-01-01 00:00:00', '1970-08-21 12:30:00']
    """
    if isinstance(dates, str | os.PathLike):
        text = str(dates)
        if "," not in text or os.path.isfile(text):  # noqa: PTH113 (Path rejects a long list as a name)
            path = Path(text).expanduser()
            with translate_read_errors(path, "a list of dates"):
                text = path.read_text(encoding="utf-8-sig")
        dates = [item for item in re.split(r"[,;\n]", text) if item.strip()]
    parsed = [_parse_date(str(item).strip()) for item in dates]
    for earlier, later in pairwise(parsed):
        if later <= earlier:
            raise SoluneError(
                f"`dates`: expected increasing dates, got {later.isoformat()} after {earlier.isoformat()}"
            )
    return parsed


def find_dates_in_names(stems: Sequence[str]) -> list[datetime] | None:
    """Return the increasing dates in file names, or None if there are none or they can be read in several ways.

    Args:
        stems: The names without their suffixes, in the order of the frames.

    >>> [found.year for found in find_dates_in_names(["ortho_1953", "ortho_1970"])]
    [1953, 1970]
    """
    parses = [parse for parse in parse_timestamps(list(stems)) if _is_increasing(parse.times)]
    parses = [parse for parse in parses if parse.times[0] >= _MIN_DAY_ORDINAL * _NANOSECONDS_PER_DAY]
    candidates = [parse.times for parse in parses if parse.is_unambiguous]
    if not candidates:
        candidates = [parse.times for parse in parses if not any(time % _NANOSECONDS_PER_DAY for time in parse.times)]
        for years in zip(*map(_YEAR.findall, stems), strict=False):
            if not candidates and _is_increasing(years):
                return [datetime(int(year), 1, 1) for year in years]
    if len(set(map(tuple, candidates))) != 1:
        return None
    return [datetime.min + timedelta(microseconds=(time - _NANOSECONDS_PER_DAY) // 1000) for time in candidates[0]]


def _is_increasing(values: Sequence[Any]) -> bool:
    return all(earlier < later for earlier, later in pairwise(values))


def _parse_date(text: str) -> datetime:
    """Parse one date. A time with an offset is converted to UTC."""
    completed = f"{text}-01-01"[:10] if re.fullmatch(r"\d{4}(-\d\d)?", text) else text
    try:
        parsed = datetime.fromisoformat(completed)
    except ValueError as error:
        raise SoluneError(
            f"`dates`: expected dates such as 1970, 1970-08-21 or 1970-08-21T12:30, got {text!r}"
        ) from error
    return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
