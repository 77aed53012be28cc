import multiprocessing
import os
import resource
import signal
import subprocess
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from solune import SoluneError
from solune.data.samples import SampleGenerator
from solune.data.scenes import SceneSettings
from solune.estimator import Estimator
from solune.evaluation.scenes import VALIDATION_SCENES, compute_scene_errors
from solune.training import RunOptions, read_recipe, train
from solune.training.preparation import build_initial_network
from solune.weights import read_weights, save_weights
from tests import layouts
from tests.training import tiny

TWO_STAGES = {"first": tiny.make_stage(4), "second": tiny.make_stage(3, optimizer={"method": "muon"})}
KILL_AFTER_THREE_STEPS = """
import os, signal, sys
from solune.training import Recipe, RunOptions, train

options = RunOptions(checkpoint_every=2, on_step=lambda step, *_: step == 3 and os.kill(os.getpid(), signal.SIGKILL))
train(Recipe.model_validate_json(sys.argv[1]), sys.argv[2], options)
"""


def assert_same_weights(path, other):
    torch.testing.assert_close(*(read_weights(file)[0].state_dict() for file in (path, other)), rtol=0, atol=0)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return train(tiny.make_recipe(stages=TWO_STAGES), tmp_path_factory.mktemp("uninterrupted"))


def test_training_without_labels_lowers_the_true_error(tmp_path):
    overrides = ["data.crop.size=[64,64]", "data.scenes={size=[64,64],motion=[2,8]}", "network.width=32", "batch=4"]
    recipe = read_recipe("lite-scenes", [*overrides, "iterations=[2,1]"], steps=150)
    scenes = SceneSettings(size=(64, 64), motion=(2, 8))
    before = compute_scene_errors(Estimator(*build_initial_network(recipe)), scenes, VALIDATION_SCENES)
    after = compute_scene_errors(Estimator(*read_weights(train(recipe, tmp_path))), scenes, VALIDATION_SCENES)
    assert after["epe"] < 0.8 * min(before["epe"], before["zero-flow"])


def test_crashed_run_resumes_bit_for_bit(tmp_path):
    """On stored pairs, whose order must resume too. The signal tests resume on generated scenes."""
    data = tiny.make_stage()["data"] | {"sources": {"sintel-test": 1}}
    recipe = tiny.make_recipe(stages={name: stage | {"data": data} for name, stage in TWO_STAGES.items()})
    options = RunOptions(
        {"sintel-test": layouts.write_sintel(tmp_path / "sintel", (48, 64), split="test")}, checkpoint_every=2
    )
    for step in (3, 5, 6):  # resumes in the first stage, at the boundary, and in the second stage
        tiny.train_until_crash(recipe, tmp_path / "run", step, options)
    assert_same_weights(train(recipe, tmp_path / "run", options), train(recipe, tmp_path / "uninterrupted", options))


def test_killed_run_releases_its_lock_and_resumes(tmp_path):
    recipe, messages = tiny.make_recipe(stages=TWO_STAGES), []
    command = [sys.executable, "-c", KILL_AFTER_THREE_STEPS, recipe.model_dump_json(), tmp_path]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert (
        train(recipe, tmp_path, RunOptions(on_message=messages.append)).exists()
        and messages[0] == "resuming after step 2 of 7"
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint(signal_number, uninterrupted, tmp_path):
    recipe, messages = tiny.make_recipe(stages=TWO_STAGES), []
    with pytest.raises(KeyboardInterrupt):
        train(
            recipe,
            tmp_path,
            RunOptions(on_step=lambda step, total_steps, status: step == 2 and os.kill(os.getpid(), signal_number)),
        )
    assert_same_weights(train(recipe, tmp_path, RunOptions(on_message=messages.append)), uninterrupted)
    assert messages[0] == "resuming after step 3 of 7"


def test_a_run_resumes_between_a_step_and_its_echo(tmp_path):
    recipe = tiny.make_recipe(stages={"only": tiny.make_stage(5, echo=True, group="process")})
    with pytest.raises(KeyboardInterrupt):
        train(
            recipe,
            tmp_path,
            RunOptions(on_step=lambda step, total_steps, status: step == 2 and os.kill(os.getpid(), signal.SIGINT)),
        )
    assert_same_weights(train(recipe, tmp_path), train(recipe, tmp_path / "uninterrupted"))


def test_workers_produce_identical_data_and_ignore_sigterm(tmp_path):
    def on_step(step, total_steps, status):
        if step == 1:
            for process in (*multiprocessing.active_children(), multiprocessing.current_process()):
                os.kill(process.pid, signal.SIGTERM)

    recipe = tiny.make_recipe(stages={"only": tiny.make_stage(8)})
    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "workers", RunOptions(workers=1, on_step=on_step))
    assert_same_weights(train(recipe, tmp_path / "workers"), train(recipe, tmp_path / "thread"))


def test_changed_recipe_is_rejected_with_the_difference(uninterrupted):
    with pytest.raises(SoluneError, match="seed was 0, now 5"):
        train(tiny.make_recipe(stages=TWO_STAGES, seed=5), uninterrupted.parent)


def test_damaged_checkpoint_is_rejected_and_preserved(tmp_path):
    (tmp_path / "checkpoint.pt").write_bytes(b"PK\x03\x04 cut off")
    with pytest.raises(SoluneError, match="damaged"):
        train(tiny.make_recipe(), tmp_path)
    assert (tmp_path / "checkpoint.pt").read_bytes() == b"PK\x03\x04 cut off"


