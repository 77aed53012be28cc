import tomllib
from pathlib import Path

import torch

from solune.inference.uncertainty.model import ModelOutput
from solune.training.uncertainty import fitting
from solune.training.uncertainty.samples import Sample


def test_the_recipe_learns_on_a_few_samples():
    table = tomllib.loads(Path(fitting.__file__).with_name("recipe.toml").read_text())
    for group in table["groups"].values():
        group["count"] = 3
        group["scenes"] |= {"size": (32, 48), "motion": (1, 6), "photographs": False}
    recipe = fitting.UncertaintyRecipe.model_validate(table | {"batch_pixels": 9 * 32 * 48})
    groups = fitting.generate_samples(recipe)
    losses = []
    for steps in (1, 20):
        stage = recipe.stages[0].model_copy(update={"steps": steps})
        model = fitting.fit_model(recipe.model_copy(update={"stages": [stage]}), groups)
        batches = [
            Sample([level.float() for level in sample.features], sample.error.float(), sample.speed.float())
            for samples in groups
            for sample in samples
        ]
        losses.append(sum(fitting.compute_loss(model(batch.features), batch, 0.95).item() for batch in batches))
    assert losses[1] < 0.7 * losses[0]


def test_the_loss_is_least_where_twice_the_uncertainty_is_the_requested_quantile():
    errors = torch.linspace(0, 10, 10_000).view(1, 1, 100, 100)
    batch, zero = Sample([], errors, torch.ones_like(errors)), torch.zeros(1, 1, 1, 1)
    candidates = torch.arange(3.5, 5.5, 0.25)
    losses = [fitting.compute_loss(ModelOutput(zero + value.log(), zero, zero), batch, 0.9) for value in candidates]
    assert candidates[torch.stack(losses).argmin()] == 4.5
