"""Video decoding with random access, in display orientation."""

import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, dropwhile, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.formats.cine import check_cine_header
from solune.formats.clips import Clip, to_frame_rate
from solune.formats.decoding import (
    VIDEO_CONVERSION_HINT,
    make_unsupported_error,
    translate_iterator_errors,
    translate_read_errors,
)
from solune.formats.pixels import MAX_PIXELS, apply_orientation, check_size, to_gray_or_rgb
from solune.formats.video_structure import is_segment_boundary, is_truncated

SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts"}
    | {".264", ".265", ".apng", ".dv", ".h264", ".h265", ".hevc", ".mjpeg", ".webm", ".wmv", ".y4m"}
    | {".asf", ".cine", ".ivf", ".m2t", ".m2v", ".vob"}
)

# In these containers and codecs a packet is a frame, so frames can be counted without decoding them.
_INDEXED_CONTAINERS = ("mov", "matroska")
_ONE_FRAME_PER_PACKET_CODECS = ("h264", "hevc", "av1", "vp9")
# These need `err_detect=explode`. Other decoders flag concealed errors, and with it would fail after a seek.
_SILENT_ERROR_CODECS = ("hevc", "mjpeg")
# The continuity counter restarts between concatenated MPEG-TS segments, so FFmpeg flags a packet before the boundary.
_MAX_PACKETS_BEFORE_BOUNDARY = 2
# FFmpeg's codes for the color models that it decodes but cannot turn into RGB.
_UNSUPPORTED_COLOR_MODELS = {8: "YCgCo", 10: "constant-luminance BT.2020", 14: "ICtCp", 16: "YCgCo", 17: "YCgCo"}
_FORMAT_NAME = "a video"
# EXIF orientations, by whether the displayed image is mirrored (left to right, top to bottom).
_ORIENTATIONS = {(False, False): 1, (True, False): 2, (True, True): 3, (False, True): 4}
_TRANSPOSED_ORIENTATIONS = {(False, False): 5, (True, False): 6, (True, True): 7, (False, True): 8}


