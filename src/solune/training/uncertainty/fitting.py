"""The recipe, the loss and the training loop of the uncertainty model."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from solune.inference.uncertainty.model import ModelOutput, UncertaintyModel
from solune.networks.initialization import fork_init_rng
from solune.ops.sampling import resize
from solune.settings import Settings, UnitInterval
from solune.training.muon import Muon
from solune.training.optimizer import OptimizerSettings
from solune.training.uncertainty.samples import MAX_REST_SPEED, Sample, SampleGroup, generate_sample
from solune.weights import read_weights

ERROR_FLOOR = 0.005  # px: smaller errors count as this
PERCENTILE_WEIGHT = 3
# A moving pixel counts against rest by how much better than zero its flow is, within these limits.
MOVING_WEIGHT = (0.2, 2)
REPORT_INTERVAL = 500  # steps


class FittingStage(Settings):
    """One cycle of the learning rate."""

    steps: PositiveInt
    optimizer: OptimizerSettings
    excluded_groups: tuple[str, ...] = ()


class UncertaintyRecipe(Settings):
    """All that decides the uncertainty model's weights."""

    format: Literal[1] = 1
    weights: str  # of the network whose flow is assessed
    seed: NonNegativeInt = 0
    coverage: UnitInterval  # of the errors, which are to lie within twice the uncertainty
    batch_pixels: PositiveInt
    stages: list[FittingStage]
    groups: dict[str, SampleGroup]


def generate_samples(recipe: UncertaintyRecipe) -> list[list[Sample]]:
    """Return the samples of each of a recipe's groups.

    Args:
        recipe: The groups, the seed and the flow network.
    """
    network, _ = read_weights(recipe.weights)
    return [
        [generate_sample(group, network, np.random.default_rng([recipe.seed, number, i])) for i in range(group.count)]
        for number, group in enumerate(recipe.groups.values())
    ]


def fit_model(
    recipe: UncertaintyRecipe, groups: Sequence[Sequence[Sample]], on_message: Callable[[str], None] = print
) -> UncertaintyModel:
    """Train a model from random weights.

    Args:
        recipe: The loss and the schedule.
        groups: The result of `generate_samples`.
        on_message: Receives the mean loss every `REPORT_INTERVAL` steps.
    """
    with fork_init_rng(recipe.seed):
        model = UncertaintyModel()
    for stage in recipe.stages:
        included = [
            samples for name, samples in zip(recipe.groups, groups, strict=True) if name not in stage.excluded_groups
        ]
        _run_stage(model, recipe, stage, included, on_message)
    return model.eval()


def _run_stage(
    model: UncertaintyModel,
    recipe: UncertaintyRecipe,
    stage: FittingStage,
    groups: Sequence[Sequence[Sample]],
    on_message: Callable[[str], None],
) -> None:
    rng, settings = np.random.default_rng(recipe.seed), stage.optimizer
    hidden = {weight for weight in model.parameters() if weight.ndim == 4 and weight is not model.head.weight}
    muon = Muon([weight for weight in model.parameters() if weight in hidden], settings.weight_decay)
    muon.found_inf = torch.zeros(())
    adamw = torch.optim.AdamW([weight for weight in model.parameters() if weight not in hidden], weight_decay=0)
    losses = []
    for step in range(stage.steps):
        batch_losses = []
        for samples in groups:  # Every step sees every group, each in proportion to its pixels.
            fraction = _count_pixels(samples) / sum(map(_count_pixels, groups))
            batch_size = math.ceil(fraction * recipe.batch_pixels / _count_pixels(samples[:1]))
            batch = _collate([samples[index] for index in rng.integers(len(samples), size=batch_size)], rng)
            batch_losses.append(fraction * compute_loss(model(batch.features), batch, recipe.coverage))
        loss = torch.stack(batch_losses).sum()
        loss.backward()
        for optimizer in (muon, adamw):
            optimizer.param_groups[0]["lr"] = settings.get_learning_rate(step, stage.steps)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
        if (step + 1) % REPORT_INTERVAL == 0:
            on_message(f"step {step + 1:,}: loss {np.mean(losses[-REPORT_INTERVAL:]):.4f}")


def compute_loss(output: ModelOutput, batch: Sample, coverage: float) -> Tensor:
    """Return the sum of two quantile losses on the logarithm of the error, and a cross-entropy for rest.

    Args:
        output: The model's prediction for `batch`.
        batch: The true errors and speeds.
        coverage: The quantile of the error that twice the uncertainty is to be.
    """
    log_uncertainty, log_median, rest_logit = resize(torch.cat(output, dim=1), batch.error.shape[2:]).split(1, dim=1)
    error = batch.error + ERROR_FLOOR
    excess = error.log() - (log_uncertainty + math.log(2))
    percentile_loss = torch.maximum(coverage * excess, (coverage - 1) * excess)
    is_at_rest = batch.speed < MAX_REST_SPEED
    weight = torch.where(is_at_rest, 1, (batch.speed / error).clamp(*MOVING_WEIGHT))
    rest_loss = F.binary_cross_entropy_with_logits(rest_logit, is_at_rest.float(), weight)
    return PERCENTILE_WEIGHT * percentile_loss.mean() + F.l1_loss(log_median, error.log()) / 2 + rest_loss


def _count_pixels(samples: Sequence[Sample]) -> int:
    return len(samples) * samples[0].error.numel() * 4


def _collate(samples: Sequence[Sample], rng: np.random.Generator) -> Sample:
    """Concatenate `samples` in float32, randomly mirrored, which changes the value of no feature."""
    axes = [axis for axis in (2, 3) if rng.uniform() < 0.5]

    def concatenate(tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(tensors)).flip(axes).float()

    features, errors, speeds = zip(*samples, strict=True)
    return Sample(
        [concatenate(level) for level in zip(*features, strict=True)], concatenate(errors), concatenate(speeds)
    )
