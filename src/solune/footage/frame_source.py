"""Random access to footage in bounded memory: to the frames of one sequence, and to pairs."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.footage.arrays import ArrayClip
from solune.footage.frames import check_pair, load_frame
from solune.footage.opening import open_footage
from solune.footage.sequences import Footage, FramePair, FrameSequence
from solune.formats.clips import Clip
from solune.prefetch import prefetch

BACKWARD_BLOCK_SIZE = 16  # frames that are decoded together and then reversed, since a video only decodes forward


class DiskList:
    """An append-only list that pickles its items to a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._offsets: list[int] = []

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)

    def append(self, item: Any) -> None:
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file)

    def close(self) -> None:
        self._file.close()


class FrameSource:
    """The frames of `sequence`, checked to have one size. They can be read any number of times, in both directions.

    A frame's index counts the selected frames from 0. Its number is its position in the clip, as the user counts it.
    """

    frame_numbers: range | None  # None for an iterable, whose length is unknown
    files: Clip | list[Path] | None = None  # what the frames are read from; None for frames in memory

    def __init__(self, sequence: FrameSequence) -> None:
        self._sequence = sequence
        self.frame_numbers = sequence.indices
        self.files = None if isinstance(sequence.source, ArrayClip) else sequence.source
        (self.first_frame,) = sequence.read(sequence.indices[:1])

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the frames."""
        return self.first_frame.shape[0], self.first_frame.shape[1]

    def has_frame(self, index: int) -> bool:
        """Return whether there is a frame at `index`."""
        return index < len(self._sequence)

    def get_frame_number(self, index: int) -> int:
        """Return the number of the frame at `index`."""
        return index if self.frame_numbers is None else self.frame_numbers[index]

    def find_frame_index(self, number: float, origin: str) -> int:
        """Return the index of the frame `number`. Errors name `origin`: the option or file that gave the number."""
        if not (number >= 0 and float(number).is_integer()):
            raise SoluneError(f"{origin}: frame {number:g} is not a whole number from 0 on")
        number, numbers = int(number), self.frame_numbers
        if numbers is None:
            if not self.has_frame(number):
                raise SoluneError(f"{origin}: frame {number} is past the end; frames are counted from 0")
            return number
        if number > numbers[-1]:
            raise SoluneError(f"{origin}: frame {number} is past the end; counted from 0, the last is {numbers[-1]}")
        if number not in numbers:
            raise SoluneError(f"{origin}: frame {number} is left out by `frames` or `stride`")
        return numbers.index(number)

    def read_frame(self, index: int) -> np.ndarray:
        """Return the frame at `index`, for which `has_frame` must have returned true."""
        (frame,) = self.read_forward(index, index + 1)
        return frame

    def read_forward(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield the frames from index `start` up to, but excluding, index `stop`."""
        for index, frame in enumerate(self._read_unchecked(start, stop), start):
            check_pair(self.first_frame, frame, (self._describe_frame(0), self._describe_frame(index)))
            yield frame

    def read_backward(self, start: int) -> Iterator[np.ndarray]:
        """Yield the frames from index `start`, for which `has_frame` must have returned true, down to index 0."""
        for stop in range(start + 1, 0, -BACKWARD_BLOCK_SIZE):
            block = list(self.read_forward(max(0, stop - BACKWARD_BLOCK_SIZE), stop))
            while block:
                yield block.pop()

    def close(self) -> None:
        """Release the temporary file, if there is one."""

    def _read_unchecked(self, start: int, stop: int | None) -> Iterator[np.ndarray]:
        frames = self._sequence.read(self._sequence.indices[start:stop])
        return frames if isinstance(self._sequence.source, ArrayClip) else prefetch(frames)

    def _describe_frame(self, index: int) -> str:
        return self._sequence.describe_frame(self.get_frame_number(index))


class _IterableFrameSource(FrameSource):
    """Only `has_frame` reads ahead, and buffers on disk. Frames beyond that buffer can be read once, forward."""

    def __init__(self, frames: Iterable[Any]) -> None:
        # Cameras and decoders often reuse one buffer, so each frame is copied.
        self._unread_frames = (load_frame(frame, f"frame {index}").copy() for index, frame in enumerate(frames))
        if (first_frame := next(self._unread_frames, None)) is None:
            raise SoluneError("frames: there are none")
        self.first_frame, self.frame_numbers = first_frame, None
        self._buffer = DiskList()
        self._buffer.append(first_frame)

    def has_frame(self, index: int) -> bool:
        for frame in islice(self._unread_frames, max(0, index + 1 - len(self._buffer))):
            self._buffer.append(frame)
        return index < len(self._buffer)

    def close(self) -> None:
        self._buffer.close()

    def _read_unchecked(self, start: int, stop: int | None) -> Iterator[np.ndarray]:
        buffered_frames = (self._buffer[index] for index in range(len(self._buffer))[start:stop])
        return chain(buffered_frames, self._unread_frames) if stop is None else buffered_frames

    def _describe_frame(self, index: int) -> str:
        return f"frame {index}"


def open_frame_source(footage: Any) -> FrameSource:
    """Return the frames of `footage`: a path or `Footage` with one sequence, a `FrameSequence`, or iterable frames.

    >>> source = open_frame_source(np.full((4, 6), value) for value in range(5))
    >>> source.size, source.has_frame(2), [int(frame[0, 0]) for frame in source.read_backward(2)]
    ((4, 6), True, [2, 1, 0])
    >>> source.close()
    """
    if isinstance(footage, FrameSource):
        return footage
    if isinstance(footage, str | os.PathLike):
        footage = open_footage(footage)
    if isinstance(footage, Footage):
        if len(footage.sequences) > 1:
            raise SoluneError(
                f"the footage has {len(footage.sequences)} sequences, expected one; "
                "take them one by one, from solune.footage.open_footage(...).split()",
                footage.files[0],
            )
        footage = footage.sequences[0]
    if isinstance(footage, Sequence | np.ndarray) and len(footage):
        footage = FrameSequence(ArrayClip(footage), range(len(footage)))
    return FrameSource(footage) if isinstance(footage, FrameSequence) else _IterableFrameSource(footage)


class PairReader:
    """Reads pairs in any order. It seeks only if a pair does not follow the previous one, since videos seek slowly."""

    def __init__(self) -> None:
        self._stream: Iterator[FramePair] = iter(())
        self._next_position: tuple[Footage, int] | None = None

    def read(self, footage: Footage, index: int) -> FramePair:
        """Return the pair at `index` of `footage`."""
        if self._next_position != (footage, index):
            self._stream = footage.pairs(index)
        self._next_position = None  # an exception exhausts the stream
        pair = next(self._stream)
        self._next_position = (footage, index + 1)
        return pair
