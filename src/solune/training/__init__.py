"""Unsupervised training: one trainer, configured by a recipe."""

from solune.training.recipe import Recipe, Stage
from solune.training.recipe_files import list_recipe_names, read_recipe
from solune.training.trainer import RunOptions, read_saved_recipe, resume, train

__all__ = ["Recipe", "RunOptions", "Stage", "list_recipe_names", "read_recipe", "read_saved_recipe", "resume", "train"]