def test_metrics_images_and_validation_are_logged(tmp_path):
    root, messages = layouts.write_kitti(tmp_path / "kitti"), []
    train(
        tiny.make_recipe(),
        tmp_path / "run",
        RunOptions(validation={"kitti2015": str(root)}, on_message=messages.append),
    )
    assert messages[-1].startswith("note on kitti2015") and "of 200 pairs (partial" in messages[-1]
    tags = EventAccumulator(str(tmp_path / "run/curves")).Reload().Tags()
    assert {"train/census", "train/rate", "validation/scenes/epe"} <= set(tags["scalars"]) and tags["images"]
    assert any(tag.startswith("validation/kitti2015/") for tag in tags["scalars"])


def test_a_damaged_validation_file_does_not_end_the_run(tmp_path):
    root, messages = layouts.write_kitti(tmp_path / "kitti"), []
    (root / "training/flow_occ/000000_10.png").write_bytes(b"cut off")
    assert train(
        tiny.make_recipe(),
        tmp_path / "run",
        RunOptions(validation={"kitti2015": str(root)}, on_message=messages.append),
    ).exists()
    assert any("000000_10.png" in line for line in messages)


def inject_nan(monkeypatch, condition):
    """Put a NaN into the frames of the steps for which `condition(progress)` holds."""
    group = SampleGenerator.make_group

    def make_corrupted_group(self, indices, progress, *passes, **options):
        batch = group(self, indices, progress, *passes, **options)
        if condition(progress):
            batch.jittered[..., 5, 5] = torch.nan
        return batch

    monkeypatch.setattr(SampleGenerator, "make_group", make_corrupted_group)


@pytest.mark.parametrize("method", ["adamw", "muon"])
def test_a_non_finite_step_is_skipped_and_counted(method, monkeypatch, tmp_path):
    inject_nan(monkeypatch, lambda progress: progress == 0.5)
    recipe, messages = tiny.make_recipe(stages={"only": tiny.make_stage(4, optimizer={"method": method})}), []
    network, _ = read_weights(train(recipe, tmp_path, RunOptions(on_message=messages.append)))
    assert messages[-1].startswith("1 steps were skipped") and all(w.isfinite().all() for w in network.parameters())


def test_collapse_stops_the_run_and_keeps_good_weights(monkeypatch, tmp_path):
    inject_nan(monkeypatch, lambda progress: progress >= 0.3)
    recipe = tiny.make_recipe(stages={"only": tiny.make_stage(10)}, collapse={"patience": 2})
    with pytest.raises(SoluneError, match="collapsed by step 5: no step has a finite gradient"):
        train(recipe, tmp_path, RunOptions(checkpoint_every=1))
    assert not (tmp_path / "weights.safetensors").exists()
    assert all(weight.isfinite().all() for weight in read_weights(tmp_path / "last-good.safetensors")[0].parameters())


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"least_visible": 1}, "below collapse.least_visible"),
        ({"shortest_flow": 1e3, "grace": 0}, "below collapse.shortest_flow"),
        ({"longest_flow": 1e-9}, "above collapse.longest_flow"),
    ],
)
def test_collapse_names_its_cause(limits, cause, tmp_path):
    with pytest.raises(SoluneError, match=cause):
        train(tiny.make_recipe(collapse={"patience": 1, **limits}), tmp_path)


def test_a_run_resumes_with_other_collapse_limits(uninterrupted):
    assert (
        train(tiny.make_recipe(stages=TWO_STAGES, collapse={"shortest_flow": 0}), uninterrupted.parent) == uninterrupted
    )


@pytest.mark.parametrize("steps", [1, 3])
def test_diverged_short_run_writes_no_weights_even_when_repeated(steps, tmp_path):
    recipe = tiny.make_recipe(stages={"only": tiny.make_stage(steps, optimizer={"learning_rate": 1e4})})
    for _ in range(2):
        with pytest.raises(SoluneError, match=f"collapsed by step {steps}: .*(longest_flow|finite)"):
            train(recipe, tmp_path)
        assert not (tmp_path / "weights.safetensors").exists()


def test_a_short_run_that_ends_at_zero_flow_leaves_no_weights(tmp_path):
    network, info = build_initial_network(tiny.make_recipe())
    for weight in network.parameters():
        weight.data.zero_()
    save_weights(tmp_path / "zero.safetensors", network, info)
    with pytest.raises(SoluneError, match=r"below collapse\.shortest_flow"):
        train(tiny.make_recipe(start=str(tmp_path / "zero.safetensors")), tmp_path)
    assert not (tmp_path / "weights.safetensors").exists()


def test_a_short_run_whose_last_steps_were_all_skipped_leaves_no_weights(monkeypatch, tmp_path):
    inject_nan(monkeypatch, lambda progress: progress >= 0.5)
    with pytest.raises(SoluneError, match="no step has a finite gradient"):
        train(tiny.make_recipe(stages={"only": tiny.make_stage(4)}), tmp_path)


@pytest.mark.parametrize(("size_limit", "name"), [(20, "curves"), (200, "curves"), (20_000, "checkpoint.pt")])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # TensorBoard's writer thread
def test_full_disk_is_reported_and_leaves_no_partial_checkpoint(size_limit, name, uninterrupted, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)  # `uninterrupted` has filled the kernels' cache
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(SoluneError, match=rf"{name}.*cannot be written \(File too large\)"):
            train(tiny.make_recipe(), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock", "curves"}
