"""Conversion of lengths and times, from options and from file metadata, to meters and seconds."""

import math
import re
from functools import cache
from typing import Any

from solune.errors import SoluneError

# Pint parses the unit. The number is parsed here, because Pint has no decimal comma and would evaluate any formula.
_NUMBER = r"(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(rf"(?P<number>{_NUMBER})(?:\s*/\s*(?P<divisor>{_NUMBER}))?\s*(?P<unit>\D*)")
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")  # a decimal comma or a thousands separator
_SIDE_SEPARATOR = re.compile(r"(?<![pP])(?<![pP]i)[xX×](?=\s*[\d.,])")  # but not the x of "px"
# These replace Pint's definitions of "px" as 1/96 inch and of "fps" as feet per second.
_DEFINITIONS = ("pixel = [] = px = pix", "frame = [] = f", "fps = 1 / second = FPS", "@alias hertz = hz = HZ")
_PREFIXES = {1e-3: "k", 1.0: "", 1e3: "m", 1e6: "µ", 1e9: "n"}


@cache
def get_registry() -> Any:
    """Return the shared `pint.UnitRegistry`, in which pixels and frames are dimensionless counts."""
    import pint

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry


def convert_unit(value: float, unit: str, base: str) -> float | None:
    """Convert a value to another unit.

    Args:
        value: The magnitude.
        unit: Its unit, without digits.
        base: The target unit.

    Returns:
        The converted value, or None if `unit` is unknown or has another dimension than `base`.

    >>> convert_unit(2, "msec", "s"), convert_unit(2, "pixel", "m")
    (0.002, None)
    """
    if not unit or any(map(str.isdigit, unit)):
        return None
    try:
        quantity = get_registry().Quantity(float(value), unit)
        if "radian" in dict(quantity.to_root_units().unit_items()):  # Pint would convert rpm to 2π/60 Hz
            return None
        converted = quantity.to(base).magnitude
    except Exception:  # on malformed text, Pint's parser raises anything from AssertionError to TokenError
        return None
    return float(f"{converted:.15g}")  # 50 µm is 5e-05 m, not 4.9999999999999996e-05


def parse_pixel_size(text: str) -> tuple[float, ...]:
    """Parse a pixel size.

    Args:
        text: A length or a pixel density, or two of them as WIDTHxHEIGHT.

    Returns:
        The side, or the width and height, in meters.

    Raises:
        SoluneError: If `text` is not a positive length with a unit.

    >>> parse_pixel_size("50um"), parse_pixel_size("20 px/mm"), parse_pixel_size("0.3x0.4 mm")
    ((5e-05,), (5e-05,), (0.0003, 0.0004))
    """
    message = f"`pixel_size`: expected a length with its unit, such as 50um, 20px/mm or 0.3x0.4mm; got {text!r}"
    sides = [_split_quantity(side, message) for side in _SIDE_SEPARATOR.split(str(text), maxsplit=1)]
    return tuple(_convert_or_invert(number, unit or sides[-1][1], "m", message) for number, unit in sides)


def parse_interval(text: str, option: str = "`interval`") -> float:
    """Parse the time between two frames.

    Args:
        text: A duration or a rate.
        option: The option's name, for the error message.

    Returns:
        The interval in seconds.

    Raises:
        SoluneError: If `text` is not a positive duration or rate with a unit.

    >>> parse_interval("2ms"), parse_interval("500 Hz"), parse_interval("1/500 s"), parse_interval("500fps")
    (0.002, 0.002, 0.002, 0.002)
    """
    message = f"{option}: expected a time or a rate with its unit, such as 2ms, 1/30 s, 500Hz or 25fps; got {text!r}"
    return _convert_or_invert(*_split_quantity(str(text), message), "s", message)


def choose_si_prefix(size: float, unit: str) -> tuple[float, str]:
    """Choose the SI prefix with which a value is between 1 and 1000.

    Args:
        size: A typical magnitude, in `unit`.
        unit: The unit. Only "m", "s" and units that start with "m/" or "s/" get a prefix.

    Returns:
        The factor to multiply values by, and the prefixed unit.

    >>> choose_si_prefix(0.02, "m/s"), choose_si_prefix(0.02, "1/s"), choose_si_prefix(7200, "s")
    ((1000.0, 'mm/s'), (1.0, '1/s'), (1.0, 's'))
    """
    if unit.partition("/")[0] in ("m", "s") and size > 0:
        for factor, prefix in _PREFIXES.items():
            if round(size * factor, 6) >= 1 and not (prefix == "k" and unit == "s"):
                return factor, prefix + unit
    return 1.0, unit


def _convert_or_invert(number: float, unit: str, base: str, message: str) -> float:
    """Convert `number` of `unit`, or else its reciprocal, to `base`. Raise with `message` if neither is possible."""
    unit = f"frame {unit}" if unit.startswith(("/", "per ")) else unit.replace("KHz", "kHz")
    if value := convert_unit(number, unit, base):
        return value
    if inverse := convert_unit(number, unit, f"1/{base}"):
        return float(f"{1 / inverse:.15g}")
    raise SoluneError(message)


def _split_quantity(text: str, message: str) -> tuple[float, str]:
    """Split `text` into a positive number and a unit, or raise with `message`."""
    match = _QUANTITY.fullmatch(" ".join(text.split()))
    if match is None:
        raise SoluneError(message)
    parts = match["number"], match["divisor"] or "1"
    for part in filter(_AMBIGUOUS_COMMA.fullmatch, parts):
        raise SoluneError(f"{message}; write {part} as {part.replace(',', '')} or as {part.replace(',', '.')}")
    number, divisor = (float(part.replace(",", ".")) for part in parts)
    if not (divisor and 0 < number / divisor < math.inf):
        raise SoluneError(f"{message}, which is not a positive number")
    return number / divisor, match["unit"]
