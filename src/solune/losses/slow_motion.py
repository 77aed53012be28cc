"""The slow-motion loss: the teacher's flow over a short interval, extrapolated linearly to the pair's interval.

The census loss has no gradient toward a match that is more than a few pixels away, and none at occluded pixels. Over a
short interval the displacement is small and few pixels are occluded. Extrapolation also amplifies the teacher's bias,
which would diverge under self-training, so the target is zero wherever zero flow has the lower photometric error.

A batch of N holds the forward direction of every pair, then the backward direction of every pair.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from solune.errors import SoluneError
from solune.losses.masks import compute_data_mask, compute_squared_magnitude, forward_backward_visibility
from solune.losses.pyramid import LazyPyramid, downsample_flow
from solune.losses.terms import sequence_loss
from solune.networks import Prediction
from solune.ops.correlation import correlate
from solune.ops.filters import compute_window_mean
from solune.ops.sampling import compute_target_points, count_octaves, swap_directions, to_grayscale, warp
from solune.settings import RampedLossSettings

STATIC_WINDOW_LEVEL = 3  # of `compute_window_mean`: a triangular window with a support of 15 px
# A window is static if zero flow's error is below this fraction of the teacher's. At an occlusion, zero flow can be
# slightly better by chance.
STATIC_ERROR_RATIO = 0.25
ERROR_EPSILON = 1e-4  # keeps the teacher's flow inside a textureless moving object, where both errors are about 0
MAX_TEXTURELESS_ERROR = 0.5 / 255  # half of an 8-bit quantization step
MIN_PAIR_DISTANCE = 1e-6  # px; a pair without data has 0, where a root has no gradient
MATCHING_RADIUS = 4  # of the window of negatives around the teacher's target, in feature cells
MATCHING_LOGIT_SCALE = 12  # from cosine similarity to logit


class SlowMotionSettings(RampedLossSettings):
    """A recipe's `loss.slow_motion` table."""

    # Frozen weights by name or file, or "stage:NAME" for an earlier stage's result. The default is self-training.
    teacher: str | None = None
    iterations: tuple[PositiveInt, ...] | None = None  # of the teacher; None selects the stage's
    polish: bool = False  # sub-pixel refinement of the teacher's flow; speckled scenes are always refined
    tolerance: PositiveFloat = 0.1  # ε of the Charbonnier penalty, in px over the short interval
    # Of each pair's mean distance. Below 1, pairs with small errors get more of the gradient than under a plain mean.
    exponent: PositiveFloat = 1
    takes_over: bool = False  # apply census to the last estimate only, because it slows convergence at coarse levels
    matching: NonNegativeFloat = 0  # relative weight of the contrastive loss on the network's matching features


def extrapolate_teacher_flow(frames: Tensor, nearby_frames: Tensor, short_flow: Tensor, interval: Tensor) -> Tensor:
    """Extrapolate the teacher's flow from the short interval to the pair's.

    Args:
        frames: N×3×H×W, the first frame of each direction.
        nearby_frames: N×3×H×W, the scene after the short interval.
        short_flow: N×2×H×W, from `frames` to `nearby_frames`.
        interval: N/2, the short interval as a fraction of each pair's.

    Returns:
        N×2×H×W. It is zero in pairs and windows where zero flow has the lower photometric error, and antisymmetric
        between the two directions in textureless regions.
    """
    frames, nearby_frames = to_grayscale(frames), to_grayscale(nearby_frames)
    errors = torch.cat([frames - nearby_frames, frames - warp(nearby_frames, short_flow)], dim=1).abs()
    zero_error, flow_error = errors.mean(dim=(2, 3), keepdim=True).split(1, dim=1)
    local_zero_error, local_flow_error = compute_window_mean(errors, STATIC_WINDOW_LEVEL).split(1, dim=1)
    static = (zero_error < flow_error) | (local_zero_error + ERROR_EPSILON < STATIC_ERROR_RATIO * local_flow_error)
    flow = short_flow.masked_fill(static, 0) / _repeat_for_both_directions(interval)
    # Without texture, every flow has the same error. But motion changes sign with the direction, and bias does not.
    textureless = local_zero_error < MAX_TEXTURELESS_ERROR
    unbiased = (flow - swap_directions(flow)) / 2
    return torch.where(textureless & swap_directions(textureless), unbiased, flow)


def compute_slow_motion_term(
    prediction: Prediction,
    target: Tensor,
    interval: Tensor,
    settings: SlowMotionSettings,
    gamma: float,
    missing: Tensor | None = None,
) -> Tensor:
    """Return the Charbonnier distance between a network's estimates and the target, plus the matching loss.

    Args:
        prediction: The student's output in both directions.
        target: N×2×H×W, the result of `extrapolate_teacher_flow`.
        interval: N/2, the short interval as a fraction of each pair's.
        settings: Provides `tolerance`, `exponent` and `matching`.
        gamma: The factor by which each earlier estimate is weighted down.
        missing: N×1×H×W, 1 where the first frame of each direction has no data. Those pixels are excluded.

    Raises:
        SoluneError: If `settings.matching` is not 0 and `prediction` has no features.
    """
    tolerance = settings.tolerance / _repeat_for_both_directions(interval)
    valid = None if missing is None else compute_data_mask(target, missing, swap_directions(missing))
    pyramid, losses = LazyPyramid(target, downsample_flow), []
    for flow in prediction.estimates:
        level = count_octaves(target, flow)
        distance = (compute_squared_magnitude(flow - pyramid[level]) + tolerance**2).sqrt()
        if valid is not None:
            distance = distance * F.avg_pool2d(valid, 2**level)
        pair_distances = distance.mean(dim=(1, 2, 3)).clamp_min(MIN_PAIR_DISTANCE)
        losses.append((pair_distances**settings.exponent).mean() / settings.exponent)
    total = sequence_loss(losses, gamma)
    if settings.matching:
        total = total + settings.matching * _compute_matching_loss(_get_matching_features(prediction), target, valid)
    return total


def _repeat_for_both_directions(interval: Tensor) -> Tensor:
    return interval.repeat(2).view(-1, 1, 1, 1)


def _get_matching_features(prediction: Prediction) -> Tensor:
    """Return the features of `prediction`'s finest level that has a search: the second finest, if there are two."""
    if not prediction.features:
        raise SoluneError("loss.slow_motion.matching: this network gives no matching features; set it to 0")
    features = prediction.features[-2:][0].float()
    return F.normalize(features, eps=1)  # does not change vectors of norm ≤ 1, such as those of `lite`


def _compute_matching_loss(features: Tensor, flow: Tensor, valid: Tensor | None) -> Tensor:
    """Return the cross-entropy of classifying the target of `flow` among its neighbors by similarity of `features`."""
    stride = flow.shape[-1] // features.shape[-1]
    flow = F.avg_pool2d(flow, stride) / stride
    weight = forward_backward_visibility(flow, swap_directions(flow))
    if valid is not None:
        weight = weight * F.avg_pool2d(valid, stride)
    points = compute_target_points(flow)[:, None]
    scores = correlate(features, swap_directions(features), points, radius=MATCHING_RADIUS)
    log_probabilities = (MATCHING_LOGIT_SCALE * scores.permute(0, 2, 3, 1)).log_softmax(dim=3)
    cross_entropy = -log_probabilities[..., scores.shape[1] // 2]
    return (cross_entropy * weight[:, 0]).mean()
