"""Occlusion, consistency and missing-data masks for a flow field."""

import torch
from torch import Tensor

from solune.ops.sampling import compute_target_points, is_in_bounds, sample
from solune.ops.splatting import compute_range_map

# The forward-backward check of Sundaram et al. 2010: a fraction of the squared magnitudes, and a constant in px².
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.01, 0.5


@torch.no_grad()
def range_map_visibility(flow: Tensor, reverse: Tensor, only_inside: bool = True) -> Tensor:
    """Estimate visibility by splatting the second frame's pixels onto the first (Wang et al. 2018).

    Args:
        flow: B×2×H×W, from the first frame to the second.
        reverse: B×2×H×W, from the second frame to the first.
        only_inside: Whether the result is 0 where the target of `flow` is out of bounds.

    Returns:
        B×1×H×W: the range map of `reverse`, clamped to 1.

    >>> right = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).repeat(1, 1, 2, 4)
    >>> range_map_visibility(right, -right)[0, 0, 0].tolist()
    [1.0, 1.0, 1.0, 0.0]
    """
    range_map = compute_range_map(compute_target_points(reverse)).clamp_(max=1)
    return range_map * compute_in_bounds_mask(flow) if only_inside else range_map


@torch.no_grad()
def forward_backward_visibility(flow: Tensor, reverse: Tensor, only_inside: bool = True) -> Tensor:
    """Estimate visibility with the forward-backward check |f + b|² ≤ 0.01·(|f|² + |b|²) + 0.5.

    Args:
        flow: f, B×2×H×W, from the first frame to the second.
        reverse: B×2×H×W, from the second frame to the first. b is its value at the target of f.
        only_inside: Whether the result is 0 where that target is out of bounds. If false, b is zero there.

    Returns:
        B×1×H×W: 1 where the check passes, otherwise 0.

    >>> zero = torch.zeros(1, 2, 4, 4)
    >>> [forward_backward_visibility(zero, reverse).mean().item() for reverse in (zero, zero + 1)]
    [1.0, 0.0]
    """
    warped, in_bounds = _sample_reverse_flow(flow, reverse)
    magnitudes = compute_squared_magnitude(flow) + compute_squared_magnitude(warped)
    consistent = compute_squared_magnitude(flow + warped) <= RELATIVE_TOLERANCE * magnitudes + ABSOLUTE_TOLERANCE
    return (consistent & in_bounds if only_inside else consistent).to(flow.dtype)


@torch.no_grad()
def consistency(flow: Tensor, reverse: Tensor, sigma: float) -> Tensor:
    """Return the soft forward-backward consistency exp(−|f + b|² / (σ·diagonal)²).

    Args:
        flow: f, B×2×H×W, from the first frame to the second.
        reverse: B×2×H×W, from the second frame to the first. b is its value at the target of f.
        sigma: σ, as a fraction of the frame's diagonal.

    Returns:
        B×1×H×W in [0, 1], and 0 where the target of `flow` is out of bounds.

    >>> zero = torch.zeros(1, 2, 4, 4)
    >>> consistency(zero, zero, sigma=0.03).mean().item()
    1.0
    """
    warped, in_bounds = _sample_reverse_flow(flow, reverse)
    height, width = flow.shape[2:]
    return torch.exp(compute_squared_magnitude(flow + warped) / -(sigma**2 * (height**2 + width**2))) * in_bounds


@torch.no_grad()
def compute_data_mask(flow: Tensor, missing1: Tensor, missing2: Tensor, offset: Tensor | None = None) -> Tensor:
    """Return 1 where a pixel of the first frame and its target in the second both have data.

    Args:
        flow: B×2×H×W, from the first frame to the second.
        missing1: B×1×H×W, 1 where the first frame has no data.
        missing2: The same for the second frame, which may be larger.
        offset: B×2×1×1, the position of the first frame's origin in a larger second frame.

    >>> right = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).repeat(1, 1, 1, 4)
    >>> missing = torch.tensor([0.0, 0.0, 1.0, 0.0]).view(1, 1, 1, 4)
    >>> compute_data_mask(right, missing, missing).flatten().tolist()
    [1.0, 0.0, 0.0, 1.0]
    """
    points = compute_target_points(flow) if offset is None else compute_target_points(flow) + offset
    return (1 - missing1) * (1 - sample(missing2, points))


def compute_in_bounds_mask(flow: Tensor) -> Tensor:
    """Return bool B×1×H×W, true where the target of `flow` (B×2×H×W) is inside the frame."""
    return is_in_bounds(compute_target_points(flow), flow.shape[2:])


def compute_squared_magnitude(flow: Tensor) -> Tensor:
    """Return u² + v² of `flow` (B×2×H×W), as B×1×H×W."""
    u, v = flow.split(1, dim=1)
    return torch.addcmul(u * u, v, v)


def _sample_reverse_flow(flow: Tensor, reverse: Tensor) -> tuple[Tensor, Tensor]:
    """Return `reverse` at the targets of `flow`, with zero padding, and whether each target is in bounds."""
    points = compute_target_points(flow)
    return sample(reverse, points, "zeros"), is_in_bounds(points, flow.shape[2:])
