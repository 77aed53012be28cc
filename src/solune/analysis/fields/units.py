"""The unit in which a field stores its vectors."""

from solune.errors import SoluneError
from solune.formats.units import convert_unit

_MISSING_SCALES = {"px": "`pixel_size`", "frame": "`interval` or `dates`"}  # by the unit that is used without them


def choose_units(units: str | None, base_units: str) -> str:
    """Validate the option `units`, and return it without spaces.

    Args:
        units: Such as "m/yr" or "mm". None selects `base_units`.
        base_units: What the known scales give: "m" or "px", and for a velocity "/s" or "/frame" after it.

    Raises:
        SoluneError: `units` is unknown, has another dimension, or needs a scale that is unknown.
    """
    if units is None:
        return base_units
    parts, base_parts = [part.strip() for part in str(units).split("/")], base_units.split("/")
    expected = "a velocity such as m/yr, mm/s or um/min" if base_parts[1:] else "a length such as mm, with `reference`"
    if len(parts) != len(base_parts):
        raise SoluneError(f"`units`: expected {expected}, got {units!r}")
    for part, base, physical_base in zip(parts, base_parts, ("m", "s"), strict=False):
        if part != base and not (part.isalpha() and convert_unit(1, part, physical_base)):
            raise SoluneError(f"`units`: expected {expected}, got {units!r}")
        if part != base and base in _MISSING_SCALES:
            raise SoluneError(f"`units`: {units} needs a scale that the footage lacks; pass {_MISSING_SCALES[base]}")
    return "/".join(parts)


def get_unit_size(unit: str, base: str) -> float:
    """Return the size of a length or time unit that `choose_units` accepted.

    Args:
        unit: Such as "mm".
        base: "m", "px", "s" or "frame".

    >>> get_unit_size("min", "s")
    60.0
    """
    size = 1.0 if unit == base else convert_unit(1, unit, base)  # importing Pint takes 0.4 s
    if size is None:
        raise SoluneError(f"cannot convert {unit} to {base}")
    return size
