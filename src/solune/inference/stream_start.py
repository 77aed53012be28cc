"""Skipping the coarse pyramid levels in a stream, by starting from the previous pair's flow."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.inference.predictor import Encoding, Predictor
from solune.networks import Iterations
from solune.ops.alignment import CELL_SIZE
from solune.ops.correlation import correlate
from solune.ops.sampling import compute_target_points

KEPT_LEVEL_COUNT = 2  # The coarser one has the wide search, which absorbs moderate changes of velocity.
MIN_SCORE_RATIO = 0.85
MAX_WARM_PAIRS = 15  # in a row, so that an error in a blank or periodic region cannot persist


class StreamRefiner:
    """Refines consecutive pairs of frames with a `Lite` network.

    The previous flow replaces the coarse levels if it matches the new pair almost as well as it matched its own, and
    almost as well as zero flow does. It fails the first test at a cut or a jerk, and the second after a cut.

    Args:
        predictor: The predictor that encoded the frames.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.reset()

    def reset(self) -> None:
        """Discard the previous flow, so that the next pair uses all levels."""
        self._start: Tensor | None = None
        self._reference_score = 0.0
        self._warm_pair_count = 0

    def refine(self, first: Encoding, second: Encoding, iterations: Iterations) -> Tensor:
        """Return the network's flow, B×2×H×W.

        Args:
            first: The encoding of the first frames, which were the second frames of the previous call.
            second: The encoding of the second frames.
            iterations: The iterations per level, or None for the predictor's default.
        """
        if len(first.scales) <= KEPT_LEVEL_COUNT:
            return self._predictor.refine(first, second, iterations).flow
        features = [encoding.scales[-KEPT_LEVEL_COUNT].features[0] for encoding in (first, second)]
        if self._is_start_valid(*features):
            self._warm_pair_count += 1
            first, second = (
                replace(encoding, scales=encoding.scales[-KEPT_LEVEL_COUNT:]) for encoding in (first, second)
            )
        else:
            self.reset()
        flow = self._predictor.refine(first, second, iterations, start=self._start).flow
        self._start = self._subsample(flow, features[0])
        self._reference_score = _compute_match_score(features[0], features[1], self._start)
        return flow

    def _is_start_valid(self, features1: Tensor, features2: Tensor) -> bool:
        if self._start is None or self._warm_pair_count >= MAX_WARM_PAIRS:
            return False
        score, rest_score = (
            _compute_match_score(features1, features2, flow) for flow in (self._start, torch.zeros_like(self._start))
        )
        return score >= MIN_SCORE_RATIO * max(self._reference_score, rest_score)

    def _subsample(self, flow: Tensor, features: Tensor) -> Tensor:
        """Return the full-size `flow` on the grid of `features`, in its cells."""
        stride = int(CELL_SIZE * 2 ** (KEPT_LEVEL_COUNT - 1) / self._predictor.network.magnification)
        top, left = (min(stride // 2, side - 1) for side in flow.shape[2:])
        cells = flow[..., top::stride, left::stride] / stride
        padding = (0, features.shape[3] - cells.shape[3], 0, features.shape[2] - cells.shape[2])
        return F.pad(cells, padding, mode="replicate")


def _compute_match_score(features1: Tensor, features2: Tensor, flow: Tensor) -> float:
    """Return the mean correlation of `features1` with `features2` at the targets of `flow`."""
    return correlate(features1, features2, compute_target_points(flow)[:, None], radius=0).mean().item()
