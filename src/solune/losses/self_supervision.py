"""Self-supervision: the network's flow on a pair is the target for its flow on an augmented view of that pair.

A batch of N holds the forward direction of every pair and then, unless the mask is "teacher", the backward direction.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from solune.losses.masks import compute_data_mask, consistency
from solune.losses.pyramid import LazyPyramid
from solune.losses.terms import componentwise_loss, self_supervision_loss, sequence_loss
from solune.ops.sampling import count_octaves, downsample_2x, make_pixel_grid, sample, swap_directions
from solune.settings import RampedLossSettings


class SelfSupervisionSettings(RampedLossSettings):
    """A recipe's `loss.self_supervision` table. M_T and M_S are the teacher's and the student's consistency."""

    weight: NonNegativeFloat = 1.2
    gamma: PositiveFloat = 0.95
    # "own" is M_T·(1 − M_S), "batch-mean" its mean over the loss group, and "teacher" M_T alone, for which the
    # student runs in one direction only. "cross-pair" is "batch-mean" with an M_S that compares the flows of two
    # different pairs, as the authors' releases do on several GPUs.
    mask: Literal["own", "batch-mean", "cross-pair", "teacher", "none"] = "own"
    teacher: Literal["clean", "main"] = "clean"  # a separate pass on the clean pair, or the main pass's output
    teacher_sigma: PositiveFloat = 0.003
    student_sigma: PositiveFloat = 0.03
    distance: Literal["euclidean", "components"] = "euclidean"  # the latter sums over u and v, and has no 400 px limit
    level: Literal[0, 1, 2] = 0  # pyramid level at which the term is computed, in pixels of that level


class TeacherTarget(NamedTuple):
    """The teacher's flow and masks."""

    flow: Tensor  # N×2×H×W
    mask: Tensor  # N×1×H×W: M_T, the forward-backward consistency of `flow`
    missing: Tensor | None = None  # N×1×H×W: 1 where a vector's source or target pixel has no data

    def get_forward_direction(self) -> TeacherTarget:
        """Return the first half of the batch."""
        missing = None if self.missing is None else self.missing.chunk(2)[0]
        return TeacherTarget(self.flow.chunk(2)[0], self.mask.chunk(2)[0], missing)

    def downsample(self) -> TeacherTarget:
        """Return the next pyramid level."""
        missing = None if self.missing is None else downsample_2x(self.missing)
        return TeacherTarget(downsample_2x(self.flow) / 2, downsample_2x(self.mask), missing)

    def transform_to_student(self, zoom: Tensor) -> TeacherTarget:
        """Apply the student's geometric augmentation. `zoom` is that of `apply_zoom`."""
        flow = apply_zoom(self.flow, zoom) * _repeat_zoom(zoom, self.flow)
        missing = None if self.missing is None else apply_zoom(self.missing, zoom)
        return TeacherTarget(flow, apply_zoom(self.mask, zoom), missing)


def make_teacher_target(
    flow: Tensor, settings: SelfSupervisionSettings, missing: Tensor | None = None
) -> TeacherTarget:
    """Detach the teacher's flow and compute its masks.

    Args:
        flow: N×2×H×W, in both directions.
        settings: Provides `teacher_sigma`.
        missing: N×1×H×W, 1 where the first frame of each direction has no data.
    """
    if missing is not None:
        missing = 1 - compute_data_mask(flow, missing, swap_directions(missing))
    return TeacherTarget(flow.detach(), consistency(flow, swap_directions(flow), settings.teacher_sigma), missing)


def compute_self_supervision_term(
    estimates: Sequence[Tensor], teacher: TeacherTarget, settings: SelfSupervisionSettings
) -> Tensor:
    """Return the self-supervision loss, summed over estimates and averaged over directions.

    Args:
        estimates: The student's N×2×H×W flow of each iteration.
        teacher: The target, in the student's geometry.
        settings: The mask, the distance and γ.
    """
    compute_loss = self_supervision_loss if settings.distance == "euclidean" else componentwise_loss
    pyramid, losses = LazyPyramid(teacher, TeacherTarget.downsample), []
    for flow in estimates:
        target = pyramid[count_octaves(teacher.flow, flow)]
        losses.append(compute_loss(flow, target.flow, _compute_weight_map(flow, target, settings)))
    return sequence_loss(losses, settings.gamma)


def apply_zoom(image: Tensor, zoom: Tensor) -> Tensor:
    """Scale images about their center, keeping their size.

    Args:
        image: N×C×H×W, where N is a multiple of the number of pairs B.
        zoom: B×2, each pair's scale factors (x, y). A negative factor flips the axis.

    >>> row = torch.arange(4.0).view(1, 1, 1, 4)
    >>> apply_zoom(row, zoom=torch.tensor([[-2.0, 1.0]])).flatten().tolist()
    [2.25, 1.75, 1.25, 0.75]
    """
    grid = make_pixel_grid(image)
    center = grid[..., -1:, -1:] / 2
    return sample(image, center + (grid - center) / _repeat_zoom(zoom, image))


def _compute_weight_map(student: Tensor, teacher: TeacherTarget, settings: SelfSupervisionSettings) -> Tensor:
    weight = teacher.mask
    if settings.mask in ("own", "batch-mean", "cross-pair"):
        reverse = _roll_pairs(student) if settings.mask == "cross-pair" else swap_directions(student)
        weight = weight * (1 - consistency(student, reverse, settings.student_sigma))
    if settings.mask in ("batch-mean", "cross-pair"):
        weight = weight.mean(dim=0, keepdim=True)
    elif settings.mask == "none":
        weight = torch.ones_like(weight)
    return weight if teacher.missing is None else weight * (1 - teacher.missing)


def _roll_pairs(flow: Tensor) -> Tensor:
    """Replace each sample of `flow` with the next pair's in the same direction."""
    return flow.unflatten(0, (2, -1)).roll(-1, dims=1).flatten(0, 1)


def _repeat_zoom(zoom: Tensor, image: Tensor) -> Tensor:
    return zoom.repeat(len(image) // len(zoom), 1)[..., None, None]
