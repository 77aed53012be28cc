"""Fake footage and estimates. The flow is seeded noise, so a neighboring vector never equals the expected one."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from solune.estimator import Estimate

SIZE = (70, 100)  # more than two bands of rows
MISSING_REGION = np.s_[30:40, 10:30]  # where the flow is missing


def make_frame(number, size=SIZE):
    """Return noise, with the frame's number in its first pixel."""
    pixels = np.random.default_rng(number).integers(0, 256, size, np.uint8)
    pixels[0, 0] = number
    return pixels


def write_clip(directory, frame_count, size=SIZE):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for number in range(frame_count):
        Image.fromarray(make_frame(number, size)).save(Path(directory, f"{number}.png"))


def make_estimate(number, weights="lite", size=SIZE):
    """Return the estimate of the pair that begins at frame `number`."""
    rng = np.random.default_rng([number, *weights.encode()])
    flow = rng.normal(0, 5, (*size, 2)).astype(np.float32)
    flow[MISSING_REGION] = np.nan
    uncertainty = (10 ** rng.uniform(-2, 1, size) + 0 * flow[..., 0]).astype(np.float32)
    return Estimate(flow, -flow, rng.random(size) < 0.5, rng.random(size, np.float32), uncertainty)


class FakeEstimator:
    precision = "fp32"
    network = SimpleNamespace(resolve_iterations=lambda counts: (4,))

    def __init__(self, weights, device, precision):
        self.info = SimpleNamespace(sha256=weights, origin=weights)

    def with_hold_still(self, hold_still):
        return self

    def __call__(self, first, second, **options):
        return make_estimate(int(first[0, 0]), self.info.origin, first.shape)

    def estimate_pairs(self, pairs, *options, polish=False):
        return (self(*pair) for pair in pairs)


def read_metadata(path="view.html"):
    """Return the JSON metadata of the page at `path`."""
    return json.loads(re.search(r'id="metadata">(.*?)</script>', Path(path).read_text("utf-8"))[1])
