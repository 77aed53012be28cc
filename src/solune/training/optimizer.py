"""Optimizers and learning rate schedules."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from solune.networks import FlowNetwork
from solune.settings import Settings, UnitInterval
from solune.training.muon import Muon

# RAFT's one-cycle schedule rises linearly from the initial factor to 1, and then falls linearly to the final factor.
CYCLE_INITIAL_FACTOR, CYCLE_FINAL_FACTOR = 0.04, 4e-6
CYCLE_WARM_UP_FRACTION = 0.05  # of the cycle
CYCLE_EXTRA_STEPS = 100  # the cycle is this much longer than the stage
# SMURF's schedule divides a stage into periods, and halves the rate in each of the last five.
SMURF_PERIODS, SMURF_LAST_CONSTANT_PERIOD = 30, 24


class OptimizerSettings(Settings):
    """A recipe's `optimizer` table."""

    method: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 2e-4
    adamw_share: PositiveFloat = 1  # with Muon: the learning rate factor of AdamW, for heads, biases and norms
    weight_decay: NonNegativeFloat = 1e-4
    clip: NonNegativeFloat = 1  # maximum gradient norm; 0 disables clipping
    schedule: Literal["one-cycle", "smurf", "halving", "exponential"] = "one-cycle"
    half_life: PositiveFloat = 0.25  # with "halving": the fraction of the stage between two halvings of the rate
    decay_start: UnitInterval = 0  # with "exponential": the fraction of the stage at which the decay starts
    final_rate: PositiveFloat = 1e-8

    def get_learning_rate(self, step: int, total_steps: int) -> float:
        """Return the learning rate at `step` of a stage of `total_steps`.

        >>> smurf = OptimizerSettings(schedule="smurf", learning_rate=1)
        >>> [smurf.get_learning_rate(step, 300) for step in (0, 249, 250, 260)]
        [1.0, 1.0, 0.5, 0.25]
        """
        if self.schedule == "smurf":
            halving_count = max(0, SMURF_PERIODS * step // total_steps - SMURF_LAST_CONSTANT_PERIOD)
            return self.learning_rate * 0.5**halving_count
        if self.schedule == "halving":
            return self.learning_rate * 0.5 ** (step // max(1, round(self.half_life * total_steps)))
        if self.schedule == "exponential":
            start = round(self.decay_start * total_steps)
            exponent = max(0, step - start) / max(1, total_steps - start)
            return self.learning_rate * (self.final_rate / self.learning_rate) ** exponent
        length = total_steps + CYCLE_EXTRA_STEPS
        peak, end = CYCLE_WARM_UP_FRACTION * length - 1, length - 1
        if step <= peak:
            return self.learning_rate * (CYCLE_INITIAL_FACTOR + (1 - CYCLE_INITIAL_FACTOR) * step / peak)
        return self.learning_rate * (1 - (1 - CYCLE_FINAL_FACTOR) * (step - peak) / (end - peak))


class Optimizer:
    """AdamW, or Muon with AdamW, with gradient clipping and loss scaling.

    A step with a non-finite gradient is skipped without synchronizing with the device.

    Args:
        network: The network whose parameters are optimized.
        settings: The method, the learning rate and its schedule.
        precision: Loss scaling is enabled for "fp16".
    """

    def __init__(self, network: FlowNetwork, settings: OptimizerSettings, precision: str) -> None:
        self.settings = settings
        self.parameters = list(network.parameters())
        muon_weights = network.get_hidden_weights() if settings.method == "muon" else {}
        adamw_weights = [weight for name, weight in network.named_parameters() if name not in muon_weights]
        # A parameter group may be empty, unlike a plain list of parameters.
        adamw = torch.optim.AdamW([{"params": adamw_weights}], weight_decay=settings.weight_decay, eps=1e-8, fused=True)
        self.optimizers: list[Any] = (
            [adamw, Muon(muon_weights.values(), settings.weight_decay)] if muon_weights else [adamw]
        )
        self.rate_factors = [settings.adamw_share, 1] if muon_weights else [1]
        self.scaler = torch.amp.GradScaler(self.parameters[0].device.type, enabled=precision == "fp16")

    def step(self, step: int, total_steps: int) -> Tensor:
        """Update the weights with the learning rate at `step` of `total_steps`, and zero their gradients.

        Returns:
            The gradient norm before clipping. If it is not finite, the weights are unchanged.
        """
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.clip or math.inf)
        for optimizer, factor in zip(self.optimizers, self.rate_factors, strict=True):
            optimizer.param_groups[0]["lr"] = factor * self.settings.get_learning_rate(step, total_steps)
            optimizer.found_inf = (~norm.isfinite()).float()  # GradScaler's signal to a fused optimizer to skip
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)  # a CUDA graph accumulates into the captured tensors
        self.scaler.update()
        return norm

    def state_dict(self) -> dict[str, Any]:
        """Return the state, with the keys of the checkpoint format."""
        return {"parts": [optimizer.state_dict() for optimizer in self.optimizers], "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state` from `state_dict`."""
        for optimizer, optimizer_state in zip(self.optimizers, state["parts"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


@contextmanager
def freeze_submodules(network: FlowNetwork, names: Sequence[str]) -> Iterator[None]:
    """Exclude submodules from training within the block.

    Args:
        network: The network, which is restored afterwards.
        names: The submodules' qualified names.
    """
    weights = [weight for name in names for weight in network.get_submodule(name).parameters() if weight.requires_grad]
    for weight in weights:
        weight.requires_grad_(False).grad = None  # An optimizer would still decay a weight with a zero gradient.
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)
