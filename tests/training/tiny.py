"""Recipes small enough for a test."""

from dataclasses import replace

import pytest

from solune.training import Recipe, RunOptions, train


def make_stage(steps=3, **changes):
    """Three passes on 32×48 generated pairs, with self-supervision from the second step."""
    data = {"sources": {"scenes": 1}, "scenes": {"size": (48, 64)}, "crop": {"size": (32, 48)}}
    data["jitter"] = {"box_size": (4, 12)}
    return {"steps": steps, "batch": 2, "group": 1, "iterations": (1,), "data": data} | changes


def make_recipe(architecture="lite", stages=None, **changes):
    network = {"width": 16} if architecture == "lite" else {}
    table = {"architecture": architecture, "network": network, "stages": stages or {"only": make_stage()}}
    return Recipe.model_validate(table | changes)


class SimulatedCrash(Exception):
    pass


def train_until_crash(recipe, directory, last_step, options=None):
    """Train until `last_step`, then raise an exception, which leaves only the periodic checkpoints."""

    def on_step(step, total_steps, status):
        if step == last_step:
            raise SimulatedCrash

    with pytest.raises(SimulatedCrash):
        train(recipe, directory, replace(options or RunOptions(checkpoint_every=1), on_step=on_step))
