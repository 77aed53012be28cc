"""A content hash of a data source, independent of its files' paths.

Checkpoints store it, so the algorithm must not change. It hashes bytes instead of pixels, which may differ slightly
between versions of a decoder.
"""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from solune.errors import SoluneError

MAX_HASHED_BYTES = 2**28  # a source up to this size is hashed completely
MAX_HASHED_FILES = 2048  # in a larger source; only the size of the other files is hashed
BLOCKS_PER_FILE = 16  # evenly spaced, in each of those files


def compute_fingerprint(files: Sequence[Path], layout: bytes = b"") -> str:
    """Return a SHA-256 digest of a source's files.

    Args:
        files: The files, in order.
        layout: Further bytes to hash, which describe how the files form pairs.

    >>> from solune.sample import FRAMES
    >>> compute_fingerprint(FRAMES) == compute_fingerprint(FRAMES[::-1])
    False
    """
    digest = hashlib.sha256(layout)
    try:
        sizes = [path.stat().st_size for path in files]
        digest.update(str(sizes).encode())
        is_small = sum(sizes) <= MAX_HASHED_BYTES
        file_indices = (
            range(len(files)) if is_small else _get_even_offsets(len(files) - 1, min(len(files), MAX_HASHED_FILES))
        )
        for index in file_indices:
            budget = sizes[index] if is_small else MAX_HASHED_BYTES // len(file_indices)
            for block in _read_blocks(files[index], sizes[index], budget):
                digest.update(block)
    except OSError as error:
        raise SoluneError(f"cannot be read ({error.strerror})", error.filename) from error
    return digest.hexdigest()


def _read_blocks(path: Path, size: int, budget: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        if size <= budget:
            yield file.read()
            return
        length = budget // BLOCKS_PER_FILE
        for start in _get_even_offsets(size - length, BLOCKS_PER_FILE):
            file.seek(start)
            yield file.read(length)


def _get_even_offsets(last: int, count: int) -> list[int]:
    return np.linspace(0, last, count).astype(np.int64).tolist()
