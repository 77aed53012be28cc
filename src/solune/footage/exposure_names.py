"""Pairing files whose names mark two exposures: x_a and x_b, run1.LA and run1.LB, frameA_1 and frameB_1."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from solune.errors import SoluneError
from solune.footage.chains import CHAIN_HINT, ChainOptions
from solune.footage.discovery import get_stem
from solune.footage.grouping import format_names, group_by
from solune.footage.similarity import vote_same_scene
from solune.footage.time_axis import suggest_time_axis

_EXPOSURE_MARKERS = (("a", "b"), ("before", "after"), ("pre", "post"), ("first", "second"), ("prev", "next"))
_DIGITS = re.compile(r"\d+")
# Labels that precede a letter that identifies a sequence, and labels that precede one that identifies an exposure.
_SEQUENCE_WORD = re.compile(r"(cam|camera|chan|channel|view|well|(?<![a-z])ch)[-_. ]?$")
_EXPOSURE_WORD = re.compile(r"(frame|im|img|image|exposure|pulse|laser)[-_. ]?$")
_CAMERA_NUMBER = re.compile(r"(cam|camera|c|ch|z)[-_]?/")
_ENDS_IN_LETTER = re.compile(r"(|.*[\d_. -]|.*\.[LR])([abc])", re.IGNORECASE)  # TSI writes .LA and .RA
_NUMBERED_EXPOSURE = re.compile(r"(frame|im|img|image|exposure|pulse|laser)[-_]?([012])(?=\D+\d)", re.IGNORECASE)


def pair_exposures(
    files: list[Path], options: ChainOptions, pairs_requested: bool = False
) -> tuple[list[list[Path]], list[Path]]:
    """Pair the images whose names mark an exposure.

    Args:
        files: The images of one directory, in natural order.
        options: The chaining options.
        pairs_requested: Whether the pairing mode is "pairs".

    Returns:
        The pairs, with an unmatched exposure as a list of one, and the images without an exposure marker.
    """
    pairs: list[list[Path]] = []
    sequences: set[Path] = set()
    for a_files, b_files, prefix, suffix in _find_marked_series(files):
        if _are_exposures(a_files, b_files, prefix, suffix, options, pairs_requested):
            pairs += _match_exposures(a_files, b_files, pairs_requested) or _raise_unmatched_error(a_files, b_files)
        else:
            sequences.update(a_files, b_files)
    assigned = sequences.union(*pairs)
    remaining = [path for path in files if path not in assigned]
    if not pairs_requested:
        pairs += _find_unpaired_exposures(remaining)
    if not options.time_axis:
        pairs += _pair_numbered_exposures(remaining, pairs_requested)
    paired = {path for pair in pairs for path in pair}
    return pairs, [path for path in files if path not in paired]


def _find_marked_series(files: list[Path]) -> Iterator[tuple[list[Path], list[Path], str, str]]:
    """Yield two series of `files` that differ only in an exposure marker, and the marker's prefix and suffix."""
    series = {_get_name_template(group[0]): group for group in group_by(files, _get_name_template)}
    for template in list(series):
        for first, second in _EXPOSURE_MARKERS:
            for index in reversed([match.start() for match in re.finditer(first, template)]):
                prefix, suffix = template[:index], template[index + len(first) :]
                has_third_letter = first == "a" and f"{prefix}c{suffix}" in series  # such as the rows of a well plate
                if template in series and prefix + second + suffix in series and not has_third_letter:
                    yield series.pop(template), series.pop(prefix + second + suffix), prefix, suffix


def _get_name_template(path: Path) -> str:
    """Return the stem of `path` with each number replaced by a slash, which is invalid in file names."""
    return _DIGITS.sub("/", get_stem(path).casefold())


def _parse_numbers(path: Path) -> tuple[int, ...]:
    return tuple(map(int, _DIGITS.findall(get_stem(path))))


