"""An estimator without a network, which returns the flow that a test specifies."""

from types import SimpleNamespace

import numpy as np

from solune.analysis.fields.blocks import average_blocks
from solune.analysis.fields.evidence import FrameComparison
from solune.weights.info import WeightsInfo

SIZE = (24, 32)
UNCERTAINTY = 0.125  # px


def make_indexed_frames(count, size=SIZE):
    """Return constant frames whose value is their index."""
    return np.arange(count, dtype=np.uint8)[:, None, None] * np.ones(size, np.uint8)


def assume_perfect_match(first, second, flow):
    """Replace `compare_frames`, for which constant frames are no evidence of any flow."""
    ones = average_blocks(np.ones(flow.shape[:2]))
    return FrameComparison(ones, ones, ones, ones == 0, np.ones(flow.shape[:2], bool), difference=1.0, residual=1.0)


def compute_uniform_flow(first_index, second_index):
    return np.multiply((1, 2), second_index - first_index)


class FakeEstimator:
    """Returns `compute_flow` of the two frames' indices, and raises `KeyboardInterrupt` after `max_pairs`."""

    info = WeightsInfo("fake", origin="/home/user/fake.safetensors", sha256="f" * 64)
    precision = "fp32"
    predictor = SimpleNamespace(iterations=None, hold_still=False)
    network = SimpleNamespace(resolve_iterations=lambda iterations: [1])

    def __init__(self, compute_flow=compute_uniform_flow, max_pairs=None):
        self.compute_flow, self.max_pairs, self.first_indices = compute_flow, max_pairs, []

    def with_hold_still(self, hold_still):
        return self

    def estimate_batch(self, pairs, mask, **options):
        return list(self._iterate_estimates(pairs, mask))

    def _iterate_estimates(self, pairs, mask):
        for first, second in pairs:
            if len(self.first_indices) == self.max_pairs:
                raise KeyboardInterrupt
            self.first_indices.append(int(first.flat[0]))
            vectors = self.compute_flow(int(first.flat[0]), int(second.flat[0]))
            flow = np.full((*first.shape[:2], 2), vectors, np.float32)
            if mask is not None:
                flow[mask] = np.nan
            yield SimpleNamespace(flow=flow, uncertainty=0 * flow[..., 0] + UNCERTAINTY)
