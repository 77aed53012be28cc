"""Units and dates for figures and messages, chosen so that the numbers are easy to read."""

from datetime import datetime

from solune.formats.units import choose_si_prefix

_DATE_UNIT_PREFIX = "seconds since "
_DAY = 86_400  # s
# Each time unit's length in seconds, and the shortest duration for which it is chosen.
_TIME_UNITS = {"yr": (365.25 * _DAY, 180 * _DAY), "d": (_DAY, _DAY), "h": (3600, 3600), "min": (60, 120)}


def choose_readable_unit(magnitude: float, unit: str, interval: float = 0) -> tuple[float, str]:
    """Return the factor to multiply values by, and their new unit. A unit other than SI base units stays as it is.

    Args:
        magnitude: A typical value, in `unit`.
        unit: Such as "m", "s", "m/s" or "1/s".
        interval: The seconds between frames, which select the time unit of a rate.

    >>> choose_readable_unit(7200, "s")[1], choose_readable_unit(2e-8, "m/s", interval=17 * 365 * 86400)[1]
    ('h', 'mm/yr')
    """
    numerator, _, denominator = unit.partition("/")
    duration = (
        abs(magnitude) if unit == "s" else interval if denominator == "s" and numerator in ("m", "px", "1") else 0
    )
    for name, (seconds, min_duration) in _TIME_UNITS.items():
        if duration >= min_duration:
            if unit == "s":
                return 1 / seconds, name
            factor, prefixed = choose_si_prefix(magnitude * seconds, f"{numerator}/{name}")
            return factor * seconds, prefixed
    return choose_si_prefix(abs(magnitude), unit) if denominator in ("", "s", "frame") else (1, unit)


def format_quantity(value: float, unit: str) -> str:
    """Format a length in "m" or a duration in "s".

    Args:
        value: The magnitude.
        unit: Its unit.

    >>> format_quantity(5e-5, "m"), format_quantity(3.15576e8, "s")
    ('50 µm', '10 yr')
    """
    factor, readable_unit = choose_readable_unit(value, unit)
    return f"{value * factor:.5g} {readable_unit}"


def parse_start_date(time_unit: str) -> datetime | None:
    """Return the date in a `time_unit` of the form "seconds since DATE", or None for any other unit."""
    date_text = time_unit.removeprefix(_DATE_UNIT_PREFIX)
    return None if date_text == time_unit else datetime.fromisoformat(date_text)


def format_date(date: datetime) -> str:
    """Format `date` without a time of midnight, and the start of a year as that year.

    >>> format_date(datetime(1953, 1, 1)), format_date(datetime(1970, 8, 21))
    ('1953', '1970-08-21')
    """
    return date.isoformat(" ", "seconds").removesuffix(" 00:00:00").removesuffix("-01-01")
