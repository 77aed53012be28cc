"""The completed pairs of a run, kept on disk until the output is complete.

A NetCDF file is unreliable after a crash, and a truncated table looks complete. So each pair is first appended here.
Entries are in px, so that a run can resume with other scales.
"""

import io
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from solune.errors import SoluneError
from solune.files import translate_write_errors

JOURNAL_VERSION = 2
_HEADER = struct.Struct("<QI")  # the length and the checksum of the entry that follows, a .npy of one record


class Journal:
    """An append-only list of entries, each a set of named arrays.

    A checksum covers an entry and its input's hash, so it detects a changed frame as it does an incomplete write.
    On opening, the list ends before the first entry that fails it.

    Args:
        directory: Holds the file.
        input_hashes: The hash of the input of each entry that the run will write.
    """

    def __init__(self, directory: Path, input_hashes: list[str]) -> None:
        self._path, self._input_hashes = directory / "pairs.bin", input_hashes
        self._offsets = [0]  # of each entry, and of the end of the last
        self.is_of_other_input = False  # whether the first entry is complete but fails its checksum
        if self._path.exists():
            with self._path.open("rb") as file:
                while len(self) < len(input_hashes) and (entry := _read_raw_entry(file)):
                    if entry[1] != self._compute_checksum(len(self), entry[0]):
                        self.is_of_other_input = len(self) == 0
                        break
                    self._offsets.append(file.tell())

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append_entry(self, arrays: dict[str, np.ndarray]) -> None:
        """Write `arrays` as the next entry."""
        dtype = [(name, values.dtype, values.shape) for name, values in arrays.items()]
        buffer = io.BytesIO()
        np.save(buffer, np.array(tuple(arrays.values()), dtype))
        content = buffer.getvalue()
        with translate_write_errors(self._path), self._path.open("ab") as file:
            file.truncate(self._offsets[-1])
            file.write(_HEADER.pack(len(content), self._compute_checksum(len(self), content)) + content)
        self._offsets.append(self._offsets[-1] + _HEADER.size + len(content))

    def read_entry(self, index: int) -> dict[str, np.ndarray]:
        """Return the arrays of the entry at `index`, from 0."""
        with self._path.open("rb") as file:
            file.seek(self._offsets[index])
            entry = _read_raw_entry(file)
        if entry is None or entry[1] != self._compute_checksum(index, entry[0]):
            raise SoluneError("was modified during the run; run the same command again", self._path)
        record = np.load(io.BytesIO(entry[0]))
        return {name: record[name] for name in record.dtype.names}

    def _compute_checksum(self, index: int, content: bytes) -> int:
        return zlib.crc32(content, zlib.crc32(self._input_hashes[index].encode()))


def _read_raw_entry(file: BinaryIO) -> tuple[bytes, int] | None:
    """Return the content and the stored checksum of the next entry of `file`, or None if it is incomplete."""
    header, start = file.read(_HEADER.size), file.tell()
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    if not 0 < length <= file.seek(0, io.SEEK_END) - start:
        return None
    file.seek(start)
    return file.read(length), checksum
