"""`--polish` and `--three-frames` in runs over footage, with the real estimator."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import solune
from solune.cli import main

NAMES = [f"flows/{index}.flo" for index in range(4)]


@pytest.fixture
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (24, 60), np.uint8), (0, 0), 1)
    frames = [texture[:, left : left + 32] for left in (0, 3, 7, 10, 15)]
    Path("clip").mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"clip/{index}.png")
    return frames


def run_flow(options=""):
    return main(f"flow clip -o flows/ --precision fp32 {options}".split())


@pytest.mark.parametrize("max_batched_pixels", [0, 10_000])
def test_results_match_the_estimator_for_any_shard_start(frames, monkeypatch, max_batched_pixels):
    monkeypatch.setattr("solune.jobs.flow.batching.MAX_BATCHED_PIXELS", max_batched_pixels)
    assert run_flow("--three-frames --polish") == 0
    uninterrupted_content = [Path(name).read_bytes() for name in NAMES]
    expected = solune.load(precision="fp32").stream(frames, three_frames=True, polish=True)
    for name, estimate in zip(NAMES, expected, strict=True):
        np.testing.assert_allclose(solune.read_flow(name), estimate.flow, atol=5e-3)
    for name in NAMES[1::2]:
        Path(name).unlink()
    assert run_flow("--three-frames --polish") == 0
    assert [Path(name).read_bytes() for name in NAMES] == uninterrupted_content


def test_pair_after_a_corrupt_file_uses_two_frames(frames):
    Path("clip/1.png").write_bytes(Path("clip/1.png").read_bytes()[:200])
    assert run_flow("--three-frames") == 1
    estimator = solune.load(precision="fp32")
    np.testing.assert_allclose(solune.read_flow(NAMES[2]), estimator(*frames[2:4]).flow, atol=5e-3)


@pytest.mark.parametrize("option", ["--polish", "--three-frames"])
def test_option_missing_from_an_old_manifest_defaults_to_off(frames, capsys, option):
    assert run_flow() == 0
    path = Path("flows/solune.json")
    manifest = json.loads(path.read_text())
    del manifest["settings"][option]
    path.write_text(json.dumps(manifest | {"version": 2}))
    Path(NAMES[0]).unlink()
    assert run_flow(option) == 1
    assert f"other {option} (False, not True)" in capsys.readouterr().err
    assert run_flow() == 0
    assert Path(NAMES[0]).exists()


def test_three_frames_are_rejected_without_a_previous_frame(frames, capsys):
    assert run_flow("--three-frames --frames :2") == 1
    assert "no pair of this footage has a frame before it" in capsys.readouterr().err
    assert not Path("flows").exists()
