"""Frames in memory as footage, with the same frame selection and pairing as frames in files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from solune.errors import SoluneError
from solune.footage.file_footage import FileFootage
from solune.footage.frames import load_frame
from solune.footage.sequence_builder import SequenceBuilder
from solune.formats.clips import Clip
from solune.pairing_modes import Pairing


class ArrayClip(Clip):
    """A clip of `frames`: a list or an array whose items `load_frame` accepts."""

    path = Path("frames")  # names the clip in error messages

    def __init__(self, frames: Any) -> None:
        self.frames = frames

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, indices: range) -> Iterator[np.ndarray]:
        return (load_frame(self.frames[index], f"frame {index}") for index in indices)


def open_arrays(arrays: Any, frames: slice | None, stride: int, pairing: str) -> FileFootage:
    """Return a list or an array of frames as footage.

    Args:
        arrays: The frames.
        frames: The range of frames to select, as in `open_footage`.
        stride: The step between selected frames.
        pairing: How the frames pair up, as in `open_footage`.
    """
    if pairing not in get_args(Pairing):
        raise SoluneError(f"`pairing`: expected one of {', '.join(get_args(Pairing))}, got {pairing!r}")
    builder = SequenceBuilder(frames or slice(None), stride, cast(Pairing, pairing), None)
    sequences = [sequence for sequence in builder.build_from_clip(ArrayClip(arrays)) if len(sequence) > 1]
    if not sequences:
        raise SoluneError("frames: flow needs at least two frames")
    pair_names = [f"{index:06}" for sequence in sequences for index in sequence.indices[:-1]]
    return FileFootage(sequences, pair_names, pair_names if len(sequences) > 1 else ["frames"])
