"""Fit the uncertainty model: `python -m solune.training.uncertainty OUTPUT.safetensors`."""

import argparse
import tomllib
from pathlib import Path

import safetensors.torch

from solune.training.uncertainty.fitting import UncertaintyRecipe, fit_model, generate_samples

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--recipe", type=Path, default=Path(__file__).with_name("recipe.toml"))
    arguments = parser.parse_args()
    recipe = UncertaintyRecipe.model_validate(tomllib.loads(arguments.recipe.read_text(encoding="utf-8")))
    model = fit_model(recipe, generate_samples(recipe))
    safetensors.torch.save_file(model.state_dict(), arguments.output, {"recipe": recipe.model_dump_json()})
