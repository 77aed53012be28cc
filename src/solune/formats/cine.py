"""The parts of a Phantom .cine header that FFmpeg ignores: pixel packing, decimation and frame times."""

import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from solune.errors import SoluneError
from solune.formats.decoding import make_unsupported_error

_HEADER = struct.Struct("<2s18xIIII")
_PACKING_OFFSET = 16  # in the bitmap header
_SETUP_LENGTH_OFFSET, _RATE_OFFSET, _BITS_OFFSET, _DECIMATION_OFFSET = 142, 768, 896, 10388  # in the SETUP structure
_PACKED_10_BITS = (256, 10)  # packing code and bit depth
_BLOCK_HEADER = struct.Struct("<IHH")  # size including this header, type, flag
_TIME_BLOCK = 1002


class _Header(NamedTuple):
    signature: bytes
    frame_count: int
    bitmap_offset: int
    setup_offset: int
    frame_table_offset: int


def check_cine_header(file: BinaryIO, path: Path) -> None:
    """Reject a .cine that FFmpeg would misread. A file of another format is accepted.

    Args:
        file: The file, opened in binary mode.
        path: Its path.

    Raises:
        SoluneError: If the frame table exceeds the file, or pixels are packed at a depth other than 10 bits.
    """
    size = path.stat().st_size
    if size < _HEADER.size or (header := _read_header(file)).signature != b"CI":
        return
    if header.frame_table_offset + 8 * header.frame_count > size:
        raise SoluneError(f"is truncated (its header declares {header.frame_count:,} frames)", path)
    packing = _read_value(file, header.bitmap_offset + _PACKING_OFFSET, "<I")
    if packing and (packing, _read_value(file, header.setup_offset + _BITS_OFFSET, "<I")) != _PACKED_10_BITS:
        hint = "save it unpacked, or as 16-bit TIFF, from the camera's program"
        raise make_unsupported_error(path, "the packing of its 12-bit pixels", hint)


def read_cine_times(file: BinaryIO, frame_count: int) -> tuple[np.ndarray | None, float]:
    """Read the frame times that the camera recorded.

    Args:
        file: A .cine file, opened in binary mode.
        frame_count: The number of frames in it.

    Returns:
        Each frame's time in seconds from the first, or None if the file has no time block; and the nominal interval
        between saved frames, which includes decimation but not a rate profile.
    """
    header = _read_header(file)
    setup_length = _read_value(file, header.setup_offset + _SETUP_LENGTH_OFFSET, "<H")
    rate = _read_value(file, header.setup_offset + _RATE_OFFSET, "<I")
    has_decimation = setup_length >= _DECIMATION_OFFSET + 4
    decimation = _read_value(file, header.setup_offset + _DECIMATION_OFFSET, "<f") if has_decimation else 1
    period = (decimation or 1) / rate if rate else 0.0
    position = header.setup_offset + setup_length
    while position + _BLOCK_HEADER.size <= header.frame_table_offset:
        file.seek(position)
        size, block_type, _ = _BLOCK_HEADER.unpack(file.read(_BLOCK_HEADER.size))
        if not _BLOCK_HEADER.size <= size <= header.frame_table_offset - position:
            break
        if block_type == _TIME_BLOCK:
            raw_timestamps = np.frombuffer(file.read(size - _BLOCK_HEADER.size), "<i8")  # 32.32 fixed-point seconds
            if len(raw_timestamps) != frame_count:
                return None, 0.0
            return (raw_timestamps - raw_timestamps[0]) / 2**32, period
        position += size
    return None, period


def _read_header(file: BinaryIO) -> _Header:
    file.seek(0)
    return _Header(*_HEADER.unpack(file.read(_HEADER.size)))


def _read_value(file: BinaryIO, offset: int, layout: str) -> Any:
    file.seek(offset)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))[0]
