"""The footage that `open_footage` returns, with sequence names and skipped inputs."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import NamedTuple, Self

from solune.footage.sequences import Footage, FramePair, FrameSequence


class SkippedInput(NamedTuple):
    """A file or directory that could not be opened. `f"{path}: {cause}"` is a complete error message."""

    path: Path
    cause: str


class FileFootage(Footage):
    """Footage that was found in files.

    Args:
        sequences: The frame sequences.
        names: The name of each pair.
        sequence_names: For each sequence, the relative path of its clip or first image, without a suffix. They are
            unique, ignoring case.
        notes: Descriptions of excluded input, for `summary`.
        skipped: The inputs that `skip_bad` skipped.
    """

    def __init__(
        self,
        sequences: list[FrameSequence],
        names: list[str],
        sequence_names: list[str],
        notes: Iterable[str] = (),
        skipped: Iterable[SkippedInput] = (),
    ) -> None:
        super().__init__(sequences, names, notes)
        self.sequence_names = sequence_names
        self.skipped = list(skipped)

    @property
    def name(self) -> str:
        """The name of the first sequence, which after `split` is the only one."""
        return self.sequence_names[0]

    def split(self) -> list[Self]:
        """Return one footage for each sequence, with its `name` and `files`. The pairs keep their names.

        >>> import tempfile, numpy as np
        >>> from solune.footage import open_footage
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     np.save(f"{directory}/monday.npy", np.zeros((5, 32, 32)))
        ...     np.save(f"{directory}/tuesday.npy", np.zeros((2, 32, 32)))
        ...     [(clip.name, len(clip)) for clip in open_footage(directory).split()]
        [('monday', 4), ('tuesday', 1)]
        """
        starts = accumulate((len(sequence) - 1 for sequence in self.sequences), initial=0)
        return [
            type(self)([sequence], self.names[start:stop], [name])
            for sequence, name, (start, stop) in zip(self.sequences, self.sequence_names, pairwise(starts), strict=True)
        ]

    def pairs(self, start: int = 0) -> Iterator[FramePair]:
        """Stream the pairs. Within a sequence, `pair.first is previous.second`.

        Args:
            start: The index of the first pair.
        """
        # Adjacent pairs of one clip are decoded in one pass, since seeking in a video is slow.
        runs: list[list[FileFootage]] = []
        for part in self.split() if len(self.sequences) > 1 else [self]:
            if runs and _is_adjacent_pair(runs[-1][-1].sequences[0], part.sequences[0]):
                runs[-1].append(part)
            else:
                runs.append([part])
        for run in runs:
            count = sum(map(len, run))
            if start < count:
                yield from Footage.pairs(run[0], start) if len(run) == 1 else _read_disjoint_pairs(run[start:])
            start = max(0, start - count)


def _is_adjacent_pair(earlier: FrameSequence, later: FrameSequence) -> bool:
    """Return whether `later` starts directly after `earlier` in the same clip."""
    is_one_clip = earlier.source is later.source and not isinstance(later.source, list)
    return is_one_clip and earlier.indices.stop == later.indices.start


def _read_disjoint_pairs(run: list[FileFootage]) -> Iterator[FramePair]:
    first, last = run[0].sequences[0], run[-1].sequences[0]
    sequence = FrameSequence(first.source, range(first.indices.start, last.indices.stop))
    names = [name for part in run for name in (part.names[0], "")][:-1]
    return islice(Footage([sequence], names).pairs(), 0, None, 2)
