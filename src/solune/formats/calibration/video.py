"""Calibration of videos: capture times from timestamps and tags, and the pixel aspect ratio."""

import re
from fractions import Fraction
from typing import Any

import numpy as np

from solune.formats.calibration.base import Calibration, make_calibration
from solune.formats.calibration.timestamps import remove_rounding
from solune.formats.cine import read_cine_times
from solune.formats.pixels import FIRST_TRANSPOSED_ORIENTATION
from solune.formats.provenance import format_mark
from solune.formats.video_reader import Video

# In the comment of a video that solune wrote, this precedes the seconds of capture per second of playback.
TIME_SCALE_PREFIX = "; time scale "

# FFmpeg assumes 25 frames per second for elementary streams, and an animation's delays only control playback.
_PLAYBACK_ONLY_FORMATS = re.compile(r"h264|hevc|m4v|mjpeg|obu|apng|gif|.*_pipe")
_IMAGEJ_STREAM_TITLE = "ImageJ AVI"  # ImageJ exports a stack at an arbitrary playback rate
_CAPTURE_RATE_TAG = "com.android.capture.fps"
_REAL_TIME_RATIOS = (0.9, 1.1)  # of the capture rate to the playback rate
_MAX_LOW_LIGHT_RATIO = 3.0  # by which a phone lowers its frame rate to lengthen the exposure
_MAX_MATROSKA_RATE = 30_000  # FFmpeg reports any higher declared rate as this value
_MILLISECOND = Fraction(1, 1000)
_FIXED_TICKS = (_MILLISECOND, Fraction(1, 600))  # the time bases that writers use regardless of the frame rate


def read_video_calibration(video: Video) -> Calibration:
    """Read the capture times and the pixel aspect ratio of a video.

    Args:
        video: The video.
    """
    with video.open_stream() as stream:
        format_name = stream.container.format.name
        tags = {key.lower(): value for key, value in (stream.container.metadata | stream.metadata).items()}
        origin, times = "video's timestamps", None
        if format_name == "cine":
            origin, times = "camera's timestamps", _read_camera_times(video)
        elif len(video) > 1 and not _PLAYBACK_ONLY_FORMATS.fullmatch(format_name):
            times = _read_playback_times(video, stream)
            if times is not None:
                times = times * _get_time_scale(tags, times)
        aspect = float(stream.sample_aspect_ratio or 1)
    if _CAPTURE_RATE_TAG in tags:
        origin += " and capture rate"
    return make_calibration(origin, None, times, aspect, video.orientation >= FIRST_TRANSPOSED_ORIENTATION)


def _read_camera_times(video: Video) -> np.ndarray | None:
    """Return the times in seconds that a Phantom camera recorded for `video`."""
    with video.path.open("rb") as file:
        times, period = read_cine_times(file, len(video))
    if times is None:
        return np.arange(len(video)) * period
    microseconds = times * 1e6
    if len(times) < 2 or np.abs(microseconds - microseconds.round()).max() > 0.01:
        return times
    unrounded = remove_rounding(microseconds.round(), period * 1e6)  # older files round to 1 µs
    return None if unrounded is None else unrounded / 1e6


def _read_playback_times(video: Video, stream: Any) -> np.ndarray | None:
    """Return the presentation times of `video` in seconds, without the container's rounding."""
    format_name, tick = stream.container.format.name, Fraction(str(stream.time_base))
    is_matroska = format_name.startswith("matroska")
    ticks = np.array(video.timestamps)
    if not ticks.size and (is_matroska or format_name == "avi"):
        ticks = _read_packet_timestamps(stream)
        if len(ticks) != len(video) and (is_matroska or np.ptp(np.diff(ticks))):
            return None
    if len(ticks) != len(video):  # the container stores only a rate
        return np.arange(len(video)) / float(video.frame_rate) if video.frame_rate else None
    ticks = ticks - ticks[0]
    if format_name == "avi" and np.diff(ticks).min() == 1:  # the tick is the frame period
        return ticks * float(tick)
    ticks_per_millisecond = _MILLISECOND / tick
    has_whole_milliseconds = ticks_per_millisecond.denominator == 1 and not (ticks % int(ticks_per_millisecond)).any()
    if has_whole_milliseconds and np.diff(ticks).min() > ticks_per_millisecond:
        # Remuxing from Matroska or FLV preserves their rounding under a finer time base.
        ticks, tick = ticks // int(ticks_per_millisecond), _MILLISECOND
    # Matroska and FLV declare a rate. In other containers FFmpeg derives it from the timestamps.
    declared_rate = float(stream.average_rate or 0) if is_matroska or format_name == "flv" else 0
    declared_period = float(1 / tick) / declared_rate if 0 < declared_rate < _MAX_MATROSKA_RATE else None
    unrounded = remove_rounding(ticks, declared_period)
    if unrounded is None:  # any other coarse tick is the frame period, so nothing was rounded
        return None if tick in _FIXED_TICKS else ticks * float(tick)
    return unrounded * float(tick)


def _read_packet_timestamps(stream: Any) -> np.ndarray:
    """Return the presentation timestamps of the packets of `stream`, in increasing order."""
    packets = (packet for packet in stream.container.demux(stream) if packet.size)
    if stream.container.format.name != "avi":
        return np.sort([packet.pts for packet in packets if packet.pts is not None])
    # AVI stores only decoding timestamps. With B-frames, a frame is presented when a later packet is decoded.
    timestamps = np.array([packet.dts for packet in packets])
    delay, step = stream.codec_context.reorder_depth, int(np.median(np.diff(timestamps)))
    return np.append(timestamps, timestamps[-1] + step * np.arange(1, delay + 1))[delay:]


def _get_time_scale(tags: dict[str, str], playback_times: np.ndarray) -> float:
    """Return the seconds of capture per second of `playback_times` according to `tags`, or NaN if unknown."""
    mark, _, scale = tags.get("comment", "").partition(TIME_SCALE_PREFIX)
    if mark in (format_mark("footage"), format_mark("result")):
        return _parse_float(scale)
    if tags.get("title", "").startswith(_IMAGEJ_STREAM_TITLE):
        return np.nan
    capture_rate = _parse_float(tags.get(_CAPTURE_RATE_TAG, "0"))
    intervals = np.diff(playback_times)
    period = np.sort(intervals)[(len(intervals) - 1) // 2]  # the lower median is not the gap of a dropped frame
    ratio = capture_rate * period
    if not capture_rate or _REAL_TIME_RATIOS[0] < ratio < _REAL_TIME_RATIOS[1]:
        return 1.0
    # Slow motion and time lapse have synthetic, regular timestamps. Irregular ones may be real time in low light.
    is_regular = np.allclose(intervals / period, np.round(intervals / period), rtol=0, atol=1e-3)
    return 1 / ratio if is_regular or not 1 < ratio < _MAX_LOW_LIGHT_RATIO else np.nan


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
