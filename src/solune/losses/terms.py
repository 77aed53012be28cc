"""The terms of the unsupervised objective, each for one flow estimate."""

from collections.abc import Sequence

import torch
from torch import Tensor

from solune.losses.masks import compute_squared_magnitude
from solune.ops.census import RADIUS, compute_census_distance
from solune.ops.sampling import compute_target_points, sample, to_grayscale, warp
from solune.ops.smoothness import compute_smoothness_penalty

MAX_TEACHER_MAGNITUDE = 400  # px
PENALTY_EPSILON, PENALTY_EXPONENT = 0.01, 0.4  # of DDFlow's robust penalty
CHARBONNIER_EPSILON = 2e-6  # px²; keeps the gradient of a distance finite at 0


def census_loss(
    frame1: Tensor, frame2: Tensor, flow: Tensor, visible: Tensor, offset: Tensor | None = None, outside: str = "border"
) -> Tensor:
    """Return the weighted mean of (census distance + 0.01)^0.4 between one frame and the other, warped.

    Args:
        frame1: B×3×H×W in [0, 1], or grayscale B×1×H×W.
        frame2: The same for the second frame. For full-image warping it is larger than `frame1`.
        flow: B×2×H×W in px, from `frame1` to `frame2`.
        visible: B×1×H×W, the weight of each pixel.
        offset: B×2×1×1, the position of `frame1`'s origin in a larger `frame2`.
        outside: The padding mode of the warp, "border" or "zeros".

    >>> frame, zero = torch.rand(1, 3, 16, 16), torch.zeros(1, 2, 16, 16)
    >>> round(census_loss(frame, frame, zero, visible=torch.ones(1, 1, 16, 16)).item(), 2)  # 0.01^0.4
    0.16
    """
    frame1, frame2 = (to_grayscale(frame) if frame.shape[1] == 3 else frame for frame in (frame1, frame2))
    points = compute_target_points(flow) if offset is None else compute_target_points(flow) + offset
    penalty = compute_census_penalty(frame1, sample(frame2, points, outside))
    return compute_masked_mean(penalty, visible[..., RADIUS:-RADIUS, RADIUS:-RADIUS])


def brightness_loss(frame1: Tensor, frame2: Tensor, flow: Tensor, visible: Tensor, outside: str = "border") -> Tensor:
    """Return the weighted mean of (|frame1 − warped frame2| + 0.01)^0.4 over channels and pixels.

    Args:
        frame1: B×3×H×W in [0, 1].
        frame2: B×3×H×W in [0, 1].
        flow: B×2×H×W in px, from `frame1` to `frame2`.
        visible: B×1×H×W, the weight of each pixel.
        outside: The padding mode of the warp, "border" or "zeros".

    >>> black, zero = torch.zeros(1, 3, 4, 4), torch.zeros(1, 2, 4, 4)
    >>> round(brightness_loss(black, black + 0.99, zero, visible=torch.ones(1, 1, 4, 4)).item(), 3)
    1.0
    """
    difference = (frame1 - warp(frame2, flow, outside)).abs()
    return compute_masked_mean(compute_robust_penalty(difference).mean(dim=1, keepdim=True), visible)


def compute_masked_mean(values: Tensor, weight: Tensor) -> Tensor:
    """Return Σ `values` · `weight` / Σ `weight` over the whole batch, or 0 if all weights are 0."""
    return (values * weight).sum() / (weight.sum() + 1e-6)


def compute_robust_penalty(distance: Tensor) -> Tensor:
    """Return (`distance` + 0.01)^0.4."""
    return torch.exp(PENALTY_EXPONENT * torch.log(distance + PENALTY_EPSILON))  # several times faster than pow


def compute_census_penalty(frame1: Tensor, warped: Tensor) -> Tensor:
    """Return (census distance + 0.01)^0.4 for all pixels except a border of `RADIUS`.

    Args:
        frame1: Grayscale B×1×H×W in [0, 1].
        warped: The second frame in the same format, warped onto `frame1`.
    """
    return compute_robust_penalty(compute_census_distance(255 * frame1, 255 * warped))


