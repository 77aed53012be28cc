"""Chaining the images of one directory by the numbers and timestamps in their names."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from solune.errors import SoluneError
from solune.footage.discovery import get_stem
from solune.footage.grouping import format_names, group_by
from solune.footage.name_fields import (
    FieldRole,
    NameField,
    get_series_key,
    infer_role,
    parse_name_fields,
    split_literals,
)
from solune.footage.time_axis import (
    find_requested_field,
    has_frame_suffix,
    infer_time_field,
    is_covarying,
    verify_time_field,
)
from solune.footage.timestamps import TIMESTAMP_MARKER, TimestampParse, parse_timestamps

CHAIN_HINT = "--pairing chain (one sequence in name order)"

_TIME_JITTER = 1.5  # maximum ratio of a timestamp step to the median step; a missing frame gives 2
_COUNT_JITTER = 1.1  # the same for a counter, such as milliseconds at 30 frames per second


class _IrregularSpacingError(SoluneError):
    """The numbers are not regularly spaced. They may still parse as timestamps."""


@dataclass
class ChainSet:
    """Chains of images in time order. An image without a neighbor is a chain of length 1."""

    chains: list[list[Path]] = field(default_factory=list)
    gaps: list[tuple[Path, Path]] = field(default_factory=list)  # the images on both sides of missing frames
    used_time_axis: bool = False

    def get_pairs(self) -> set[tuple[Path, Path]]:
        """Return all pairs of consecutive images."""
        return {pair for chain in self.chains for pair in pairwise(chain)}

    def extend(self, other: "ChainSet") -> None:
        """Append the chains and gaps of another set.

        Args:
            other: The set to append.
        """
        self.chains += other.chains
        self.gaps += other.gaps
        self.used_time_axis |= other.used_time_axis


@dataclass(frozen=True)
class ChainOptions:
    """Options for chaining by name."""

    consecutive: bool = False  # chain only numbers that differ by 1
    is_single_pair: bool = False  # the footage is two images, which pair whatever their numbers
    time_axis: str | None = None  # the label before the number that is time, or its index from 0
    compares_content: bool = False  # read a few frames where more than one number could be time


def chain_by_name(files: list[Path], options: ChainOptions) -> ChainSet:
    """Chain the images of one directory by their names.

    Args:
        files: The images, in natural order.
        options: The chaining options.

    Raises:
        SoluneError: If the names are ambiguous. The message names the option that resolves it.
    """
    chain_set = ChainSet()
    for series in group_by(files, lambda path: get_series_key(get_stem(path))):
        chain_set.extend(_chain_series(series, options) if len(series) > 1 else ChainSet([series]))
    return chain_set


def sort_by_time(files: list[Path]) -> list[Path]:
    """Sort one series by its timestamps or numbers, at any spacing. Files of several series keep their order.

    Args:
        files: The images, in natural order.
    """
    stems = [get_stem(path) for path in files]
    if len(set(map(get_series_key, stems))) > 1:
        return files
    try:
        if len(chains := chain_by_name(files, ChainOptions()).chains) == 1:
            return chains[0]
    except SoluneError:
        pass  # irregular spacing is handled below
    unambiguous = [parse for parse in parse_timestamps(stems) if parse.is_unambiguous]
    if unambiguous:  # for 01-02-2020, choose day or month first by the shorter time span
        stems = min(unambiguous, key=lambda parse: parse.span).stems
    if len(set(map(split_literals, stems))) > 1:
        return files
    fields = parse_name_fields(stems)
    order = sorted(range(len(files)), key=lambda row: [name_field.values[row] for name_field in fields])
    return [files[row] for row in order]


def _chain_series(files: list[Path], options: ChainOptions) -> ChainSet:
    """Chain `files` by plain numbers and by each timestamp format, and return the result with the fewest chains."""
    stems = [get_stem(path) for path in files]
    numeric_result = _try_chain(files, stems, options)
    if isinstance(numeric_result, ChainSet) and len(numeric_result.chains) == 1 and not options.is_single_pair:
        return numeric_result
    if isinstance(numeric_result, ChainSet) and numeric_result.used_time_axis and not numeric_result.gaps:
        return numeric_result
    parsed_results = [(parse, _try_chain(files, parse.stems, options, parse)) for parse in parse_timestamps(stems)]
    unambiguous = [result for parse, result in parsed_results if parse.is_unambiguous]
    ambiguous = [
        result
        for parse, result in parsed_results
        if not parse.is_unambiguous and _can_use_timestamp(numeric_result, parse, result)
    ]
    results = [*unambiguous, numeric_result, *ambiguous]
    valid_results = [result for result in results if isinstance(result, ChainSet)]
    if unambiguous and not any(isinstance(result, ChainSet) for result in unambiguous):
        # If unambiguous timestamps fail to chain, accept another interpretation only if it has no gaps.
        valid_results = [
            item for item in valid_results if not item.gaps and all(len(chain) > 1 for chain in item.chains)
        ]
    content_options = replace(options, compares_content=True)
    if not valid_results:
        # The irregular numbers may not be time at all, as with wavelengths in img_001_488 and img_001_561.
        can_retry = not unambiguous and isinstance(numeric_result, _IrregularSpacingError)
        error = next(result for result in results if isinstance(result, SoluneError))
        return _unwrap_result(_try_chain(files, stems, content_options) if can_retry else error)
    best = min(valid_results, key=lambda result: (not result.used_time_axis, len(result.chains)))

    day_month_results = [
        result for parse, result in parsed_results if parse.is_day_month_ambiguous and isinstance(result, ChainSet)
    ]
    alternatives = [sorted(result.chains) for result in day_month_results if len(result.chains) == len(best.chains)]
    if any(alternative != alternatives[0] for alternative in alternatives):
        raise SoluneError(
            f"the dates in {format_names(files)} may have the day or the month first; "
            "rename the files with the year first, as in 2020-12-31",
            files[0].parent,
        )
    if len(best.chains) == 1:
        return best
    # Frames are read only now, for the one interpretation that is left.
    best_parse = next((parse for parse, result in parsed_results if result is best), None)
    return _unwrap_result(_try_chain(files, best_parse.stems if best_parse else stems, content_options, best_parse))


def _unwrap_result(result: ChainSet | SoluneError) -> ChainSet:
    if isinstance(result, SoluneError):
        raise result
    return result


def _can_use_timestamp(
    numeric_result: ChainSet | SoluneError, parse: TimestampParse, result: ChainSet | SoluneError
) -> bool:
    """Return whether the ambiguous `parse` may replace a `numeric_result` that failed or has more breaks."""
    role = infer_role(parse.stems[0].partition(TIMESTAMP_MARKER)[0])
    if (
        isinstance(result, SoluneError)
        or role == FieldRole.NOT_TIME
        or (role == FieldRole.LABEL and not parse.allows_jitter)
    ):
        return False
    if isinstance(numeric_result, SoluneError):
        return isinstance(numeric_result, _IrregularSpacingError)
    return any(len(chain) == 1 for chain in numeric_result.chains) or numeric_result.get_pairs() <= result.get_pairs()


def _try_chain(
    files: list[Path], stems: list[str], options: ChainOptions, timestamp_parse: TimestampParse | None = None
) -> ChainSet | SoluneError:
    chain_set = ChainSet()
    for rows in group_by(range(len(files)), lambda row: split_literals(stems[row])):
        group = [files[row] for row in rows]
        fields = parse_name_fields([stems[row] for row in rows])
        if timestamp_parse:
            fields = [
                replace(item, allows_jitter=timestamp_parse.allows_jitter) if item.word == "clock" else item
                for item in fields
            ]
        try:
            chain_set.extend(_chain_by_fields(group, fields, options) if len(group) > 1 else ChainSet([group]))
        except SoluneError as error:
            return error
    return chain_set


def _chain_by_fields(files: list[Path], fields: list[NameField], options: ChainOptions) -> ChainSet:
    requested = find_requested_field(fields, options.time_axis)
    ends_in_frame = requested is None and has_frame_suffix(files)
    time = fields[-1] if ends_in_frame else requested or infer_time_field(files, fields)
    if options.compares_content and requested is None and time.varies:
        time = verify_time_field(files, fields, time)
    if ends_in_frame and time is fields[-1]:
        return _chain_along(files, time, fields[:-1], options)
    # Covarying fields (a counter and a timestamp, say) are one axis, and either may be regularly spaced.
    covarying = [name_field for name_field in fields if name_field is not time and is_covarying(name_field, time)]
    others = [name_field for name_field in fields if all(name_field is not item for item in (time, *covarying))]
    errors = []
    for name_field in (time, *covarying):
        try:
            return replace(_chain_along(files, name_field, others, options), used_time_axis=requested is not None)
        except SoluneError as error:
            errors.append(error)
    raise errors[0]


def _chain_along(files: list[Path], time: NameField, others: list[NameField], options: ChainOptions) -> ChainSet:
    """Chain by `time` the `files` that are equal in all `others`."""
    chain_set = ChainSet()
    for rows in group_by(range(len(files)), lambda row: tuple(name_field.values[row] for name_field in others)):
        rows.sort(key=time.values.__getitem__)
        run = [files[row] for row in rows]
        steps = [time.values[later] - time.values[earlier] for earlier, later in pairwise(rows)]
        if 0 in steps:
            duplicates = run[steps.index(0) :][:2]
            raise SoluneError(f"{format_names(duplicates)} have the same number; pass {CHAIN_HINT}", run[0].parent)
        max_step = _compute_max_step(run, steps, time.allows_jitter, options)
        chain_set.chains.append([run[0]])
        for (earlier, later), step in zip(pairwise(run), steps, strict=True):
            if step <= max_step:
                chain_set.chains[-1].append(later)
            else:
                chain_set.chains.append([later])
                chain_set.gaps.append((earlier, later))
    return chain_set


def _compute_max_step(run: list[Path], steps: list[int], allows_jitter: bool, options: ChainOptions) -> float:
    """Return the largest of the `steps` that does not indicate a missing frame."""
    if options.consecutive or not steps:
        return 1
    if len(steps) == 1 and (options.is_single_pair or allows_jitter):
        return steps[0]
    min_step, median_step = min(steps), median_low(steps)
    if allows_jitter:
        regular = [step for step in steps if step <= median_step * _TIME_JITTER]
        if min_step * _TIME_JITTER >= median_step and len(regular) > 1:
            return max(regular)
    # The minimum step is the period unless another is more frequent. It must occur twice, or be 1.
    regular = [step for step in steps if step <= min_step * _COUNT_JITTER]
    if len(regular) >= max(Counter(steps).values()) and (min_step == 1 or len(regular) > 1):
        return max(regular)
    consecutive = ", or --pairing consecutive (only numbers 1 apart)" if min_step == 1 else ""
    raise _IrregularSpacingError(
        f"the {'times' if allows_jitter else 'numbers'} of {format_names(run)} "
        f"have no regular spacing; pass {CHAIN_HINT}{consecutive}",
        run[0].parent,
    )