def _are_exposures(
    a_files: list[Path], b_files: list[Path], prefix: str, suffix: str, options: ChainOptions, pairs_requested: bool
) -> bool:
    """Return whether a marker identifies exposures. If it precedes the counter, it may identify sequences instead."""
    if _SEQUENCE_WORD.search(prefix):
        return len(a_files) == len(b_files) == 1
    later_numbers = {_parse_numbers(path)[prefix.count("/") :] for path in a_files}
    has_counter_before = len({_parse_numbers(path)[: prefix.count("/")] for path in a_files}) > 1
    only_cameras_after = has_counter_before and "/" not in _CAMERA_NUMBER.sub("", suffix)
    if (len(later_numbers) == 1 or only_cameras_after) and not suffix.startswith("/"):
        return True
    if options.time_axis:
        return False
    pairs = [pair for pair in _match_exposures(a_files, b_files, pairs_requested) if len(pair) == 2]
    if not pairs:
        return False
    is_same_across, is_same_along = vote_same_scene(pairs), vote_same_scene(list(pairwise(a_files)))
    if len(a_files) == 1:
        return is_same_across is not False
    if bool(is_same_across) != bool(is_same_along):
        return bool(is_same_across)
    if pairs_requested or _EXPOSURE_WORD.search(prefix):
        return True
    raise SoluneError(
        f"{a_files[0].name} and {b_files[0].name} may be two exposures or the starts of two "
        f"sequences; pass --pairing pairs for exposures, or {suggest_time_axis(a_files)} for sequences",
        a_files[0].parent,
    )


def _match_exposures(a_files: list[Path], b_files: list[Path], pairs_requested: bool) -> list[list[Path]]:
    """Match `a_files` to `b_files` by their numbers. Return an empty list if the numbers do not determine the match."""
    a_numbers, b_numbers = list(map(_parse_numbers, a_files)), list(map(_parse_numbers, b_files))
    if len(set(a_numbers)) < len(a_files) or len(set(b_numbers)) < len(b_files):
        return []
    offset = _subtract_numbers(b_numbers[0], a_numbers[0])
    if set(a_numbers) & set(b_numbers):
        keys = b_numbers
    elif len(a_files) == len(b_files) == 1:
        return [a_files, b_files]  # more likely two incomplete pairs than one with an offset
    elif offset == _subtract_numbers(b_numbers[-1], a_numbers[-1]):
        keys = [_subtract_numbers(numbers, offset) for numbers in b_numbers]  # B has a constant offset from A
    else:
        # Each exposure may have a time stamp of its own.
        interleaved = [numbers for pair in zip(a_numbers, b_numbers, strict=False) for numbers in pair]
        if len(a_files) != len(b_files) or not (pairs_requested or interleaved == sorted(interleaved)):
            return []
        keys = a_numbers
    unmatched = dict(zip(keys, b_files, strict=True))
    pairs = [
        [path, unmatched.pop(key)] if key in unmatched else [path] for key, path in zip(a_numbers, a_files, strict=True)
    ]
    return pairs + [[path] for path in unmatched.values()]


def _subtract_numbers(numbers: tuple[int, ...], others: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(number - following for number, following in zip(numbers, others, strict=True))


def _raise_unmatched_error(a_files: list[Path], b_files: list[Path]) -> NoReturn:
    raise SoluneError(
        f"cannot match {format_names(a_files)} to {format_names(b_files)} by number; "
        "give the two exposures of a pair the same number, or remove those whose partner is missing",
        a_files[0].parent,
    )


def _find_unpaired_exposures(files: list[Path]) -> list[list[Path]]:
    """Return the A exposures in `files` that have no B, as chains of one, so that A is never paired with A."""
    matches = {path: match for path in files if (match := _ENDS_IN_LETTER.fullmatch(get_stem(path)))}
    if not any(match[2] in "aA" for match in matches.values()):
        return []
    groups = group_by(matches, lambda path: matches[path][1])
    for group in groups:
        if len(group) > 1:
            raise SoluneError(f"{format_names(group)} are not an a/b pair; pass {CHAIN_HINT}", group[0].parent)
    return groups


def _pair_numbered_exposures(files: list[Path], pairs_requested: bool) -> list[list[Path]]:
    """Pair img1_0001 with img2_0001 if their content matches. The names alone may also be two sequences."""
    marked = [path for path in files if _NUMBERED_EXPOSURE.search(get_stem(path))]
    pairs = group_by(marked, lambda path: _NUMBERED_EXPOSURE.sub(r"\1", get_stem(path), count=1))
    if len(pairs) < 2 or any(len(pair) != 2 for pair in pairs) or not vote_same_scene(pairs):
        return []
    is_same_along = vote_same_scene([(current[0], following[0]) for current, following in pairwise(pairs)])
    return pairs if not is_same_along or (pairs_requested and len(pairs) > 2) else []
