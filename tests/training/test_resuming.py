"""Resuming: released checkpoints, and the checks for a changed recipe, teacher or footage."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from solune import SoluneError, load
from solune.cli import main
from solune.footage import open_footage
from solune.training import RunOptions, read_recipe, read_saved_recipe, recipe_files, resume
from solune.training.checkpoint import read_checkpoint
from solune.training.preparation import build_initial_network
from solune.weights import WeightsInfo, read_weights, save_weights
from tests import layouts
from tests.training import tiny

RELEASED = Path(__file__).parents[1] / "released"
TINY_RECIPE = """
architecture = "lite"
network = { width = 16 }
[stages.only]
steps = 2
batch = 1
group = 1
data = { sources = { scenes = 1 }, scenes = { size = [32, 48] }, crop = { size = [32, 48] } }
"""


@pytest.mark.parametrize(("release", "step"), [("format1", 21), ("solune-0.2.0", 22)])
def test_released_checkpoint_resumes(release, step, tmp_path, capsys):
    run = shutil.copytree(RELEASED / release / "run", tmp_path / "run")
    assert main(["train", str(RELEASED / release / "mine.toml"), "-o", str(run), "--set", "batch=8"]) == 1
    assert f"solune train --resume {run}" in capsys.readouterr().err
    before = read_checkpoint(run / "checkpoint.pt")
    tiny.train_until_crash(read_saved_recipe(run), run, step + 2)
    after = read_checkpoint(run / "checkpoint.pt")
    assert (before.step, after.step, after.skipped) == (step, step + 2, 0) and after.recipe == before.recipe
    assert after.optimizer["parts"][0]["state"][0]["step"] == step + 2
    old, new = (torch.cat([tensor.flatten() for tensor in state.network.values()]) for state in (before, after))
    assert 0 < (new - old).norm() < 0.05 * old.norm()


@pytest.mark.parametrize(("release", "weights"), [("format1", "mine"), ("solune-0.2.0", "lite")])
def test_released_recipe_and_weights_open(release, weights):
    assert build_initial_network(read_recipe(RELEASED / release / "mine.toml")).info.architecture == "lite"
    flow = load(RELEASED / release / f"{weights}.safetensors")(
        *(RELEASED / f"format1/clip/f{n}.png" for n in (0, 1))
    ).flow
    assert np.median(flow, axis=(0, 1)) == pytest.approx([2, 0], abs=0.2)


def test_suggested_resume_command_works_after_a_built_in_recipe_changes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(recipe_files, "BUILT_IN_DIRECTORY", tmp_path)
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    tiny.train_until_crash(read_recipe("tiny"), tmp_path / "my run", 1)
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE.replace("steps = 2", "steps = 9"))
    assert main(["train", "tiny", "-o", str(tmp_path / "my run")]) == 1
    suggested = re.search("`solune (.*)`", capsys.readouterr().err)[1]
    assert main([*shlex.split(suggested), "--set", "seed=1"]) == 1
    assert main(shlex.split(suggested)) == 0 and "resuming after step 1 of 2" in capsys.readouterr().out


def test_resuming_requires_the_same_teacher_but_not_the_initial_weights(tmp_path, monkeypatch):
    network, _ = build_initial_network(tiny.make_recipe())
    for name, licence in (("start", "CC BY"), ("teacher", "CC BY-NC")):
        save_weights(tmp_path / f"{name}.safetensors", network, WeightsInfo("lite", "", f"{name}'s data", licence))
    teacher_setting = 'loss.slow_motion = { weight = 1, ramp = 0, teacher = "teacher.safetensors" }'
    (tmp_path / "mine.toml").write_text(
        'start = "start.safetensors"' + TINY_RECIPE.replace("network = { width = 16 }", "") + teacher_setting
    )
    monkeypatch.chdir(tmp_path.parent)
    tiny.train_until_crash(read_recipe(f"{tmp_path.name}/mine.toml"), tmp_path / "run", 1)
    monkeypatch.chdir(tmp_path / "run")
    (tmp_path / "start.safetensors").unlink()

    teacher, original = tmp_path / "teacher.safetensors", (tmp_path / "teacher.safetensors").read_bytes()
    save_weights(teacher, *build_initial_network(tiny.make_recipe(seed=1)))
    with pytest.raises(SoluneError, match=r"the teacher of stages\.only had other weights"):
        resume(".")
    teacher.write_bytes(original)
    _, info = read_weights(resume("."))
    assert info.licence == "CC BY; CC BY-NC" and info.training_data.startswith(
        "start's data; teacher's data; generated"
    )
    assert read_weights(teacher)[1].sha256 in info.recipe and "safetensors" not in info.recipe


def test_resuming_requires_the_same_footage_at_any_path(tmp_path):
    frames = layouts.make_translating_frames(5, (48, 64), 0)
    for directory, sequence in (("one", frames), ("other", [*frames[:2], frames[2] // 2, *frames[3:]])):
        for index, frame in enumerate(sequence):
            layouts.write_array(tmp_path / f"{directory}/{index}.bmp", frame)  # all of one size

    def make_options(directory, frames=slice(0, 4), **options):
        return RunOptions({"footage": open_footage(tmp_path / directory, frames=frames)}, checkpoint_every=1, **options)

    data = tiny.make_stage()["data"] | {"sources": {"footage": 1}}
    tiny.train_until_crash(
        tiny.make_recipe(stages={"only": tiny.make_stage(2, data=data)}), tmp_path / "run", 1, make_options("one")
    )
    for changed in (make_options("other"), make_options("one", slice(1, 5)), make_options("one", mask=np.eye(48, 64))):
        with pytest.raises(SoluneError, match="footage had other frames"):
            resume(tmp_path / "run", changed)
    (tmp_path / "one").rename(tmp_path / "moved")
    assert resume(tmp_path / "run", make_options("moved")).exists()
