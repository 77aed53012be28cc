"""Names of sequences and pairs. Results are stored under these names, so they must stay stable."""

import os
from collections import Counter
from pathlib import Path

from solune.footage.discovery import get_stem
from solune.footage.double_exposure import StackedExposureClip
from solune.footage.sequences import FrameSequence


def assign_result_names(sequences: list[FrameSequence], skipped: list[Path]) -> tuple[list[str], list[str]]:
    """Return a name for each pair and for each sequence, as relative paths that mirror the input.

    A pair is named after its first frame: an image's stem, or a frame's index in its clip.

    Args:
        sequences: The sequences to name.
        skipped: Inputs that failed to open. They count as input, so that repairing one changes no name.
    """
    files = [_make_absolute(sequence.get_path(0)) for sequence in sequences]
    skipped_directories = [_make_absolute(path if path.is_dir() else path.parent) for path in skipped if path.exists()]
    root = os.path.commonpath([*{file.parent for file in files}, *skipped_directories])
    sequence_counts = Counter(
        id(sequence.source) for sequence in sequences
    )  # a clip of double exposures gives many sequences
    has_several_sources = len(sequence_counts) + len(skipped_directories) > 1

    pair_names: list[tuple[str, int]] = []
    sequence_names: list[tuple[str, int]] = []
    for number, (sequence, file) in enumerate(zip(sequences, files, strict=True)):
        directory = file.parent.relative_to(root)
        first_frames = sequence.indices[:-1]
        if isinstance(sequence.source, list):
            name = directory / get_stem(file)
            pairs = [directory / get_stem(sequence.get_path(index)) for index in first_frames]
        elif isinstance(sequence.source, StackedExposureClip) and len(sequence.source.source_clip) == 1:
            name = directory / (get_stem(file) + sequence.source.label)
            pairs = [name]
        else:
            name = directory / (get_stem(file) + sequence.source.label)
            if isinstance(sequence.source, StackedExposureClip):
                first_frames = range(first_frames[0] // 2, first_frames[0] // 2 + 1)  # the page that holds both
            pairs = [(name if has_several_sources else directory) / f"{index:06}" for index in first_frames]
            if sequence_counts[id(sequence.source)] > 1:
                name /= pairs[0].name
        pair_names += [(pair.as_posix(), number) for pair in pairs]
        sequence_names.append((name.as_posix(), number))
    return _deduplicate_names(pair_names), _deduplicate_names(sequence_names)


def _deduplicate_names(names: list[tuple[str, int]]) -> list[str]:
    """Append the sequence index to `names` that collide when case is ignored, such as Clip.mov and clip.mp4."""
    name_counts = Counter(name.casefold() for name, _ in names)
    return [name if name_counts[name.casefold()] == 1 else f"{name}~{number}" for name, number in names]


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (does not resolve symlinks)
