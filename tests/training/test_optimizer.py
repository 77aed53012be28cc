import pytest
import torch

from solune.networks import build
from solune.training.muon import Muon
from solune.training.optimizer import Optimizer, OptimizerSettings


@pytest.mark.parametrize(("method", "factor"), [("muon", 0.1), ("adamw", 1)])
def test_adamw_rate_factor_applies_only_with_muon(method, factor):
    network = build("lite", width=16)
    settings = OptimizerSettings(method=method, learning_rate=0.01, adamw_share=0.1, weight_decay=0, schedule="smurf")
    bias = next(weight for weight in network.parameters() if weight.ndim == 1)
    before = bias.detach().clone()
    for weight in network.parameters():
        weight.grad = torch.ones_like(weight)
    Optimizer(network, settings, "fp32").step(0, 100)
    assert (before - bias).tolist() == pytest.approx([0.01 * factor] * len(bias), rel=1e-3)  # Adam's first step


@pytest.mark.parametrize("shape", [(6, 4, 3, 3), (40, 5, 1, 1)])
def test_muon_steps_along_the_singular_vectors_of_its_nesterov_momentum(shape):
    start, first, second = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    weight = start.clone().requires_grad_()
    muon = Muon([weight], weight_decay=0.5)
    # The first step has a rate of 0, and only sets the momentum. The second is skipped, and must not change it.
    for gradient, rate, skipped in ((first, 0, 0), (torch.nan * first, 1, 1), (second, 0.1, 0)):
        weight.grad, muon.param_groups[0]["lr"], muon.found_inf = gradient, rate, torch.tensor(skipped)
        muon.step()
    momentum = 0.9 * 0.1 * first + 0.1 * second
    left, _, right = torch.linalg.svd((0.1 * second + 0.9 * momentum).flatten(1), full_matrices=False)
    step = ((start - weight.detach()) / 0.1 - 0.5 * start).flatten(1)
    projected = left.T @ step @ right.T / (0.2 * max(step.shape) ** 0.5)
    torch.testing.assert_close(projected, projected.diag().diag(), atol=1e-3, rtol=0)
    assert projected.diag().min() > 0.65 and projected.diag().max() < 1.25
