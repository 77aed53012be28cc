"""Content hashes of footage, which survive a move or a copy between runs but not an edit."""

import hashlib
import json
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from solune.footage import Footage, FrameSequence
from solune.footage.arrays import ArrayClip
from solune.footage.double_exposure import StackedExposureClip

_PAIR_HASH_LENGTH = 16  # hexadecimal digits: 64 bits make an accidental collision negligible


class FootageHasher:
    """Hashes each file once, however many sequences it holds. Manifests store the hashes, so they must not change."""

    def __init__(self) -> None:
        self._file_digests: dict[Path, bytes] = {}

    def hash_pairs(self, sequence: FrameSequence) -> list[str]:
        """Return a hash for each pair of `sequence`: of its two files and the frames' indices in them."""
        digests = (self._hash_frame(sequence, index) for index in sequence.indices)
        return [hashlib.sha256(first + second).hexdigest()[:_PAIR_HASH_LENGTH] for first, second in pairwise(digests)]

    def hash_footage(self, clips: Iterable[Footage]) -> str:
        """Return one hash of all pair names and all files of `clips`."""
        clips = list(clips)
        digest = hashlib.sha256(json.dumps([name for clip in clips for name in clip.names]).encode())
        sequences = [sequence for clip in clips for sequence in clip.sequences]
        if all(map(is_in_memory, sequences)):
            digest.update(json.dumps(list(map(self.hash_pairs, sequences))).encode())
        else:
            for path in dict.fromkeys(path for clip in clips for path in clip.files):
                digest.update(self._hash_file(path))
        return digest.hexdigest()

    def _hash_frame(self, sequence: FrameSequence, index: int) -> bytes:
        if is_in_memory(sequence):
            (frame,) = sequence.read(range(index, index + 1))
            return hashlib.sha256(f"{frame.shape} {frame.dtype}".encode() + frame.tobytes()).digest()
        file_digest = self._hash_file(sequence.get_path(index))
        if isinstance(sequence.source, list):
            return file_digest
        unit = "half" if isinstance(sequence.source, StackedExposureClip) else "frame"
        return file_digest + f"{sequence.source.label} {unit} {index};".encode()

    def _hash_file(self, path: Path) -> bytes:
        if path not in self._file_digests:
            try:
                with path.open("rb") as file:
                    self._file_digests[path] = hashlib.file_digest(file, "sha256").digest()
            except OSError:
                self._file_digests[path] = b"unreadable"  # the run reports the error when it reads the frames
        return self._file_digests[path]


def is_in_memory(sequence: FrameSequence) -> bool:
    """Return whether the frames of `sequence` were given as arrays, so that it has no files."""
    source = sequence.source
    return isinstance(source.source_clip if isinstance(source, StackedExposureClip) else source, ArrayClip)


def hash_mask(mask: np.ndarray) -> str:
    """Return the hash of a bool H×W `mask`, which does not depend on the file that it came from."""
    return hashlib.sha256(str(mask.shape).encode() + np.packbits(mask).tobytes()).hexdigest()
