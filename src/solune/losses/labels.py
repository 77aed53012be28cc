"""The loss on a frozen teacher's pseudo-labels, as in DDFlow's distillation and multi-frame SMURF.

Labels are N×3×H×W: u and v in pixels, and a validity mask. The batch holds the forward direction of every pair and
then, for two-frame labels, the backward direction of every pair.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from solune.losses.masks import compute_squared_magnitude, forward_backward_visibility
from solune.losses.pyramid import LazyPyramid
from solune.losses.terms import MAX_TEACHER_MAGNITUDE, compute_masked_mean, compute_robust_penalty, sequence_loss
from solune.ops.sampling import average_pool_2x, count_octaves, swap_directions
from solune.settings import RampedLossSettings, UnitInterval


class LabelSettings(RampedLossSettings):
    """A recipe's `loss.labels` table."""

    ramp: UnitInterval = 0
    # "l1" applies wherever a label is valid, and "distillation" only where the student also predicts an occlusion.
    form: Literal["l1", "distillation"] = "l1"
    gamma: PositiveFloat = 0.8

    # Frozen weights by name or file, or "stage:NAME" for an earlier stage's result. The default is the network at the
    # start of the stage.
    teacher: str | None = None
    frames: Literal[2, 3] = 2  # with 3, occluded pixels are filled in from the flow to the previous frame
    iterations: tuple[PositiveInt, ...] | None = None  # of the teacher; None selects its default
    size: tuple[PositiveInt, PositiveInt] | None = None  # to which frames are resized for the teacher
    fit_steps: PositiveInt = 2000  # optimization steps for each three-frame label


def compute_label_loss(estimates: Sequence[Tensor], labels: Tensor, settings: LabelSettings) -> Tensor:
    """Return the distance between a network's estimates and pseudo-labels.

    Args:
        estimates: The flow of each iteration. For the form "distillation" it holds both directions, even if `labels`
            holds only one.
        labels: N×3×H×W at full resolution.
        settings: The form of the loss and its γ.

    Returns:
        The loss, summed over estimates and averaged over directions.

    >>> labels = torch.tensor([3.0, 1.0, 1.0]).view(1, 3, 1, 1)
    >>> compute_label_loss([torch.zeros(1, 2, 1, 1)], labels, LabelSettings()).item()
    2.0
    """
    compute_loss = _compute_l1_loss if settings.form == "l1" else _compute_distillation_loss
    pyramid = LazyPyramid(labels, _downsample_labels)
    losses = [compute_loss(flow, *pyramid[count_octaves(labels, flow)].split([2, 1], dim=1)) for flow in estimates]
    return sequence_loss(losses, settings.gamma)


def _compute_l1_loss(flow: Tensor, label: Tensor, valid: Tensor) -> Tensor:
    mask = valid * (compute_squared_magnitude(label) < MAX_TEACHER_MAGNITUDE**2)
    return (mask * (flow[: len(label)] - label).abs()).mean()


def _compute_distillation_loss(flow: Tensor, label: Tensor, valid: Tensor) -> Tensor:
    label_count, pair_count = len(label), len(flow) // 2
    occluded = 1 - forward_backward_visibility(flow, swap_directions(flow), only_inside=False)
    mask = valid * occluded[:label_count]
    penalty = compute_robust_penalty((flow[:label_count] - label).abs()).sum(dim=1, keepdim=True)
    directions = zip(penalty.split(pair_count), mask.split(pair_count), strict=True)
    return torch.stack([compute_masked_mean(*direction) for direction in directions]).mean()


def _downsample_labels(labels: Tensor) -> Tensor:
    """Average the valid vectors of `labels` over 2×2 pixels. The new mask is the fraction that was valid."""
    label, valid = labels.split([2, 1], dim=1)
    valid_fraction = average_pool_2x(valid)
    return torch.cat([average_pool_2x(label * valid) / valid_fraction.clamp(min=1e-6) / 2, valid_fraction], dim=1)
