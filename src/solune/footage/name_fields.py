"""The numeric fields in a series of file names: their values and roles."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import IntEnum
from itertools import pairwise

from solune.footage.timestamps import TIMESTAMP_MARKER, TIMESTAMP_WORDS


class FieldRole(IntEnum):
    """The meaning of a numeric field. Among the fields that vary, the one with the highest role is time."""

    NOT_TIME = 0  # a depth, channel or position
    LABEL = 1  # a run or camera, which is time only if no other field varies
    PLAIN = 2
    TIME = 3


_TIME_WORDS = {"t", "tp", "time", "timepoint", "frame", "sk"}
_DEPTH_WORDS = {"z", "zpos", "slice", "zslice", "zstack", "zplane"}
# With three or more digits, these label frames instead, such as those of a depth camera.
_AMBIGUOUS_DEPTH_WORDS = {"plane", "depth", "layer", "level"}
# These name an axis in "channel2", but only the subject in "channel_01" and "channel0001".
_AXIS_WORDS = {"ch", "chan", "channel", "plane", "depth", "layer", "level", "pos", "position", "tile", "band", "well"}
# These name an axis in "s2", but may be anything in "s0001".
_SHORT_AXIS_WORDS = {"c", "s", "w", "xy", "cam", "camera", "view"}
_SHORT_LABEL_WORDS = {"b", "m", "p"}  # a band, a tile or a plane, unless they have as many digits as a count
_LABEL_WORDS = {"run", "scene", "series", "seq", "trial", "sample", "take", "exp"}
_NOT_TIME_UNIT = re.compile(r"[_ ]?(um|µm|μm|nm|deg|hpa)(?![a-z])", re.IGNORECASE)
_LAST_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)([-_. =]*)$")

# Acquisition programs with unlabelled fields, and the label for each field index.
_VENDOR_LAYOUTS = (
    (re.compile(r"img_\d{9}_.*_\d{3}"), {0: "t", -1: "z"}),  # Micro-Manager 1.4
    (re.compile(r"Chan[A-D](_\d{3,4}){4}"), {0: "tile", 1: "well", 2: "z", 3: "t"}),  # ThorImage
    (re.compile(r"ZSeries.*_Cycle\d{5}_Ch\d_\d{6}(\.ome)?"), {-3: "t", -1: "z"}),  # Prairie View
)

_TIMESTAMP_DIGITS = 9  # seconds since 1970, or finer
_COUNTER_DIGITS = 3
_MAX_CHANNELS = 9
_EXPONENT = r"(?:[eE][-+]\d{1,3}(?!\d))?"
_NUMBER = re.compile(
    r"([-+]?(?:"
    r"\d\.\d+[eE][-+]?\d{1,3}(?![\d.])"  # 1.5e3
    r"|(?<![^\W_t])\d[eE]\d\d?(?![^\W_]|\.\d)"  # t_1e3, but not s1e3
    rf"|(?<![\d.])\d+[.,p]\d+(?!\.?\d){_EXPONENT}"  # 0.25, 0,25 and 0p25, but not a part of 1.2.3
    rf"|\d+{_EXPONENT}))"
)
_ANY_NUMBER = re.compile(rf"[-+]?\d+(?:[.,p]\d+|[eE][-+]?\d+)*|(?i:{TIMESTAMP_WORDS})")
_PADDED = re.compile(r"-0\d")
_DECIMAL_POINT = re.compile(r"[.,p]")


@dataclass(frozen=True, eq=False)
class NameField:
    """One numeric field in a series of names."""

    values: list[int]  # one per name, scaled to integers
    word: str  # the preceding label, in lower case
    role: FieldRole
    allows_jitter: bool = False  # a measured time, not a counter
    is_short_suffix: bool = False  # one or two digits attached to the label, as in clip1

    @property
    def varies(self) -> bool:
        """Whether the values are not all equal."""
        return min(self.values) != max(self.values)


def get_series_key(stem: str) -> str:
    """Return a key that is equal for all names of one series.

    Args:
        stem: A file name without its suffix.

    >>> get_series_key("snap_0.25") == get_series_key("snap_1e-05") == get_series_key("snap_-2")
    True
    """
    return _ANY_NUMBER.sub("#", stem)


def split_literals(stem: str) -> tuple[str, ...]:
    """Return the text between the numbers of a name.

    Args:
        stem: A file name without its suffix.
    """
    return tuple(_NUMBER.split(stem)[::2])


def infer_role(text: str) -> FieldRole:
    """Return the role of a multi-digit counter.

    Args:
        text: The part of the name that precedes the counter.

    >>> infer_role("cells_z"), infer_role("cells_")
    (<FieldRole.NOT_TIME: 0>, <FieldRole.PLAIN: 2>)
    """
    return _infer_word_and_role(text, "", ["0" * _COUNTER_DIGITS])[1]


def parse_name_fields(stems: list[str]) -> list[NameField]:
    """Parse the numeric fields of a series of names.

    Args:
        stems: Names with equal `split_literals`.

    >>> [(name_field.word, name_field.values) for name_field in parse_name_fields(["z1_t=-0.5", "z1_t=0", "z2_t=0.25"])]
    [('z', [1, 1, 2]), ('t', [-50, 0, 25])]
    """
    start, *later = split_literals(stems[0])
    # An empty literal between two numbers, as in 06-17, means that a digit precedes the dash.
    literals = [start, *(text or "0" for text in later[:-1]), *later[-1:]]
    rows = [_NUMBER.findall(stem) for stem in stems]
    fields = []
    for numbers, (prefix, suffix) in zip(zip(*rows, strict=True), pairwise(literals), strict=True):
        fields += _parse_field(list(numbers), prefix, suffix)
    return _apply_vendor_layout(fields, stems[0])


def _parse_field(numbers: list[str], prefix: str, suffix: str) -> list[NameField]:
    """Parse `numbers` as one field, or as several if their point or hyphen is a separator."""
    unsigned = [number.lstrip("+-") for number in numbers]
    dashes = [int(number.startswith("-")) for number in numbers]
    if any(dashes) and not _is_minus(numbers, prefix):
        # f-1 and f1 are then of different series.
        series = [] if all(dashes) else [NameField(dashes, "", FieldRole.NOT_TIME)]
        return series + _parse_field(unsigned, prefix + "-", suffix)

    parts = [_DECIMAL_POINT.split(number) for number in unsigned]
    if _are_two_numbers(unsigned, parts, prefix):
        point = "p" if any("p" in number for number in unsigned) else "."
        integer_fields = _parse_field([part[0] for part in parts], prefix, point)
        return integer_fields + _parse_field([part[1] for part in parts], point, suffix)

    word, role = _infer_word_and_role(prefix, suffix, unsigned)
    if all(number.isdigit() for number in unsigned):
        values = [int(number) for number in numbers]
        is_timestamp = len(str(max(values))) >= _TIMESTAMP_DIGITS
        is_short_suffix = prefix[-1:].isalpha() and max(map(len, unsigned)) < _COUNTER_DIGITS
        return [NameField(values, word, role, is_timestamp, is_short_suffix)]
    return [
        NameField(_scale_to_integers([_parse_decimal(number) for number in numbers]), word, role, allows_jitter=True)
    ]


def _parse_decimal(number: str) -> Decimal:
    return Decimal(_DECIMAL_POINT.sub(".", number))


def _scale_to_integers(decimals: list[Decimal]) -> list[int]:
    """Scale `decimals` to units of the last digit that varies, so that 1.0, 2.0, 3.0 become 1, 2, 3."""
    decimal_places = max(0, *(-int(decimal.as_tuple().exponent) for decimal in decimals))
    values = [int(decimal.scaleb(decimal_places)) for decimal in decimals]
    while decimal_places and len({value % 10 for value in values}) == 1:
        values = [value // 10 for value in values]
        decimal_places -= 1
    return values


def _is_minus(numbers: list[str], prefix: str) -> bool:
    """Return whether the dash in `numbers` is a minus sign (t-1, t0, t1) and not a hyphen (frame-1, frame-2)."""
    decimals = sorted({_parse_decimal(number) for number in numbers})
    dashed = [number.startswith("-") for number in numbers]
    if all(dashed):
        return 0 not in decimals and _are_all_negative(numbers, prefix)
    if decimals[0] >= 0 or decimals[-1] < 0 or any(number.startswith("+") for number in numbers):
        return True
    # For signed times, the step across zero is similar to the other steps.
    across_zero = next(later - earlier for earlier, later in pairwise(decimals) if earlier < 0 <= later)
    others = [later - earlier for earlier, later in pairwise(decimals) if not earlier < 0 <= later]
    return prefix[-1:] in "_= " or 0 in decimals or across_zero < Decimal("1.5") * max(others, default=across_zero)


def _are_all_negative(numbers: list[str], prefix: str) -> bool:
    """Return whether `numbers` that all have a dash are negative (t=-2, u_-1.5) and not counters (clip_-0001.01)."""
    word = _LAST_WORD.search(prefix)
    has_time_label = bool(word and word[1].lower() in _TIME_WORDS - {"frame"} and word[2])
    if has_time_label or prefix.endswith("="):
        return True
    is_separated = not prefix or prefix.endswith(("_", " "))
    is_decimal = not all(number[1:].isdigit() for number in numbers)
    is_padded = any(_PADDED.match(number) for number in numbers)
    return is_separated and is_decimal and not is_padded


def _are_two_numbers(numbers: list[str], parts: list[list[str]], prefix: str) -> bool:
    """Return whether `numbers` such as 1.9, 1.10 are two counters and not one decimal number."""
    fractions = [part[1] for part in parts if len(part) > 1]
    if len(fractions) < len(parts) or any("e" in number.lower() for number in numbers):
        return False
    # Variable-length decimals have no trailing zero, except in 1.0.
    if len(set(map(len, fractions))) > 1 and any(len(digits) > 1 and digits[-1] == "0" for digits in fractions):
        return True
    if _infer_word_and_role(prefix, "", [part[0] for part in parts])[1] == FieldRole.LABEL:
        return True  # run1.001
    counts = set(map(Decimal, fractions))
    as_decimals = {Decimal(f"0.{digits}") for digits in fractions}
    if any(int(part[0]) for part in parts) and _is_evenly_spaced(counts) and not _is_evenly_spaced(as_decimals):
        return True  # 1.998, 1.1003, 1.1008
    is_count = max(counts) - min(counts) + 1 == len(counts)
    return is_count and prefix[-1:].isalpha() and any("p" in number for number in numbers)  # t1p2: a position


def _is_evenly_spaced(values: set[Decimal]) -> bool:
    return len({later - earlier for earlier, later in pairwise(sorted(values))}) <= 1


def _infer_word_and_role(prefix: str, suffix: str, numbers: list[str]) -> tuple[str, FieldRole]:
    if prefix.endswith(TIMESTAMP_MARKER):
        return "clock", FieldRole.TIME
    match = _LAST_WORD.search(prefix)
    word, is_attached = (match[1].lower(), not match[2].strip("=")) if match else ("", False)
    digits = max(map(len, numbers))
    has_counter_width = digits >= _COUNTER_DIGITS
    if word in _TIME_WORDS:
        return word, FieldRole.TIME
    if word in _DEPTH_WORDS or (word in _AXIS_WORDS and is_attached and digits <= _COUNTER_DIGITS):
        return word, FieldRole.NOT_TIME
    if word in _AMBIGUOUS_DEPTH_WORDS and not has_counter_width:
        return word, FieldRole.NOT_TIME
    if unit := _NOT_TIME_UNIT.match(suffix):
        return unit[1].lower(), FieldRole.NOT_TIME
    # Instruments write cells_w01 or w01_t01. In a bare w01 or cam00, no other field can be the frame index.
    is_entire_name = prefix.lower() == word and not suffix and min(map(len, numbers)) > 1
    has_few_values = not has_counter_width and len(set(numbers)) <= _MAX_CHANNELS
    if word in _SHORT_AXIS_WORDS and is_attached and has_few_values and not is_entire_name:
        return word, FieldRole.NOT_TIME
    if word in _AXIS_WORDS | _SHORT_AXIS_WORDS or (word in _LABEL_WORDS | _SHORT_LABEL_WORDS and not has_counter_width):
        return word, FieldRole.LABEL
    return word, FieldRole.PLAIN


def _apply_vendor_layout(fields: list[NameField], stem: str) -> list[NameField]:
    """Relabel `fields` if `stem` matches one of `_VENDOR_LAYOUTS`."""
    for pattern, words in _VENDOR_LAYOUTS:
        if pattern.fullmatch(stem):
            for index, word in words.items():
                fields[index] = replace(
                    fields[index], word=word, role=FieldRole.TIME if word == "t" else FieldRole.NOT_TIME
                )
    return fields
