"""Opening files, directories and globs as footage."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast, get_args

import numpy as np

from solune.errors import SoluneError
from solune.files import PathLike
from solune.footage.chains import CHAIN_HINT
from solune.footage.discovery import ErrorHandler, FileSearch
from solune.footage.file_footage import FileFootage, SkippedInput
from solune.footage.frames import load_frame
from solune.footage.grouping import group_by
from solune.footage.pairing import make_natural_sort_key
from solune.footage.result_names import assign_result_names
from solune.footage.sequence_builder import SequenceBuilder
from solune.footage.sequences import FrameSequence, format_count
from solune.footage.similarity import is_same_scene
from solune.formats import tiff
from solune.formats.clips import Clip
from solune.formats.containers import check_supported, open_clips
from solune.formats.video_reader import Video
from solune.pairing_modes import Pairing

_INVALID_AXIS = "?"  # matches no axis of any file


def open_footage(
    *sources: PathLike,
    frames: slice | None = None,
    stride: int = 1,
    pairing: Pairing | str | None = None,
    time_axis: str | None = None,
    skip_bad: bool = False,
) -> FileFootage:
    """Find the pairs of frames in two images, or in any videos, stacks, directories and globs.

    Args:
        *sources: Files, directories and glob patterns.
        frames: The frames to select in each sequence, counted from 0, or the stored frames of double exposures.
        stride: The step between selected frames, or between pairs of double exposures.
        pairing: "auto", "consecutive", "chain", "pairs" or "stacked": how to pair frames, overriding names and tags.
        time_axis: The axis of a stack, or the label or index of the number in file names, that is time.
        skip_bad: Whether to list inputs that cannot be opened in the result's `skipped`, instead of raising.

    Raises:
        SoluneError: If an input is invalid or ambiguous, an option applies to no input, or there is no pair.

    >>> import tempfile, numpy as np, tifffile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     tifffile.imwrite(f"{directory}/jet.tif", np.zeros((6, 8, 8), np.uint16))
    ...     footage = open_footage(directory, pairing="pairs")
    ...     footage.summary, footage.names, footage[0].first.shape
    ('3 sequences, 3 pairs', ['000000', '000002', '000004'], (8, 8))
    """
    frames, pairing = frames or slice(None), pairing or "auto"
    _check_options(sources, frames, stride, pairing, time_axis)
    paths = [Path(source).expanduser() for source in sources]
    skipped: list[SkippedInput] = []
    errors: list[SoluneError] = []

    @contextmanager
    def handle_error(path: Path) -> Iterator[None]:
        try:
            yield
        except SoluneError as error:
            if not skip_bad:
                raise
            errors.append(error)
            skipped.append(SkippedInput(path, str(error).removeprefix(f"{path}: ")))

    search = FileSearch(paths, handle_error)
    if search.unsupported and not search.files:
        check_supported(search.unsupported[0])
    clips: list[Clip] = []
    images: list[Clip] = []
    for path in sorted(search.files, key=make_natural_sort_key):
        with handle_error(path):
            file_clips = open_clips(path, time_axis, is_only_input=len(search.files) == 1)
            is_image = sum(map(len, file_clips)) == 1 and not isinstance(file_clips[0], Video)
            (images if is_image else clips).extend(file_clips)

    builder = SequenceBuilder(frames, stride, cast(Pairing, pairing), time_axis)
    candidates = _build_clip_sequences(clips, builder, handle_error)
    by_path = {image.path: image for image in images}
    if len(paths) == 2 and all(path in by_path for path in paths):
        candidates += builder.build_from_named_pair([by_path[path] for path in paths])
    else:
        candidates += _build_image_sequences(images, [path for path, _ in skipped], builder, handle_error)

    sequences = [sequence for sequence in candidates if len(sequence) > 1]
    if not sequences and skipped:
        raise errors[0]
    if not sequences:
        raise _create_no_pairs_error(paths, candidates, builder)
    if not skipped:  # an unused option may have applied to a skipped input
        _check_options_were_used(paths, clips, builder)
    names, sequence_names = assign_result_names(sequences, [path for path, _ in skipped])
    return FileFootage(sequences, names, sequence_names, _describe_exclusions(candidates, search, builder), skipped)


def _build_clip_sequences(
    clips: list[Clip], builder: SequenceBuilder, error_handler: ErrorHandler
) -> list[FrameSequence]:
    parts = []
    for group in group_by(clips, lambda clip: clip.path.parent):
        if all(map(builder.is_single_pair_clip, group)):
            parts.append(builder.build_from_sources(list(group)))
            continue
        for clip in group:
            with error_handler(clip.path):
                parts.append(builder.build_from_clip(clip))
    return _merge_in_name_order(parts)


def _build_image_sequences(
    images: list[Clip], unreadable: list[Path], builder: SequenceBuilder, error_handler: ErrorHandler
) -> list[FrameSequence]:
    unreadable_by_directory = {group[0].parent: group for group in group_by(unreadable, lambda path: path.parent)}
    parts = []
    for group in group_by(images, lambda image: image.path.parent):
        directory = group[0].path.parent
        with error_handler(directory):
            parts.append(
                builder.build_from_images(
                    group, unreadable_by_directory.get(directory, []), is_single_pair=len(images) == 2
                )
            )
    return _merge_in_name_order(parts)


def _merge_in_name_order(parts: list[list[FrameSequence]]) -> list[FrameSequence]:
    """Merge `parts`, the sequences of several directories or files, preserving the order within each."""
    return list(heapq.merge(*parts, key=lambda sequence: make_natural_sort_key(sequence.get_path(0))))


def _check_options(sources: tuple[PathLike, ...], frames: slice, stride: int, pairing: str, axis: str | None) -> None:
    if not sources or "" in sources:
        raise SoluneError("no footage given: name two images, a video, a TIFF stack, a directory or a glob")
    if stride < 1 or (frames.step is not None and frames.step < 1):
        raise SoluneError("--stride, and a step in --frames, must be at least 1")
    if pairing not in get_args(Pairing):
        raise SoluneError(f"--pairing must be one of {', '.join(get_args(Pairing))}, not {pairing!r}")
    if axis == "":
        raise SoluneError("--time-axis needs the letter or the index of an axis, such as Z or 0")


def _check_options_were_used(paths: list[Path], clips: list[Clip], builder: SequenceBuilder) -> None:
    """Reject an option that had no effect, since it indicates other footage or a misunderstanding."""
    if builder.pairing == "consecutive" and not builder.used_names:
        raise SoluneError(
            f"{_format_sources(paths)}: --pairing consecutive uses the numbers in file names, "
            "and this footage is not paired by name; omit it"
        )
    if builder.time_axis and not builder.used_time_axis and not any(map(_has_axes, clips)):
        raise SoluneError(
            f"{_format_sources(paths)}: --time-axis {builder.time_axis} names no axis of a stack, "
            "and no number that orders these images; omit it"
        )


def _has_axes(clip: Clip) -> bool:
    """Return whether the file of `clip` has selectable axes, by opening it with an invalid axis."""
    if isinstance(clip, Video):
        return False
    try:
        return len(open_clips(clip.path, _INVALID_AXIS)[0]) != len(clip)
    except SoluneError:
        return True


def _describe_exclusions(candidates: list[FrameSequence], search: FileSearch, builder: SequenceBuilder) -> list[str]:
    """Return a note for each kind of excluded input, with its count and an example."""
    too_short = [sequence for sequence in candidates if len(sequence) < 2]
    exclusions: dict[str, list[str] | list[Path]] = {
        "unpaired frame": [sequence.get_path(0) for sequence in too_short if len(sequence.source) < 2],
        "too short sequence": [sequence.get_path(0) for sequence in too_short if len(sequence.source) >= 2],
        "gap": [f"from {earlier} to {later.name}" for earlier, later in builder.gaps],
        "unrelated pair": [
            f"from {pair.describe_frame(pair.indices[0])} to the next shot" for pair in builder.excluded_pairs
        ],
        "flow or mask image": search.labels,
        "solune result": search.results,
        "unsupported file": search.unsupported,
    }
    return [f"{format_count(len(group), kind)}, e.g. {group[0]}" for kind, group in exclusions.items() if group]


def _create_no_pairs_error(paths: list[Path], candidates: list[FrameSequence], builder: SequenceBuilder) -> SoluneError:
    location = _format_sources(paths)
    if builder.max_frame_count > 1 or (builder.max_frame_count and not candidates):
        max_frame_count = format_count(builder.max_frame_count, "frame")
        return SoluneError(
            f"{location}: --frames and --stride leave no pair (the longest sequence has {max_frame_count})"
        )
    if not candidates:
        return SoluneError(f"{location}: no images, videos or TIFF stacks found")
    if len(candidates) == 1:
        return SoluneError(f"{location}: has a single frame, and flow needs two{_get_single_frame_hint(candidates[0])}")
    counts = [len(group) for group in group_by(candidates, lambda sequence: sequence.get_path(0).parent)]
    if max(counts) == 1:
        return SoluneError(
            f"{location}: each of these {len(candidates)} images is alone in its directory, and flow needs two"
        )
    hint = f"pass {CHAIN_HINT}"
    if all(count % 2 == 0 for count in counts):
        hint += " or --pairing pairs (disjoint pairs)" if builder.pairing != "pairs" else ""
    return SoluneError(f"{location}: the names of these {len(candidates)} images do not determine their order; {hint}")


def _get_single_frame_hint(sequence: FrameSequence) -> str:
    if not isinstance(sequence.source, list):
        return ""
    path = sequence.get_path(0)
    frame = load_frame(path)  # raises the more specific error if it is not an image
    if frame.ndim == 3 and path.suffix.lower() in tiff.SUFFIXES:
        return " (if its color channels are frames, pass --time-axis S)"
    if len(frame) % 2 == 0 and is_same_scene(*np.split(frame, 2)):
        return " (if it holds one exposure above the other, pass --pairing stacked)"
    return ""


def _format_sources(paths: list[Path]) -> str:
    return f"{paths[0]}, …" if len(paths) > 1 else str(paths[0])
