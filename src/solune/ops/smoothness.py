"""The weighted variation of a flow."""

import torch
from torch import Tensor

from solune.ops.dispatch import select_backend

EPSILON = 1e-6  # px², which makes |d| differentiable at 0


def compute_smoothness_penalty(flow: Tensor, weights_x: Tensor, weights_y: Tensor, order: int) -> Tensor:
    """Return mean(weights_x · ρ(∂x flow)) + mean(weights_y · ρ(∂y flow)), where ρ(d) = √(d² + 1e-6).

    Args:
        flow: B×2×H×W.
        weights_x: B×1×H×(W − order). They get no gradient.
        weights_y: B×1×(H − order)×W. They get no gradient.
        order: The order of the finite differences, 1 or 2.

    >>> ramp = torch.arange(4.0).expand(1, 2, 3, 4)
    >>> compute_smoothness_penalty(ramp, torch.ones(1, 1, 3, 3), torch.ones(1, 1, 2, 4), order=1)
    tensor(1.0010)
    """
    weights_x, weights_y = weights_x.detach(), weights_y.detach()
    if select_backend(flow) == "numba":
        from solune.ops.cpu.smoothness import SmoothnessPenalty

        return SmoothnessPenalty.apply(flow, weights_x, weights_y, order)
    horizontal, vertical = (torch.sqrt(flow.diff(order, axis).square() + EPSILON) for axis in (3, 2))
    return (weights_x * horizontal).mean() + (weights_y * vertical).mean()