class Video(Clip):
    """The frames of a video in presentation order: uint8, or uint16 if the video has more than 8 bits.

    Args:
        path: The video file.

    Attributes:
        orientation: The EXIF orientation that corresponds to the display matrix.
        timestamps: Each frame's presentation timestamp in the stream's time base; empty unless they strictly increase.

    Raises:
        SoluneError: If the file is truncated, damaged or unsupported.

    >>> import tempfile
    >>> from PIL import Image
    >>> first, *others = (Image.new("L", (6, 4), level) for level in (0, 100, 200))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     first.save(f"{directory}/fade.gif", save_all=True, append_images=others, duration=100)
    ...     video = Video(Path(directory, "fade.gif"))
    ...     print(len(video), video.frame_rate, [int(frame.max()) for frame in video.read(range(1, 3))])
    3 10 [100, 200]
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with translate_read_errors(path, _FORMAT_NAME, VIDEO_CONVERSION_HINT):
            _check_structure(path)
            with self.open_stream() as stream:
                first = next(_decode_frames(stream), None)
                if first is None:
                    raise SoluneError("has no frames", path)
                self.orientation = _get_orientation(first)
                self._pixel_format = _choose_pixel_format(first.format)
                _check_colors(first, self._pixel_format, path)
            # The header's frame count is often missing or wrong, so frames are always counted.
            times, self._keyframes = self._index_packets() or self._index_frames()
            self._length = len(times)
            self.timestamps = array("q", times if _is_increasing(times) else ())
            with self.open_stream() as stream:
                self.frame_rate = _compute_frame_rate(self.timestamps, stream)

    def __len__(self) -> int:
        return self._length

    def read(self, indices: range) -> Iterator[np.ndarray]:
        return translate_iterator_errors(self._read_frames(indices), self.path, _FORMAT_NAME, VIDEO_CONVERSION_HINT)

    def _read_frames(self, indices: range) -> Iterator[np.ndarray]:
        from av.video.reformatter import VideoReformatter

        reformatter = VideoReformatter()
        for index, frame in self._decode_from(indices[0]):
            if self._keyframes and frame.pts != self.timestamps[index]:
                raise SoluneError(f"is truncated or damaged at frame {index}", self.path)
            if index in indices:
                pixels = reformatter.reformat(frame, format=self._pixel_format).to_ndarray()
                if frame.format.name == self._pixel_format:  # not converted, so still the decoder's own memory
                    pixels = pixels.copy()
                yield apply_orientation(to_gray_or_rgb(pixels), self.orientation)
            if index == indices[-1]:
                return
        raise SoluneError(f"is truncated or damaged (it ends before frame {indices[-1]})", self.path)

    @contextmanager
    def open_stream(self) -> Iterator[Any]:
        """Open the file, and yield its PyAV video stream, ready to decode."""
        import av

        options = {"max_pixels": str(MAX_PIXELS)}  # opening already decodes a frame
        name = str(self.path.absolute())  # FFmpeg may parse a relative path as a URL
        with av.open(name, options=dict(options)) as container:
            stream: Any = container.streams.best("video") or next(iter(container.streams.video), None)
            if stream is None:
                raise SoluneError("has no video that can be decoded", self.path)
            if stream.codec_context is None:
                raise make_unsupported_error(self.path, "its codec", VIDEO_CONVERSION_HINT)
            height, width = stream.codec_context.height, stream.codec_context.width
            if height * width == 0:
                raise SoluneError(f"is damaged, or its frames are over the limit of {MAX_PIXELS:,} pixels", self.path)
            check_size(height, width, self.path)
            if stream.codec_context.name in _SILENT_ERROR_CODECS:
                options["err_detect"] = "explode"
            stream.codec_context.options = options
            yield stream

    def _index_packets(self) -> tuple[list[int], list[int]] | None:
        """Return the timestamps of all frames and of the keyframes, or None if that requires decoding."""
        times: list[Any] = []
        keyframes: list[Any] = []
        with self.open_stream() as stream:
            for packet in self._demux_valid_packets(stream):
                if packet.is_keyframe:
                    keyframes.append(packet.pts)
                if not packet.is_discard:  # trimming a clip on a phone only marks frames as discarded
                    times.append(packet.pts)
            codec = stream.codec_context.codec
            indexed = stream.container.format.name.startswith(_INDEXED_CONTAINERS)
            if not (codec.intra_only or (indexed and codec.canonical_name in _ONE_FRAME_PER_PACKET_CODECS)):
                return None
            if None in times or None in keyframes or not keyframes:
                return None
            times.sort()
            # Fields may be stored one per packet, and frames before the first keyframe cannot be decoded.
            first = next(self._decode_from(0))[1]
            if first.interlaced_frame or first.pts != times[0] or not _is_increasing(times):
                return None
        return times, sorted(keyframes)

    def _demux_valid_packets(self, stream: Any) -> Iterator[Any]:
        """Yield the non-empty packets of `stream`. A corrupt packet is an error, except at a segment boundary."""
        may_be_concatenated = stream.container.format.name == "mpegts"
        corrupt_index = None  # of a corrupt packet with no segment boundary after it
        for number, packet in enumerate(stream.container.demux(stream)):
            if corrupt_index is not None and self._is_segment_start(packet):
                corrupt_index = None
            if corrupt_index is None and packet.is_corrupt:
                corrupt_index = number
            if corrupt_index is not None and (
                not may_be_concatenated or number - corrupt_index >= _MAX_PACKETS_BEFORE_BOUNDARY
            ):
                break
            if packet.size:
                yield packet
        if corrupt_index is not None:
            raise SoluneError(f"is truncated or damaged at frame {corrupt_index}", self.path)

    def _is_segment_start(self, packet: Any) -> bool:
        if not packet.is_keyframe or packet.pos is None:
            return False
        with self.path.open("rb") as file:
            return is_segment_boundary(file, packet.pos)

    def _index_frames(self) -> tuple[list[Any], list[int]]:
        """Return the timestamps of all frames and of the keyframes by decoding. No keyframes means no seeking."""
        with self.open_stream() as stream:
            frames = [(frame.pts, frame.key_frame) for frame in _decode_frames(stream)]
            # Where a container stores few or no display times, FFmpeg's estimates depend on the seek position.
            container = stream.container.format.name
            if container == "mpeg" or (container == "avi" and stream.codec_context.has_b_frames):
                return [None] * len(frames), []
        times = [time for time, _ in frames]
        keyframes = [time for time, is_keyframe in frames if is_keyframe]
        return times, keyframes if _is_increasing(times) else []

    def _decode_from(self, index: int) -> Iterator[tuple[int, Any]]:
        """Yield (frame index, frame) from a keyframe at or before `index`, or from the start if seeking fails."""
        if index and self._keyframes:
            target = self.timestamps[index]
            nearest = bisect_right(self._keyframes, target) - 1
            for keyframe in (nearest, nearest - 1):  # some demuxers seek past the requested keyframe
                if keyframe < 1:
                    break
                with self.open_stream() as stream:
                    stream.container.seek(self._keyframes[keyframe], stream=stream)
                    frames = _decode_frames(stream)
                    first = next((frame for frame in frames if frame.key_frame), None)
                    if first is not None and first.pts in self._keyframes and first.pts <= target:
                        yield from enumerate(chain([first], frames), self.timestamps.index(first.pts))
                        return
        with self.open_stream() as stream:
            yield from enumerate(_decode_frames(stream))


def _check_structure(path: Path) -> None:
    with path.open("rb") as file:
        if is_truncated(file, path.stat().st_size):
            raise SoluneError("is truncated (it is shorter than its header declares)", path)
        check_cine_header(file, path)


def _check_colors(frame: Any, pixel_format: str, path: Path) -> None:
    """Reject a video whose decoded `frame` cannot be converted to `pixel_format`."""
    import av

    try:
        frame.reformat(format=pixel_format)
    except av.FFmpegError as error:
        model = _UNSUPPORTED_COLOR_MODELS.get(frame.colorspace, f"{frame.format.name}, matrix {frame.colorspace}")
        hint = "convert its brightness to gray video: ffmpeg -i IN -vf extractplanes=y -c:v ffv1 OUT.mkv"
        raise make_unsupported_error(path, f"its color model ({model})", hint) from error


def _decode_frames(stream: Any) -> Iterator[Any]:
    """Decode `stream` from the next keyframe. A broadcast recording or a seek may start before one."""
    for packet in dropwhile(lambda packet: not packet.is_keyframe, stream.container.demux(stream)):
        for frame in packet.decode():
            if frame.is_corrupt:
                raise ValueError(f"a frame at {frame.time or 0:.2f} s is incomplete")
            yield frame


def _is_increasing(times: list[int]) -> bool:
    return None not in times and all(previous < current for previous, current in pairwise(times))


def _compute_frame_rate(times: "array[int]", stream: Any) -> Fraction | None:
    """Return the nominal rate of `stream` if `times` match it, else the mean rate, which preserves the duration."""
    rational = stream.guessed_rate or stream.average_rate
    nominal_rate = Fraction(rational.numerator, rational.denominator) if rational else None
    if len(times) < 2:
        return nominal_rate
    duration = (times[-1] - times[0]) * Fraction(stream.time_base.numerator, stream.time_base.denominator)
    if nominal_rate and abs(duration * nominal_rate - (len(times) - 1)) < 0.5:
        return nominal_rate
    return to_frame_rate((len(times) - 1) / duration)


def _choose_pixel_format(stored: Any) -> str:
    """Return the gray, RGB or RGBA pixel format that represents the format `stored` without loss."""
    # For a Bayer format, FFmpeg divides a pixel's bits among the components.
    bits = stored.bits_per_pixel if stored.is_bayer else max(component.bits for component in stored.components)
    if stored.has_palette or any(component.is_alpha for component in stored.components):
        return "rgba64le" if bits > 8 else "rgba"
    if stored.name.startswith("gray"):
        return "gray16le" if bits > 8 else "gray"
    return "rgb48le" if bits > 8 else "rgb24"


def _get_orientation(frame: Any) -> int:
    """Convert the display matrix of `frame`, which may rotate and mirror, to an EXIF orientation."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    x_from_x, y_from_x, _, x_from_y, y_from_y = struct.unpack_from("5i", bytes(matrix))
    if abs(y_from_x) > abs(x_from_x):
        return _TRANSPOSED_ORIENTATIONS[x_from_y < 0, y_from_x < 0]
    return _ORIENTATIONS[x_from_x < 0, y_from_y < 0]
