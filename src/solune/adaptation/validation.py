"""Validation without ground truth: the photometric error of a network's flow on the holdout.

That error is insensitive in textureless and occluded regions, so the distance to a more accurate teacher counts too.
Forward-backward consistency is not used, because training also makes wrong flow consistent.
"""

import math
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from solune.adaptation.selection import FULL_FRAME, HoldoutPair, Region
from solune.data.cropping import get_missing_mask
from solune.estimator import Estimator
from solune.footage import compute_intensity_range
from solune.inference.frame_batch import convert_to_tensor
from solune.losses.masks import compute_data_mask, compute_in_bounds_mask
from solune.losses.terms import compute_census_penalty
from solune.ops.census import RADIUS
from solune.ops.sampling import to_grayscale, warp

MAX_IMPROVED_SCORE = 0.995  # a higher score is within the noise
TEACHER_EXPONENT = 0.1  # a 10 % lower distance to the teacher counts as a 1 % lower photometric error
MIN_COMMON_PIXEL_FRACTION = 0.1  # of the pixels that were valid before; a mean over fewer is not representative
CENSUS, DIFFERENCE = 0, 1  # the channels of an error map
DISTANCE_EPSILON = 0.01  # px
RATIO_EPSILON = 1e-9  # makes the ratio of two zero errors 1


class HoldoutPrediction(NamedTuple):
    """The results of one set of weights for each holdout pair."""

    errors: list[np.ndarray]  # 2×H×W; NaN where a vector's target is out of bounds, or one of its ends has no data
    flows: list[np.ndarray]  # H×W×2


class Comparison(NamedTuple):
    """Mean errors as (before, after), over the pixels that are valid in both predictions."""

    census: tuple[float, float]  # in the holdout regions; sensitive to small flow errors
    difference: tuple[float, float]  # absolute intensity difference there, from 0 to 255; sensitive to large errors
    full_frame_difference: tuple[float, float]  # the same over the whole frames, including the training regions
    distance: tuple[float, float] = (0, 0)  # px from the teacher's flow over the whole frames, if there is a teacher

    @property
    def score(self) -> float:
        """The geometric mean of the two holdout error ratios, times the teacher's factor. Below 1 is better.

        >>> round(Comparison(census=(2, 1), difference=(8, 4), full_frame_difference=(8, 5)).score, 3)
        0.5
        """
        return math.sqrt(compute_ratio(*self.census) * compute_ratio(*self.difference)) * self._teacher_factor

    @property
    def is_improvement(self) -> bool:
        """Whether `score` improves, with no increase in `full_frame_difference` or in `distance`.

        The former detects a lost large motion. The latter is needed because wrong flow can have a lower photometric
        error at occluded pixels.
        """
        if compute_ratio(*self.distance) > 1:
            return False
        return self.score < MAX_IMPROVED_SCORE and compute_ratio(*self.full_frame_difference) * self._teacher_factor < 1

    @property
    def _teacher_factor(self) -> float:
        return math.pow(compute_ratio(*self.distance), TEACHER_EXPONENT)


def compute_ratio(before: float, after: float) -> float:
    """Return `after` / `before`, or 1 if both are 0."""
    return (after + RATIO_EPSILON) / (before + RATIO_EPSILON)


def predict_holdout(estimator: Estimator, holdout: Sequence[HoldoutPair], polish: bool = False) -> HoldoutPrediction:
    """Compute the flow and the error maps of each holdout pair.

    Args:
        estimator: The weights to validate.
        holdout: The pairs.
        polish: Whether to refine the flow to sub-pixel accuracy.
    """
    flows = [estimator(pair.first, pair.second, polish=polish).flow for pair in holdout]
    errors = [_compute_error_maps(pair, flow) for pair, flow in zip(holdout, flows, strict=True)]
    return HoldoutPrediction(errors, flows)


def compare_predictions(
    before: HoldoutPrediction,
    after: HoldoutPrediction,
    holdout: Sequence[HoldoutPair],
    teacher: HoldoutPrediction | None = None,
) -> Comparison | None:
    """Compare the errors of two sets of weights.

    Args:
        before: The prediction of the reference weights.
        after: The prediction of the candidate weights.
        holdout: The pairs that both were computed on.
        teacher: The teacher's prediction, if there is a teacher.

    Returns:
        None if too few pixels are valid in both predictions, as when most of a flow is out of bounds.
    """
    regions, full_frames = [pair.region for pair in holdout], [FULL_FRAME] * len(holdout)
    old, new = _gather_errors(before, regions), _gather_errors(after, regions)
    if _find_finite(old, new).sum() <= MIN_COMMON_PIXEL_FRACTION * _find_finite(old).sum():
        return None
    all_old, all_new = _gather_errors(before, full_frames), _gather_errors(after, full_frames)
    return Comparison(
        census=_compute_paired_means(old[CENSUS], new[CENSUS]),
        difference=_compute_paired_means(old[DIFFERENCE], new[DIFFERENCE]),
        full_frame_difference=_compute_paired_means(all_old[DIFFERENCE], all_new[DIFFERENCE]),
        distance=(_compute_distance(before, teacher), _compute_distance(after, teacher)) if teacher else (0, 0),
    )


def _compute_distance(prediction: HoldoutPrediction, teacher: HoldoutPrediction) -> float:
    """Return the end-point distance from `prediction` to `teacher`, as a geometric mean so that no pair dominates."""
    differences = (flow - target for flow, target in zip(prediction.flows, teacher.flows, strict=True))
    distances = [np.linalg.norm(np.nan_to_num(difference), axis=-1).mean() for difference in differences]
    return geometric_mean(distance + DISTANCE_EPSILON for distance in distances)


def _gather_errors(prediction: HoldoutPrediction, regions: Sequence[Region]) -> np.ndarray:
    """Return the errors of `prediction` within each pair's entry of `regions`, as 2×N."""
    crops = [errors[:, rows, columns] for errors, (rows, columns) in zip(prediction.errors, regions, strict=True)]
    return np.hstack([crop.reshape(2, -1) for crop in crops])


def _find_finite(*errors: np.ndarray) -> np.ndarray:
    return np.asarray(np.isfinite(errors).all(axis=0))


def _compute_paired_means(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    valid = _find_finite(before, after)
    return float(before[valid].mean(dtype=float)), float(after[valid].mean(dtype=float))


def _compute_error_maps(pair: HoldoutPair, flow_array: np.ndarray) -> np.ndarray:
    intensity_range = compute_intensity_range(pair.first, pair.second)
    first, second = convert_to_tensor(pair.first, intensity_range), convert_to_tensor(pair.second, intensity_range)
    flow = torch.from_numpy(flow_array).permute(2, 0, 1)[None].nan_to_num()  # NaN where the first frame has no data
    warped = warp(second, flow)
    census = F.pad(compute_census_penalty(to_grayscale(first), to_grayscale(warped)), (RADIUS,) * 4, mode="replicate")
    difference = 255 * (first - warped).abs().mean(dim=1, keepdim=True)
    has_data = compute_data_mask(flow, _get_missing_mask(pair.first), _get_missing_mask(pair.second)) == 1
    return torch.cat([census, difference], dim=1).where(has_data & compute_in_bounds_mask(flow), torch.nan)[0].numpy()


def _get_missing_mask(frame: np.ndarray) -> Tensor:
    return torch.from_numpy(get_missing_mask(frame)).float()[None, None]
