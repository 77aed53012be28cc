"""Timestamps in file names.

Digits are ambiguous: 1455 may be a frame number or 14:55. This module yields every format in which all names of a
series are valid timestamps, and `chains` selects the one that chains best.
"""

import calendar
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

TIMESTAMP_MARKER = "/"  # precedes a timestamp in a rewritten stem; invalid in file names, so it is unambiguous

_SECOND = 10**9  # timestamps are integer nanoseconds
_UNITS = {"days": 86_400 * _SECOND, "hour": 3600 * _SECOND, "minute": 60 * _SECOND, "second": _SECOND}
_DAY = _UNITS["days"]
_MAX_VALUES = {"hour": 24, "minute": 59, "second": 60}  # some archives end a day with 24:00, and there are leap seconds

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?"
)
# Words that are part of a timestamp, and so may vary within a series.
TIMESTAMP_WORDS = rf"(?<![a-z])(?:{_MONTH_NAME}|[ap]m)(?![a-z])"

_YEAR = r"(?P<year>(?:18|19|20|21)\d\d)"
_NAMED_MONTH = rf"[-_. ]?(?P<month>{_MONTH_NAME})[-_. ]?"
_DAY_FIRST = (
    rf"(?P<day>\d\d?)[-_. ](?P<month>\d\d?)[-_. ]{_YEAR}",  # 31.12.2020
    rf"(?P<day>\d\d)(?P<month>\d\d){_YEAR}",
)
_MONTH_FIRST = (
    rf"(?P<month>\d\d?)[-_. ](?P<day>\d\d?)[-_. ]{_YEAR}",  # 12-31-2020
    rf"(?P<month>\d\d)(?P<day>\d\d){_YEAR}",
)
_FULL_DATES = (
    rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",  # 20201231
    rf"{_YEAR}[-_. y](?P<month>\d\d?)[-_. m](?P<day>\d\d?)d?",  # 2020-12-31, 2020y12m31d
    rf"{_YEAR}{_NAMED_MONTH}(?P<day>\d\d?)",  # 2020-Dec-31
    rf"(?P<day>\d\d?){_NAMED_MONTH}{_YEAR}",  # 31Dec2020
    rf"{_NAMED_MONTH}(?P<day>\d\d?),?[-_. ]{_YEAR}",  # Dec 31, 2020
    *_DAY_FIRST,
    *_MONTH_FIRST,
)
# Date formats that plain numbers often match by chance.
_SHORT_DATES = (
    rf"{_YEAR}[-_.]?(?P<day_of_year>\d\d\d)",  # 2020366, common in satellite data
    r"(?P<year>\d\d)[-_.]?(?P<month>\d\d)[-_.]?(?P<day>\d\d)",  # 201231
    r"(?P<day>\d\d)[-_.](?P<month>\d\d)[-_.](?P<year>\d\d)",  # 31.12.20
    r"(?P<month>\d\d)[-_.](?P<day>\d\d)[-_.](?P<year>\d\d)",  # 12-31-20
    r"(?P<days>\d+)d",  # 01d12h30m, since the start
)
_MONTHLY = (rf"{_YEAR}[-_.]?(?P<month>\d\d)", rf"{_YEAR}{_NAMED_MONTH}", rf"{_NAMED_MONTH}{_YEAR}")

_DATE_TO_TIME = r"[-_. ,]*(?:t|[a-zà]{1,2}[ _])?[-_. ]*?"  # "T", or a word such as "at"
_AM_PM = r"(?:[\s_]?(?P<half>[ap])m(?![a-z]))?"
_FRACTION = r"(?:(?:[.,]|[-_](?=(?:\d\d\d)+(?!\d)))(?P<fraction>\d{1,9}))?"
# Highest resolution first.
_TIMES_OF_DAY = (
    rf"(?P<hour>\d\d?)(?P<mark>[-_.:])(?P<minute>\d\d)(?P=mark)(?P<second>\d\d){_FRACTION}",  # 14.45.30
    rf"(?P<hour>\d+)h[-_ ]?(?P<minute>\d\d?)m(?:in)?[-_ ]?(?P<second>\d\d?)s?{_FRACTION}",  # 14h45m30s
    rf"(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d){_FRACTION}",  # 144530
    r"(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)(?P<fraction>\d{1,9})",  # 144530123
    r"(?P<hour>\d\d)(?P<minute>\d\d)",  # 1445
    r"(?P<hour>\d\d?)[-_.:h](?P<minute>\d\d)",  # 14-45
    r"(?P<hour>\d\d?)",
)


@dataclass(frozen=True)
class TimestampParse:
    """One interpretation of the timestamps in a series of names."""

    stems: list[str]  # with the timestamp rewritten as TIMESTAMP_MARKER and an integer at the names' resolution
    times: list[int]  # in nanoseconds; the proleptic Gregorian day ordinal counts the days
    span: int  # from the earliest to the latest, in nanoseconds
    is_unambiguous: bool  # the format cannot be a plain number
    allows_jitter: bool  # a measured time, whose steps need not be equal
    is_day_month_ambiguous: bool = False


