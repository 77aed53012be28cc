"""A network and a loss term from another package."""

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import solune
from solune.losses import registry
from solune.losses.registry import LossTerm, register_loss
from solune.networks import ARCHITECTURES, FlowNetwork, register_network
from solune.study import plan_runs
from solune.training import RunOptions, read_recipe, resume, train
from tests import layouts
from tests.training import tiny

RECIPE = """
architecture = "toy"
network = { kernel = 3 }

[stages.only]
steps = 4
batch = 2
data = { sources = { scenes = 1 }, scenes = { size = [32, 48] }, crop = { size = [32, 48] } }
optimizer = { method = "muon", learning_rate = 1e-2 }
loss.terms.level = { weight = 50, start = 0.25, ramp = 0.25, target = 3 }
"""
PACKAGE = """
from solune.losses.registry import LossTerm

class Level(LossTerm):
    name = "level"
    target: float = 0

    def __call__(self, inputs):
        return (inputs.known * (inputs.prediction.flow[:, 1:] - self.target).abs()).mean()
"""


class Toy(FlowNetwork):
    architecture = "toy"

    def __init__(self, kernel=5):
        super().__init__(kernel=kernel)
        self.layer = torch.nn.Conv2d(6, 2, kernel, padding="same")

    def estimate(self, frame1, frame2):
        return self.layer(torch.cat([frame1, frame2], dim=1))


@pytest.fixture
def recipe_file(tmp_path, monkeypatch):
    """A recipe file, with `Toy` registered and the loss term declared as an entry point."""
    (tmp_path / "level_package.py").write_text(PACKAGE)
    (tmp_path / "level-1.dist-info").mkdir()
    (tmp_path / "level-1.dist-info/METADATA").write_text("Name: level\nVersion: 1\n")
    (tmp_path / "level-1.dist-info/entry_points.txt").write_text("[solune.losses]\nlevel = level_package:Level\n")
    (tmp_path / "toy.toml").write_text(RECIPE)
    monkeypatch.syspath_prepend(tmp_path)
    register_network(Toy)
    yield tmp_path / "toy.toml"
    del ARCHITECTURES["toy"]
    registry.LOSS_TERMS.clear()


def test_plugin_network_and_loss_train_validate_resume_load_and_adapt(recipe_file, tmp_path):
    tiny.train_until_crash(read_recipe(recipe_file), tmp_path / "run", 2)
    labeled = {"sintel": str(layouts.write_sintel(tmp_path / "sintel", scenes=1))}
    weights = resume(tmp_path / "run", RunOptions(validation=labeled))
    log = EventAccumulator(str(tmp_path / "run/curves")).Reload()
    first, second, last = (event.value for event in log.Scalars("train/level"))
    assert first == second == 0 and 2 < last < 4  # it starts after two steps, uses its option, and is logged unweighted
    assert log.Scalars("validation/scenes/epe") and log.Scalars("validation/sintel/clean/epe")

    frames = layouts.make_translating_frames(2, (64, 96), 0)
    baseline = train(read_recipe(recipe_file, ["loss.terms.level.weight=0"]), tmp_path / "without")
    with_term, without_term = (solune.load(file)(*frames).flow[..., 1].mean() for file in (weights, baseline))
    assert with_term > without_term + 0.02

    for index, frame in enumerate(frames):
        layouts.write_array(tmp_path / f"frames/{index}.png", frame)
    adapted = solune.adapt(tmp_path / "frames", tmp_path / "m.safetensors", steps=2, weights=weights)
    assert solune.load(adapted.weights).network.options == {"kernel": 3}


def test_study_uses_the_network_ablations(recipe_file, monkeypatch):
    monkeypatch.setattr(Toy, "ablations", {"wide": {"kernel": 7}})
    assert [run.recipe.network for run in plan_runs(recipe_file, seeds=1, only=["wide"])] == [
        {"kernel": 3},
        {"kernel": 7},
    ]


def test_loss_term_options_are_validated(recipe_file):
    with pytest.raises(
        solune.SoluneError, match="level: unknown key unknown_option: expected one of weight, start, ramp, target"
    ):
        read_recipe(recipe_file, ["loss.terms.level.unknown_option=1"])


def test_loss_term_cannot_use_a_reserved_metric_name():
    class Census(LossTerm):
        name = "census"

        def __call__(self, inputs):
            return inputs.prediction.flow.mean()

    with pytest.raises(solune.SoluneError, match="reserved for a built-in metric"):
        register_loss(Census)
