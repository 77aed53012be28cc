"""Container checks that FFmpeg does not make: truncation and MPEG-TS segment boundaries."""

import struct
from typing import BinaryIO

_HEADER_BYTES = 512
_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"wide", b"mdat")
_MP4_REQUIRED_BOXES = (b"mdat", b"moof", b"moov")  # any other is a trailer that a camera appended
_MATROSKA, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_RIFF_UNKNOWN_LENGTH = b"\xff" * 4
_GIF_END = b"\0;"
_GIF_MAX_TRAILER_BYTES = 256
# The length of a packet and where its sync byte is: MPEG-TS, and its camcorder form with time stamps.
_TRANSPORT_PACKETS = ((188, 0), (192, 4))
_TRANSPORT_STREAM_BITS = 0x1FFF
_TRANSPORT_COUNTER_PERIOD = 16


def is_truncated(file: BinaryIO, size: int) -> bool:
    """Return whether an MP4, QuickTime, Matroska, AVI, MPEG-TS or GIF file is shorter than its structure declares.

    Args:
        file: The file, opened in binary mode.
        size: Its size in bytes.

    >>> import io
    >>> header = b"RIFF" + (2**20).to_bytes(4, "little") + b"AVI "
    >>> is_truncated(io.BytesIO(header), size=12)
    True
    """
    file.seek(0)
    head = file.read(_HEADER_BYTES)
    if head[4:8] in _MP4_FIRST_BOXES:
        return _has_truncated_box(file, size)
    if head.startswith(_MATROSKA) and _MATROSKA_SEGMENT in head:
        return _get_segment_end(head) > size
    if head.startswith(b"RIFF"):
        return _has_truncated_chunk(file, size)
    if head.startswith(b"GIF8"):
        file.seek(max(0, size - _GIF_MAX_TRAILER_BYTES))
        return _GIF_END not in file.read()
    if packets := _detect_transport_layout(head):
        length, _ = packets
        return size % length != 0
    return False


def is_segment_boundary(file: BinaryIO, position: int) -> bool:
    """Return whether the MPEG-TS continuity counter restarts at a packet, as it does where files were concatenated.

    Args:
        file: The file, opened in binary mode.
        position: The packet's byte offset.
    """
    file.seek(0)
    length, sync = _detect_transport_layout(file.read(_HEADER_BYTES)) or _TRANSPORT_PACKETS[0]

    def read_stream_and_counter(start: int) -> tuple[int, int]:
        file.seek(start + sync)
        stream, flags = struct.unpack(">xHB", file.read(4))
        return stream & _TRANSPORT_STREAM_BITS, flags % _TRANSPORT_COUNTER_PERIOD

    stream, counter = read_stream_and_counter(position)
    for start in range(position - length, -1, -length):
        previous_stream, previous_counter = read_stream_and_counter(start)
        if previous_stream == stream:
            return counter != (previous_counter + 1) % _TRANSPORT_COUNTER_PERIOD
    return False


def _detect_transport_layout(head: bytes) -> tuple[int, int] | None:
    """Return the entry of `_TRANSPORT_PACKETS` that matches the first three packets in `head`."""
    return next(((length, sync) for length, sync in _TRANSPORT_PACKETS if head[sync::length] == b"GGG"), None)


def _has_truncated_box(file: BinaryIO, size: int) -> bool:
    position = 0
    while position + 16 <= size:
        file.seek(position)
        length, type_code, long_length = struct.unpack(">I4sQ", file.read(16))
        if length == 1:
            length = long_length
        position += length or size - position  # a length of 0 means "to the end"
        if position > size:
            return type_code in _MP4_REQUIRED_BOXES
    return False


def _has_truncated_chunk(file: BinaryIO, size: int) -> bool:
    """Return whether the RIFF chunks of `file`, one per gigabyte, extend beyond `size`."""
    position = 0
    while True:
        file.seek(position)
        type_code, length = file.read(4), file.read(4)
        if type_code != b"RIFF" or length == _RIFF_UNKNOWN_LENGTH:
            return position > size
        position += 8 + int.from_bytes(length, "little")


def _get_segment_end(head: bytes) -> int:
    """Return the declared end offset of the Matroska file that starts with `head`, or 0 for a live recording."""
    start = head.index(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT)
    width = 9 - head[start].bit_length()  # leading zeros give the length's own width in bytes
    unknown = 2 ** (7 * width) - 1  # all bits after that prefix
    length = int.from_bytes(head[start : start + width]) & unknown
    return 0 if length == unknown else start + width + length