def parse_timestamps(stems: list[str]) -> Iterator[TimestampParse]:
    """Yield each format in which all stems contain valid timestamps that are not all equal, the most likely first.

    Args:
        stems: The file names of one series, without suffixes.

    >>> next(parse_timestamps(["radar_2355", "radar_0000", "radar_0005"])).stems
    ['radar_/1435_', 'radar_/1440_', 'radar_/1445_']
    """
    for day in (*_FULL_DATES, *_SHORT_DATES):
        patterns = [f"{day}{_DATE_TO_TIME}{time}{_AM_PM}" for time in _TIMES_OF_DAY]
        yield from _parse_first_matching_format(stems, [*patterns, day], day)
    yield from _parse_first_matching_format(stems, list(_MONTHLY))
    yield from _parse_first_matching_format(stems, [time + _AM_PM for time in _TIMES_OF_DAY[:-1]])


def _parse_first_matching_format(
    stems: list[str], patterns: list[str], date_pattern: str = ""
) -> Iterator[TimestampParse]:
    for pattern in patterns:
        matches = _find_varying_matches(stems, re.compile(rf"(?<!\d){pattern}(?!\d)", re.IGNORECASE))
        try:
            times = [_compute_nanoseconds(match.groupdict()) for match in matches]
        except ValueError:
            continue
        if not times:
            continue
        fields = matches[0].groupdict()
        if not date_pattern and "hour" in fields:
            times = _unwrap_midnight(times)
        unit = _get_resolution(matches)
        counts = [time // unit for time in times]
        if pattern in _MONTHLY:
            counts = [12 * int(match["year"]) + _parse_month(match["month"]) for match in matches]
        is_unambiguous = date_pattern in _FULL_DATES or bool(fields.get("half")) or fields.get("mark") == ":"
        yield TimestampParse(
            stems=[_rewrite_stem(match, count) for match, count in zip(matches, counts, strict=True)],
            times=times,
            span=max(times) - min(times),
            is_unambiguous=is_unambiguous,
            allows_jitter=is_unambiguous or len(matches[0][0]) >= len("14.45.30"),
            is_day_month_ambiguous=date_pattern in _DAY_FIRST + _MONTH_FIRST,
        )
        return


def _find_varying_matches(stems: list[str], pattern: re.Pattern[str]) -> list[re.Match[str]]:
    """Return each stem's first match of `pattern` that varies across `stems`. A constant start time may precede it."""
    if not pattern.search(stems[0]):
        return []
    for matches in zip(*(pattern.finditer(stem) for stem in stems), strict=False):
        if len({match[0] for match in matches}) > 1:
            return list(matches)
    return []


def _rewrite_stem(match: re.Match[str], count: int) -> str:
    return f"{match.string[: match.start()]}{TIMESTAMP_MARKER}{count}_{match.string[match.end() :]}"


def _compute_nanoseconds(fields: dict[str, str | None]) -> int:
    """Return the timestamp for the matched `fields`. Raises `ValueError` if the date or time is invalid."""
    numbers = {name: int(text) for name in _UNITS if (text := fields.get(name))}
    if any(numbers.get(name, 0) > limit for name, limit in _MAX_VALUES.items()):
        raise ValueError("invalid time of day")
    if half := fields.get("half"):
        numbers["hour"] = numbers["hour"] % 12 + (12 if half in "pP" else 0)
    fraction = int((fields.get("fraction") or "").ljust(9, "0"))
    return _compute_day_ordinal(fields) * _DAY + sum(count * _UNITS[name] for name, count in numbers.items()) + fraction


def _compute_day_ordinal(fields: dict[str, str | None]) -> int:
    if not (digits := fields.get("year")):
        return 0
    year = int(digits)
    if len(digits) == 2:
        year += 1900 if year >= 69 else 2000  # the POSIX convention
    if day_of_year := fields.get("day_of_year"):
        if not 1 <= int(day_of_year) <= 365 + calendar.isleap(year):
            raise ValueError("invalid day of year")
        return date(year, 1, 1).toordinal() + int(day_of_year) - 1
    return date(year, _parse_month(fields["month"] or ""), int(fields.get("day") or 1)).toordinal()


def _parse_month(text: str) -> int:
    return int(text) if text.isdigit() else _MONTHS.index(text[:3].lower()) + 1


def _get_resolution(matches: list[re.Match[str]]) -> int:
    fields = matches[0].groupdict()
    if "fraction" in fields:
        return _SECOND // 10 ** max(len(match["fraction"] or "") for match in matches)
    return min((unit for name, unit in _UNITS.items() if name in fields), default=_DAY)


def _unwrap_midnight(times: list[int]) -> list[int]:
    """Treat the longest gap in dateless `times` as the recording's start, and add a day to earlier times."""
    ordered = sorted(set(times))
    times_by_gap = {later - earlier: later for earlier, later in pairwise(ordered)}
    max_gap = max(times_by_gap, default=0)
    overnight_gap = ordered[0] + _DAY - ordered[-1]
    if max_gap <= max(overnight_gap, _DAY // 2) or overnight_gap <= 0:
        return times
    return [time + _DAY if time < times_by_gap[max_gap] else time for time in times]
