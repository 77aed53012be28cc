"""The Muon optimizer (Jordan et al. 2024), for convolution weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
GRADIENT_WEIGHT = 0.1  # 1 − MOMENTUM
ADAM_UPDATE_RMS = 0.2  # the root mean square of a typical Adam update, relative to the learning rate
NEWTON_SCHULZ_STEPS = 5
# Jordan et al.'s polynomial, tuned for speed over exactness.
LINEAR_COEFFICIENT, CUBIC_COEFFICIENT, QUINTIC_COEFFICIENT = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalized so that all singular values of an update are near 1.

    Updates are scaled to the RMS of Adam's, so that both use the same learning rate. PyTorch's own Muon accepts only
    matrices, and computes in bf16, which most CPUs emulate slowly.

    Args:
        weights: The parameters, each with at least two dimensions.
        weight_decay: The decoupled weight decay.
    """

    found_inf: Tensor  # set before each step; if it is not 0, the step is skipped

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update the weights. `closure` is part of PyTorch's interface, and is ignored."""
        is_finite = self.found_inf == 0
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:  # frozen or unused
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                gradient = torch.where(is_finite, weight.grad, momentum)  # otherwise the momentum is unchanged
                momentum.lerp_(gradient, GRADIENT_WEIGHT)
                direction = gradient.lerp(momentum, MOMENTUM).flatten(1)
                step_size = ADAM_UPDATE_RMS * max(direction.shape) ** 0.5
                update = step_size * orthogonalize_matrix(direction).reshape(weight.shape)
                weight.sub_((update + group["weight_decay"] * weight) * is_finite, alpha=group["lr"])


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Map the singular values of `matrix` to about 0.7 to 1.2, by iterating X ← aX + (bA + cA²)X with A = XXᵀ.

    >>> orthogonalize_matrix(torch.diag(torch.tensor([50.0, 1.0]))).diag().round().tolist()
    [1.0, 1.0]
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        higher_powers = torch.addmm(gram, gram, gram, beta=CUBIC_COEFFICIENT, alpha=QUINTIC_COEFFICIENT)
        matrix = torch.addmm(matrix, higher_powers, matrix, beta=LINEAR_COEFFICIENT)
    return matrix
