"""Selecting the number in a series of file names that is time: by option, by label, or by the frames' content."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

from solune.errors import SoluneError
from solune.footage.discovery import get_stem
from solune.footage.grouping import format_names, group_by
from solune.footage.name_fields import FieldRole, NameField, parse_name_fields, split_literals
from solune.footage.similarity import vote_same_scene
from solune.formats.images import read_image

# KITTI's 000002_10 and x_img1: the last number is the frame index, even if a glob selected only one value of it.
_ENDS_IN_FRAME = re.compile(r"\d{6}_\d\d|.*[_. -]img[12]", re.IGNORECASE)
_KITTI_FRAME_NUMBERS = {10, 11}
_IMAGE_WORDS = {"im", "img", "image"}


def find_requested_field(fields: list[NameField], time_axis: str | None) -> NameField | None:
    """Return the varying field that the option `time_axis` selects, or None.

    Args:
        fields: The numeric fields of a series of names.
        time_axis: A field's label, its index from 0, "last", or None.
    """
    if not time_axis:
        return None
    label = str(len(fields) - 1) if time_axis == "last" else time_axis.lower()
    matching = [item for index, item in enumerate(fields) if label in (item.word, str(index)) and item.varies]
    return matching[0] if len(matching) == 1 else None


def has_frame_suffix(files: list[Path]) -> bool:
    """Return whether the names end in a frame index by a dataset's convention.

    Args:
        files: The images of one series.
    """
    return all(_ENDS_IN_FRAME.fullmatch(get_stem(path)) for path in files)


def infer_time_field(files: list[Path], fields: list[NameField]) -> NameField:
    """Return the field that the names indicate as time: the last that varies, unless the labels indicate another.

    Args:
        files: The images of one series.
        fields: The numeric fields of their names.

    Raises:
        SoluneError: If the labels rule out all fields, or indicate two.
    """
    varying = [name_field for name_field in fields if name_field.varies]
    if not varying:
        return fields[-1]
    candidates = [name_field for name_field in varying if name_field.role >= FieldRole.PLAIN]
    candidates = candidates or [name_field for name_field in varying if name_field.role == FieldRole.LABEL]
    if not candidates:
        words = " and ".join(dict.fromkeys(f"'{name_field.word}'" for name_field in varying))
        raise SoluneError(
            f"{format_names(files)} differ only in {words}, a depth, channel or position and not "
            f"time; if it does count time, pass {_format_axis_options(varying, fields)}",
            files[0].parent,
        )
    last = candidates[-1]
    for time_field in (name_field for name_field in candidates[:-1] if name_field.role == FieldRole.TIME):
        if is_covarying(last, time_field):
            return time_field
        if last.role == FieldRole.TIME or last.word in _IMAGE_WORDS:
            continue
        if time_field.word == "clock":
            # A number after a date indexes that day's frames, unless it has a label and few values (a radar sweep).
            if last.word and len(set(last.values)) < len(set(time_field.values)):
                return time_field
        else:
            pairs_hint = ", or --pairing pairs (disjoint pairs)" if len(set(last.values)) == 2 else ""
            raise SoluneError(
                f"either of two numbers may count time in {format_names(files)}; "
                f"pass {_format_axis_options([time_field, last], fields)}{pairs_hint if len(files) % 2 == 0 else ''}",
                files[0].parent,
            )
    return last


def suggest_time_axis(files: list[Path]) -> str:
    """Return the `--time-axis` option that selects the field most likely to be time.

    Args:
        files: The images of one series.
    """
    stems = group_by((get_stem(path) for path in files), split_literals)[0]
    fields = parse_name_fields(stems)
    varying = [name_field for name_field in reversed(fields) if name_field.varies] or fields
    return _format_axis_options([max(varying, key=lambda name_field: name_field.role)], fields)


def _format_axis_options(choices: list[NameField], fields: list[NameField]) -> str:
    words = Counter(name_field.word for name_field in fields)
    indices = {name_field: str(index) for index, name_field in enumerate(fields)}
    if "clock" in words:  # a timestamp is one field here, but the user may count several
        indices[fields[-1]] = "last"
    values = [item.word if item.word and words[item.word] == 1 else indices[item] for item in choices]
    return " or ".join(f"--time-axis {value}" for value in values)


def verify_time_field(files: list[Path], fields: list[NameField], default: NameField) -> NameField:
    """Return the field along which consecutive frames show the same scene, if another could be time as well.

    Args:
        files: The images of one series.
        fields: The numeric fields of their names.
        default: The field that the names suggest.

    Raises:
        SoluneError: If neither the content nor the names single out one field.
    """
    if default.role == FieldRole.TIME:
        return default
    pairs_by_field = {default: _list_adjacent_pairs(files, fields, default)}
    for candidate in fields:
        if candidate.varies and candidate.role >= default.role and candidate is not default:
            pairs = _list_adjacent_pairs(files, fields, candidate)
            if pairs and all(set(pairs) != set(other) for other in pairs_by_field.values()):
                pairs_by_field[candidate] = pairs
    if len(pairs_by_field) == 1:
        return default
    votes = {candidate: vote_same_scene(pairs) for candidate, pairs in pairs_by_field.items()}
    matching = [candidate for candidate, vote in votes.items() if vote]
    if len(matching) == 1:
        return matching[0]
    if all(vote is None for vote in votes.values()) and not _has_texture(files[0]):
        return default  # blank frames have no flow in any order, and a corrupt file is reported when it is read
    choices = matching or list(votes)
    is_kitti = has_frame_suffix(files) and not _KITTI_FRAME_NUMBERS.isdisjoint(default.values)
    is_labeled = all(_identifies_sequence(other, default) for other in choices if other is not default)
    if default in choices and (is_kitti or is_labeled):
        return default
    choices.sort(key=fields.index)
    raise SoluneError(
        f"more than one number may be time in {format_names(files)}, and the frames match along "
        f"{'several' if matching else 'none'} of them; pass {_format_axis_options(choices, fields)}",
        files[0].parent,
    )


def _list_adjacent_pairs(files: list[Path], fields: list[NameField], time: NameField) -> list[tuple[Path, Path]]:
    """Return the pairs of `files` that would be consecutive if `time` were the time axis, at any spacing."""
    others = [other for other in fields if other is not time and not is_covarying(other, time)]
    rows = sorted(range(len(files)), key=time.values.__getitem__)
    groups = group_by(rows, lambda row: tuple(other.values[row] for other in others))
    return [(files[earlier], files[later]) for group in groups for earlier, later in pairwise(group)]


def _identifies_sequence(name_field: NameField, time: NameField) -> bool:
    """Return whether the names indicate that `name_field` numbers sequences whose frames `time` counts."""
    if time.word in _IMAGE_WORDS:
        return True
    if name_field.word == "clock":  # a recording's start, as in 20200601_1455_0001
        return len(set(name_field.values)) < len(set(time.values))
    return name_field.is_short_suffix and name_field.word not in _IMAGE_WORDS  # as in clip1_0001


def _has_texture(path: Path) -> bool:
    try:
        return bool(np.ptp(read_image(path)))
    except SoluneError:
        return False


def is_covarying(name_field: NameField, time: NameField) -> bool:
    """Return whether a field changes whenever time does, in which case it cannot identify a sequence.

    Args:
        name_field: The field to test.
        time: The field that is time.
    """
    if name_field.role == FieldRole.NOT_TIME or (name_field.role == FieldRole.LABEL and not name_field.allows_jitter):
        return False
    if len(set(time.values)) < (2 if name_field.allows_jitter or time.allows_jitter else 3):  # may be chance
        return False
    return len(set(zip(name_field.values, time.values, strict=True))) == len(set(name_field.values))
