"""Footage as sequences of frames, and the pairs in them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.footage.frames import check_pair, load_frame
from solune.formats.clips import Clip


@dataclass(frozen=True, eq=False)
class FramePair:
    """Two frames, each H×W or H×W×3. A frame whose file has a no-data mask is an `np.ma.MaskedArray`."""

    first: np.ndarray
    second: np.ndarray
    name: str  # a relative output stem; it may contain dots, so append a suffix instead of replacing one
    paths: tuple[Path, ...] = ()  # the files of the two frames; empty for frames from memory


@dataclass(frozen=True)
class FrameSequence:
    """Frames in time order: the selected `indices` of a chain of images, a video or a stack."""

    source: list[Path] | Clip
    indices: range

    def __len__(self) -> int:
        """The number of frames."""
        return len(self.indices)

    @property
    def frame_rate(self) -> Fraction | None:
        """Selected frames per second, if the source has a frame rate."""
        rate = None if isinstance(self.source, list) else self.source.frame_rate
        return rate / self.indices.step if rate else None

    def get_path(self, index: int) -> Path:
        """Return the file that contains a frame.

        Args:
            index: The frame's index in `source`.
        """
        return self.source[index] if isinstance(self.source, list) else self.source.path

    def describe_frame(self, index: int) -> str:
        """Return a frame's description for messages.

        Args:
            index: The frame's index in `source`.
        """
        return str(self.get_path(index)) if isinstance(self.source, list) else f"{self.get_path(index)} (frame {index})"

    def read(self, indices: range) -> Iterator[np.ndarray]:
        """Decode frames one at a time.

        Args:
            indices: Increasing frame indices in `source`.
        """
        frames = (
            (self.get_path(index) for index in indices) if isinstance(self.source, list) else self.source.read(indices)
        )
        for index, frame in zip(indices, frames, strict=True):
            yield load_frame(frame, self.describe_frame(index))


class Footage:
    """The pairs of some sequences, in order. It holds no pixels and no open file, and can be pickled.

    Args:
        sequences: The frame sequences.
        names: The name of each pair.
        notes: Descriptions of excluded input, for `summary`.
    """

    def __init__(self, sequences: list[FrameSequence], names: list[str], notes: Iterable[str] = ()) -> None:
        self.sequences = sequences
        self.names = names
        self._notes = list(notes)
        # The index of each sequence's first pair, followed by the total pair count.
        self._pair_offsets = [0, *accumulate(len(sequence) - 1 for sequence in sequences)]

    def __len__(self) -> int:
        return self._pair_offsets[-1]

    def __iter__(self) -> Iterator[FramePair]:
        return self.pairs()

    def __getitem__(self, index: int) -> FramePair:
        index = range(len(self))[index]  # normalizes a negative index, and raises IndexError
        sequence_index = bisect_right(self._pair_offsets, index) - 1
        (pair,) = self._read_pairs(sequence_index, index, index + 1)
        return pair

    @property
    def summary(self) -> str:
        """One line with the sequence and pair counts, and the excluded input."""
        counts = f"{format_count(len(self.sequences), 'sequence')}, {format_count(len(self), 'pair')}"
        return f"{counts} (left out: {'; '.join(self._notes)})" if self._notes else counts

    @property
    def files(self) -> list[Path]:
        """Every file of the sequences, including those outside the frame range or stride."""
        paths = []
        for sequence in self.sequences:
            paths += sequence.source if isinstance(sequence.source, list) else [sequence.source.path]
        return list(dict.fromkeys(paths))

    @property
    def frame_rate(self) -> Fraction | None:
        """Pairs per second of real time, if all sequences have the same frame rate."""
        rates = {sequence.frame_rate for sequence in self.sequences}
        return rates.pop() if len(rates) == 1 else None

    def pairs(self, start: int = 0) -> Iterator[FramePair]:
        """Stream the pairs. Within a sequence, `pair.first is previous.second`.

        Args:
            start: The index of the first pair.
        """
        for sequence_index, (begin, end) in enumerate(pairwise(self._pair_offsets)):
            if end > start:
                yield from self._read_pairs(sequence_index, max(begin, start), end)

    def _read_pairs(self, sequence_index: int, start: int, stop: int) -> Iterator[FramePair]:
        """Yield the pairs with global indices `start` to `stop`, which belong to sequence `sequence_index`."""
        sequence, offset = self.sequences[sequence_index], self._pair_offsets[sequence_index]
        indices = sequence.indices[start - offset : stop - offset + 1]
        frames = pairwise(sequence.read(indices))
        names = self.names[start:stop]
        for name, (first_index, second_index), (first, second) in zip(names, pairwise(indices), frames, strict=True):
            check_pair(first, second, (sequence.describe_frame(first_index), sequence.describe_frame(second_index)))
            yield FramePair(first, second, name, (sequence.get_path(first_index), sequence.get_path(second_index)))


def pairs_of(frames: Iterable[Any]) -> Iterator[FramePair]:
    """Yield the pairs of consecutive frames, consuming one frame at a time.

    Args:
        frames: Arrays, paths or Pillow images.

    Raises:
        SoluneError: If there are fewer than two frames, or two are incompatible.

    >>> [(pair.name, pair.first.shape) for pair in pairs_of(np.zeros((3, 48, 64)))]
    [('000000', (48, 64)), ('000001', (48, 64))]
    """
    # Cameras and decoders often reuse one buffer, so each frame is copied before the next is requested.
    copies = (load_frame(frame, f"frame {index}").copy() for index, frame in enumerate(frames))
    index = None
    for index, (first, second) in enumerate(pairwise(copies)):
        check_pair(first, second, (f"frame {index}", f"frame {index + 1}"))
        yield FramePair(first, second, f"{index:06}")
    if index is None:
        raise SoluneError("frames: flow needs at least two frames")


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, in singular or plural.

    Args:
        count: The number.
        noun: The singular noun, whose plural ends in "s".

    >>> format_count(1, "pair"), format_count(41, "pair")
    ('1 pair', '41 pairs')
    """
    return f"{count} {noun}{'' if count == 1 else 's'}"
