"""Footage and an estimator whose flow is known exactly, for tests of the job layer.

A frame's level is its first pixel. u is the second frame's level minus the first's, and v is the first's.
"""

from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image

from solune.cli import main
from solune.estimator import Estimate


class FakeEstimator:
    def __init__(self, monkeypatch):
        self.network = SimpleNamespace(resolve_iterations=lambda counts: counts or (4,))
        self.estimated_levels = []
        self.interrupt_level = None
        self.gain = (1, 1)
        monkeypatch.setattr("solune.estimator.load", self.load)
        monkeypatch.setattr("solune.jobs.flow.batching.MAX_BATCHED_PIXELS", 0)

    def load(self, weights, device, precision):
        self.info = SimpleNamespace(sha256=weights, origin=weights)
        self.precision = precision.replace("auto", "fp32")
        self.predictor = SimpleNamespace(hold_still=True)
        return self

    def with_hold_still(self, hold_still):
        self.predictor.hold_still = hold_still
        return self

    def __call__(self, first, second, **options):
        return next(self.estimate_pairs([(first, second)], **options))

    def estimate_pairs(self, pairs, iterations, backward, scale, mask, polish=False):
        self.backward = backward
        for first, second, *_ in pairs:
            first_level, second_level = int(first.flat[0]), int(second.flat[0])
            if first_level == self.interrupt_level:
                raise KeyboardInterrupt
            self.estimated_levels.append(first_level)
            size = first.shape[:2]
            flow = np.full((*size, 2), np.multiply((second_level - first_level, first_level), self.gain), np.float32)
            extras = {"backward": -flow, "occlusion": np.eye(*size, dtype=bool), "confidence": np.full(size, 0.2)}
            yield Estimate(
                flow=flow,
                uncertainty=np.where(np.eye(*size), np.nan, 0.3).astype(np.float32),
                **(extras if backward else {}),
            )


def write_frames(directory, levels, size=(9, 13)):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index, level in enumerate(levels):
        frame = np.full(size, level, np.uint8)
        frame[-1, -1] = level ^ 128  # so that it is not blank
        Image.fromarray(frame).save(f"{directory}/{index}.png")


def write_video(path, levels):
    """Write a lossless grayscale video with one frame for each of `levels`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options={"fflags": "bitexact"}) as video:
        stream = video.add_stream("ffv1", 10, width=16, height=12, pix_fmt="gray")
        for level in levels:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((12, 16), level, np.uint8), "gray")))
        video.mux(stream.encode())


def run_flow(arguments):
    return main(["flow", *arguments.split()])


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run_rejected(arguments, capsys):
    """Run `flow` with `arguments`, assert that it fails and changes no file, and return its error line."""
    before = read_all_files()
    capsys.readouterr()
    assert run_flow(arguments) == 1
    assert read_all_files() == before
    (line,) = capsys.readouterr().err.splitlines()
    return line


def read_video_colors(path):
    with av.open(path) as video:
        return np.array([frame.to_ndarray(format="rgb24")[4, 4] for frame in video.decode(video=0)], int)