def compute_edge_weights(frame: Tensor, order: int, sharpness: float = 150) -> tuple[Tensor, Tensor]:
    """Return exp(−sharpness · mean over RGB of |I(x + order) − I(x)|) along x and along y.

    Args:
        frame: I, B×3×H×W in [0, 1].
        order: The order of the smoothness term, 1 or 2.
        sharpness: How fast the weight decays with the color difference.
    """
    differences = (frame[..., order:] - frame[..., :-order], frame[..., order:, :] - frame[..., :-order, :])
    weights_x, weights_y = (torch.exp(-sharpness * delta.abs().mean(dim=1, keepdim=True)) for delta in differences)
    return weights_x, weights_y


def smoothness_loss(frame: Tensor | tuple[Tensor, Tensor], flow: Tensor, order: int) -> Tensor:
    """Return the edge-aware mean of √(d² + 1e-6) over the flow's finite differences d.

    Args:
        frame: The first frame, B×3×H×W in [0, 1], or the result of `compute_edge_weights` for it.
        flow: B×2×H×W in px.
        order: The order of the differences, 1 or 2.

    >>> black, shear = torch.zeros(1, 3, 8, 8), torch.arange(8.0).repeat(1, 2, 8, 1)
    >>> [round(smoothness_loss(black, shear, order).item(), 2) for order in (1, 2)]
    [0.25, 0.0]
    """
    weights_x, weights_y = compute_edge_weights(frame, order) if isinstance(frame, Tensor) else frame
    return compute_smoothness_penalty(flow, weights_x, weights_y, order) * (order / 4)


def self_supervision_loss(student: Tensor, teacher: Tensor, weight: Tensor) -> Tensor:
    """Return the mean of weight · √(|student − teacher|² + 2e-6).

    Args:
        student: B×2×H×W in px.
        teacher: B×2×H×W in px. It receives no gradient, and its vectors of 400 px or more are excluded from the mean.
        weight: B×1×H×W, the weight of each pixel.

    >>> teacher = torch.tensor([3.0, 4.0]).view(1, 2, 1, 1)
    >>> round(self_supervision_loss(0 * teacher, teacher, weight=torch.ones(1, 1, 1, 1)).item(), 3)
    5.0
    """
    valid = compute_squared_magnitude(teacher) < MAX_TEACHER_MAGNITUDE**2
    distance = torch.sqrt(compute_squared_magnitude(student - teacher.detach()) + CHARBONNIER_EPSILON)
    return (distance * (weight * valid)).sum() / valid.sum().clamp(min=1)


def componentwise_loss(student: Tensor, teacher: Tensor, weight: Tensor) -> Tensor:
    """Return UFlow's self-supervision loss, the mean of weight · (√(Δu² + 1e-6) + √(Δv² + 1e-6)).

    Args:
        student: B×2×H×W in px.
        teacher: B×2×H×W in px. It receives no gradient.
        weight: B×1×H×W, the weight of each pixel.

    >>> teacher = torch.tensor([3.0, 4.0]).view(1, 2, 1, 1)
    >>> round(componentwise_loss(0 * teacher, teacher, weight=torch.ones(1, 1, 1, 1)).item(), 3)
    7.0
    """
    distances = torch.sqrt((student - teacher.detach()).square() + CHARBONNIER_EPSILON / 2)
    return (distances.sum(dim=1, keepdim=True) * weight).mean()


def sequence_loss(losses: Sequence[Tensor], gamma: float) -> Tensor:
    """Return Σ γ^(N − i) · loss_i over a network's N estimates.

    Args:
        losses: The scalar loss of each estimate, the last estimate last.
        gamma: γ, the factor by which each earlier estimate is weighted down.

    >>> sequence_loss([torch.tensor(4.0), torch.tensor(1.0)], gamma=0.5).item()
    3.0
    """
    return torch.stack([gamma**exponent * loss for exponent, loss in enumerate(reversed(losses))]).sum()
