"""In-memory pseudo-labels for whole pairs of the footage, from a more accurate teacher."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from solune.adaptation.selection import HoldoutPair
from solune.adaptation.validation import HoldoutPrediction, compare_predictions, compute_ratio, predict_holdout
from solune.data.sources import Frames
from solune.estimator import Estimator

MAX_TEACHER_PIXELS = 2**20  # larger frames are scaled down for the teacher's network, but not for the polish
MAX_LABEL_BYTES = 2**29

Labels = list[np.ndarray]  # a pair's forward and backward flow, H×W×2, with NaN where it is invalid


class PseudoLabeler:
    """Labels as many pairs as time and memory allow. The remaining pairs train with the other loss terms only.

    Args:
        teacher: The estimator whose polished flow is the label.
        pairs: The training pairs.
    """

    def __init__(self, teacher: Estimator, pairs: list[Frames]) -> None:
        self.teacher, self.pairs = teacher, pairs
        self.labels: list[Labels] = []

    def evaluate_teacher(self, holdout: Sequence[HoldoutPair], student: HoldoutPrediction) -> HoldoutPrediction | None:
        """Return the teacher's prediction for `holdout`, or None unless its census error is lower than `student`'s."""
        prediction = predict_holdout(self.teacher, holdout, polish=True)
        comparison = compare_predictions(student, prediction, holdout)
        return prediction if comparison is not None and compute_ratio(*comparison.census) < 1 else None

    def label_pairs(self, max_count: float, should_stop: Callable[[], bool]) -> None:
        """Label the pairs in order, until there are `max_count` labels or `should_stop` returns true."""
        byte_count = 0
        for first, second in self.pairs:
            if len(self.labels) >= max_count or byte_count > MAX_LABEL_BYTES or should_stop():
                break
            scale = min(1, math.sqrt(MAX_TEACHER_PIXELS / math.prod(first.shape[:2])))
            estimate = self.teacher(first, second, backward=True, scale=scale, polish=True)
            assert estimate.backward is not None
            self.labels.append([estimate.flow, estimate.backward])
            byte_count += 2 * estimate.flow.nbytes

    def get_labels(self, index: int) -> Labels:
        """Return the labels of the pair `index`, which are all NaN if it was not labeled."""
        if index < len(self.labels):
            return self.labels[index]
        height, width = self.pairs[index][0].shape[:2]
        return [np.broadcast_to(np.float32("nan"), (height, width, 2))] * 2
