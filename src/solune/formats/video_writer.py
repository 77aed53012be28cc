"""H.264 output: encoding segments, and concatenating them without re-encoding."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from solune.errors import SoluneError, check_positive
from solune.files import PathLike, write_atomically
from solune.formats.calibration.base import Calibration, is_uniform
from solune.formats.calibration.video import TIME_SCALE_PREFIX
from solune.formats.provenance import OutputKind, format_mark

SUFFIXES = (".mp4", ".mov", ".mkv")
DEFAULT_FRAME_RATE = Fraction(25)  # for footage without a rate

_BT709 = 1  # FFmpeg's code for the BT.709 primaries, transfer function and matrix
# zerolatency disables reordering and look-ahead, so packets are in frame order and no frames are buffered.
_X264_OPTIONS = {"crf": "16", "preset": "veryfast", "tune": "zerolatency"}
_MATROSKA_TIME_BASE = Fraction(1, 1000)
_TICKS_PER_FRAME = 1000  # on average, for uneven times in MP4 and QuickTime
_MIN_TICKS_PER_FRAME = 10  # fewer would distort uneven intervals by more than 10 %


def check_frame_rate(fps: float | None, output: PathLike, is_video: bool) -> None:
    """Validate the `fps` option.

    Args:
        fps: The requested playback rate, or None.
        output: The output path, for the error message.
        is_video: Whether `output` is a video.

    Raises:
        SoluneError: If `fps` is not positive, or is given for an output that is not a video.
    """
    check_positive("fps", fps)
    if fps is not None and not is_video:
        raise SoluneError(f"`fps`: sets a video's rate, but {output} is not a video")


class SegmentEncoder:
    """Encodes frames as an MP4 segment for `concatenate_segments`.

    Args:
        path: The segment file.
        size: The height and width of the video.
        rate: Frames per second.
        aspect: A pixel's width divided by its height.

    Attributes:
        count: The number of frames added so far.
    """

    def __init__(self, path: Path, size: tuple[int, int], rate: Fraction, aspect: float = 1.0) -> None:
        import av

        self.count = 0
        self._size = size
        self._container = av.open(str(path.absolute()), "w", "mp4")  # FFmpeg would parse "a:b.mp4" as a URL
        self._stream = self._container.add_stream("libx264", rate, _X264_OPTIONS)
        codec = self._stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in size)
        codec.pix_fmt = "yuv420p"  # the only format that all players support; it requires even dimensions
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709  # without tags, players shift the hues
        if aspect != 1:
            codec.sample_aspect_ratio = Fraction(aspect).limit_denominator(1000)

    def add_frame(self, pixels: np.ndarray) -> None:
        """Encode one frame.

        Args:
            pixels: uint8 H×W×3 RGB. A frame of another size is scaled and padded to the video's size.
        """
        import av

        height, width = self._size
        if pixels.shape[:2] != self._size:
            pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels), (width, height)))
        padded = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        frame = av.VideoFrame.from_ndarray(padded, "rgb24").reformat(format="yuv420p", dst_colorspace="ITU709")
        frame.pts = self.count
        self._container.mux(self._stream.encode(frame))
        self.count += 1

    def close(self) -> None:
        """Flush the encoder and close the file."""
        with self._container:
            self._container.mux(self._stream.encode())


def concatenate_segments(
    segments: Iterable[Path], path: Path, rate: Fraction, kind: OutputKind = "result", times: np.ndarray | None = None
) -> None:
    """Copy the packets of segments into one video.

    Args:
        segments: Files from `SegmentEncoder`, all of one size.
        path: The output file, with one of `SUFFIXES`.
        rate: The mean playback rate in frames per second.
        kind: The kind of output that the provenance mark records.
        times: Each frame's capture time in seconds from 0, which `read_calibration` recovers at any `rate`. If None,
            the video's capture times are unknown.

    Raises:
        SoluneError: If a segment is damaged, the container cannot represent `times`, or `path` cannot be written.
    """
    import av

    comment, time_base, timestamps = format_mark(kind), 1 / rate, None
    if times is not None:
        time_scale = float(times[-1] / (len(times) - 1) * rate)
        comment += f"{TIME_SCALE_PREFIX}{time_scale:.12g}"
        if not is_uniform(times):
            time_base, timestamps = _compute_timestamps(times / time_scale, rate, path)
    with write_atomically(path) as partial, av.open(str(partial.absolute()), "w") as target:
        target.metadata["comment"] = comment
        stream, index = None, 0
        for segment in segments:
            with _open_segment(segment) as source:
                if stream is None:
                    stream = target.add_stream_from_template(source.streams.video[0])
                    if timestamps:
                        stream.time_base = time_base
                for packet in source.demux():
                    if packet.size:  # an empty packet marks the end of the stream
                        start, end = timestamps[index : index + 2] if timestamps else (index, index + 1)
                        packet.stream, packet.time_base = stream, time_base
                        packet.pts, packet.dts, packet.duration = start, start, end - start
                        target.mux(packet)
                        index += 1


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    rate: Fraction | None,
    kind: OutputKind = "result",
    calibration: Calibration | None = None,
) -> None:
    """Encode frames as an H.264 video, one at a time.

    Args:
        path: The output file, with one of `SUFFIXES`.
        frames: At least one uint8 H×W×3 RGB frame.
        rate: The mean playback rate in frames per second; None for `DEFAULT_FRAME_RATE`.
        kind: The kind of output that the provenance mark records.
        calibration: The capture times of exactly these frames, and their pixel aspect ratio.

    Raises:
        SoluneError: If the file cannot be written.

    >>> import tempfile
    >>> from solune.formats.video_reader import Video
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_video(Path(directory, "black.mp4"), np.zeros((3, 16, 24, 3), np.uint8), Fraction(25))
    ...     len(Video(Path(directory, "black.mp4")))
    3
    """
    import av

    rate, calibration = rate or DEFAULT_FRAME_RATE, calibration or Calibration()
    if calibration.times is not None and not is_uniform(calibration.times):  # fail before the frames are computed
        _compute_timestamps(calibration.times / np.diff(calibration.times).mean() / float(rate), rate, path)
    frames = iter(frames)
    first = next(frames)
    segment = path.with_name(f".{path.name}.segment")
    try:
        with write_atomically(segment) as partial:
            encoder = SegmentEncoder(partial, first.shape[:2], rate, calibration.aspect)
            for frame in chain([first], frames):
                encoder.add_frame(frame)
            encoder.close()
        concatenate_segments([segment], path, rate, kind, calibration.times)
    except av.FFmpegError as error:
        raise SoluneError(f"cannot be written ({error.strerror})", path) from error
    finally:
        segment.unlink(missing_ok=True)


def _compute_timestamps(playback_times: np.ndarray, rate: Fraction, path: Path) -> tuple[Fraction, list[int]]:
    """Return a time base for `path`, and `playback_times` in it, followed by the end of the last frame."""
    is_matroska = path.suffix.lower() == ".mkv"
    time_base = _MATROSKA_TIME_BASE if is_matroska else Fraction(1, _TICKS_PER_FRAME * math.ceil(rate))
    timestamps = np.round(np.append(playback_times, playback_times[-1] + float(1 / rate)) / float(time_base))
    if np.diff(timestamps).min() < _MIN_TICKS_PER_FRAME:
        alternatives = "write .mp4 or .tif, or lower `fps`" if is_matroska else "write .tif"
        raise SoluneError(f"its timestamps are too coarse for these uneven frame times; {alternatives}", path)
    return time_base, timestamps.astype(int).tolist()


def _open_segment(path: Path) -> Any:
    import av

    try:
        return av.open(str(path.absolute()))
    except av.FFmpegError as error:
        raise SoluneError(f"is damaged ({error.strerror}); delete it and run the command again", path) from error
