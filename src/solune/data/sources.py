"""The stored sources of training pairs: public data sets and the user's footage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from solune.data.datasets import list_training_pairs
from solune.data.fingerprint import compute_fingerprint
from solune.errors import SoluneError
from solune.footage import Footage, apply_mask, check_mask, check_pair, open_footage
from solune.formats.images import read_image

SourceName = Literal[
    "scenes", "footage", "chairs", "sintel-test", "sintel-training", "kitti-multiview", "kitti-multiview-stereo"
]
Frames = tuple[np.ndarray, np.ndarray]
MAX_CACHED_BYTES = 2**30  # a source up to this size is decoded only once


@dataclass
class StoredPairs:
    """Random access to pairs in files, with a cache for small sources."""

    count: int
    read: Callable[[int], Frames]
    summary: str
    fingerprint: str = ""  # of their content
    may_have_missing: bool = False  # whether any pixels may be masked or without data
    indices_with_previous: Sequence[int] = ()  # the pairs whose first frame is the previous pair's second
    labels: Callable[[int], list[np.ndarray]] | None = None  # a teacher's flows for a pair, NaN where invalid
    _cache: dict[int, Frames] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, index: int) -> Frames:
        frames = self._cache.get(index) or self.read(index)
        if 2 * frames[0].nbytes * self.count <= MAX_CACHED_BYTES:
            self._cache[index] = frames
        return frames


def open_source(name: str, data: Mapping[str, str | Footage], mask: np.ndarray | None = None) -> StoredPairs:
    """List the pairs of a stored source. No ground-truth file is opened.

    Args:
        name: The source's name.
        data: The path or the `Footage` of each source, by name.
        mask: bool H×W, true where the source "footage" is ignored.
    """
    if name not in data:
        raise SoluneError(f"the recipe trains on {name}: pass its path with `data` {name}=PATH")
    source = data[name]
    if isinstance(source, Footage):
        return _open_footage_pairs(source, mask if name == "footage" else None)
    if name == "footage":
        return _open_footage_pairs(open_footage(source), mask)
    pairs = list_training_pairs(name, source)
    files = [path for pair in pairs for path in pair]
    indices_with_previous = [index for index in range(1, len(pairs)) if pairs[index - 1][1] == pairs[index][0]]
    read = partial(_read_file_pair, pairs)
    return StoredPairs(
        len(pairs),
        read,
        f"{len(pairs):,} pairs",
        compute_fingerprint(files),
        indices_with_previous=indices_with_previous,
    )


def read_masked_pair(footage: Footage, mask: np.ndarray | None, index: int) -> Frames:
    """Return the pair `index` of `footage`, with the pixels under the bool H×W `mask` marked as missing."""
    pair = footage[index]
    if mask is not None:
        check_mask(mask, pair.first)
    return apply_mask(pair.first, mask), apply_mask(pair.second, mask)


def _open_footage_pairs(footage: Footage, mask: np.ndarray | None) -> StoredPairs:
    read = partial(read_masked_pair, footage, mask)
    files: list[Path] = []
    layout = b""
    indices_with_previous: list[int] = []
    pair_offset = 0
    for sequence in footage.sequences:
        indices_with_previous += range(pair_offset + 1, pair_offset + len(sequence) - 1)
        pair_offset += len(sequence) - 1
        sequence_files = list(dict.fromkeys(map(sequence.get_path, sequence.indices)))
        files += sequence_files
        is_clip = len(sequence_files) == 1  # then the indices identify the frames, instead of the files
        layout += f"{list(sequence.indices) if is_clip else len(sequence_files)};".encode()
    if mask is not None:
        read(0)  # validates the mask's size early
        if mask.all():
            raise SoluneError("mask: covers the whole frame; expected black where the footage is used")
        layout += np.packbits(mask).tobytes()
    return StoredPairs(
        len(footage),
        read,
        footage.summary,
        compute_fingerprint(files, layout),
        may_have_missing=True,
        indices_with_previous=indices_with_previous,
    )


def _read_file_pair(pairs: list[tuple[Path, Path]], index: int) -> Frames:
    first, second = pairs[index]
    frames = read_image(first), read_image(second)
    check_pair(*frames, (str(first), str(second)))
    return frames
