import json

import filelock
import pytest

from solune import load
from solune.cli import main
from solune.data.scenes import SceneSettings
from solune.evaluation.scenes import compute_scene_errors
from tests import layouts

SMALL_OVERRIDES = [
    "network.width=16",
    "batch=2",
    "iterations=[1]",
    "data.crop.size=[48,64]",
    "data.scenes={size=[48,64]}",
]
SCENES = range(48, 51)


@pytest.fixture
def run_study(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("solune.study.runs.TEST_SCENES", SCENES)

    def run_command(*arguments):
        settings = [f"--set={setting}" for setting in SMALL_OVERRIDES]
        assert main(["study", "lite-paper", "-o", str(tmp_path / "study"), "--steps=2", *settings, *arguments]) == 0
        return capsys.readouterr().out

    return run_command


def read_results(tmp_path):
    return json.loads((tmp_path / "study/results.json").read_text())["errors"]


def test_study_trains_evaluates_and_resumes(run_study, tmp_path):
    labeled = f"--evaluate=sintel={layouts.write_sintel(tmp_path / 'sintel', scenes=1)}"
    run_study("--seeds=1", "--only=baseline")
    stdout, errors = run_study("--seeds=1", labeled), read_results(tmp_path)
    assert stdout.count("resuming after step 2 of 2") == 1
    assert len({seeds["0"]["scenes"]["all"] for seeds in errors.values()}) == len(errors) == 8

    actual = errors["fixed-student"]["0"]
    estimator = load(tmp_path / "study/fixed-student/seed-0/weights.safetensors", precision="fp32")
    expected = compute_scene_errors(estimator, SceneSettings(size=(48, 64), motion=(1, 20), layers=(2, 8)), SCENES)
    assert list(actual["scenes"].values()) == pytest.approx([expected[key] for key in ("epe", "visible", "occluded")])
    assert f"{actual['sintel/final']['occluded']:.3f}" in stdout
    assert "note on sintel: final: " in stdout and "partial" in (tmp_path / "study/results.json").read_text()


def test_locked_run_is_skipped(run_study, tmp_path):
    with filelock.FileLock(tmp_path / "study/baseline/seed-0/.lock"):
        assert "still training in another command" in run_study("--only=baseline")
    assert not (tmp_path / "study/results.json").exists()
    run_study("--only=baseline")
    assert list(read_results(tmp_path)["baseline"]) == ["0", "1"]


def test_a_collapse_is_a_result(run_study, tmp_path):
    assert "Every run collapsed" in run_study("--only=baseline", "--set=collapse={patience=1,longest_flow=1e-9}")
    assert read_results(tmp_path) == {"baseline": {"0": None, "1": None}}
