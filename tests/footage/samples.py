"""Small synthetic frames and clips."""

from fractions import Fraction

import av
import numpy as np


def make_noise(shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def make_moving_frames(count, height=64, width=128):
    """RGB frames that survive lossy coding and all differ: a ramp with a bar that moves right.

    The x265 encoder corrupts memory on much smaller frames.
    """
    frames = np.empty((count, height, width, 3), np.uint8)
    frames[:] = np.linspace(20, 160, height)[:, None, None]
    for index, frame in enumerate(frames):
        frame[: height // 2, 4 * index : 4 * index + 16] = 240
    return frames


def write_video(path, frames, codec="libx264", pixels="yuv420p", source="rgb24", times=None, prepare=None, **options):
    """Write at 25 frames a second, with a keyframe every five. `prepare` may change the stream first."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25, height=frames[0].shape[0], width=frames[0].shape[1], pix_fmt=pixels)
        stream.codec_context.gop_size = 5
        if prepare:
            prepare(stream)
        for time, array in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(array, source)
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
