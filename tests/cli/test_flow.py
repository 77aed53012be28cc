"""The commands with real weights. What is written where is tested under tests/jobs."""

import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import solune
from solune import read_flow
from solune.cli import main
from solune.footage import open_footage
from solune.formats.images import read_image
from solune.jobs.flow.job import write_results
from solune.jobs.flow.reader import open_results
from solune.visualization.color_scale import estimate_clip_radius

RELEASED = Path(__file__).parents[1] / "released/format1"
MOTION = (3, -2)


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_texture(step, size=(37, 51), scene=0):
    noise = cv2.GaussianBlur(np.random.default_rng(scene).random(size, np.float32), (0, 0), 2)
    return np.roll(cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), np.multiply(MOTION, step), (1, 0))


def write_frames(frames, directory="frames"):
    Path(directory).mkdir(parents=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{directory}/{index}.png")


def run_command(arguments):
    return main(arguments.split())


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_command_matches_the_library(scale):
    write_frames(map(make_texture, range(3)))
    assert run_command(f"flow frames -o out --backward --occlusion --confidence --scale {scale} --precision fp32") == 0
    expected = solune.load(precision="fp32")(make_texture(1), make_texture(2), backward=True, scale=scale)
    np.testing.assert_allclose(read_flow("out/1.flo"), expected.flow, atol=1e-3)
    np.testing.assert_allclose(read_flow("out/backward/1.flo"), expected.backward, atol=1e-3)
    np.testing.assert_array_equal(read_image("out/occlusion/1.png") > 0, expected.occlusion)
    np.testing.assert_allclose(read_image("out/confidence/1.png") / 65535, expected.confidence, atol=1e-3)


@pytest.mark.parametrize("format", ["flo", "kitti", "pfm", "flo5", "npy", "exr", "compact", "color"])
def test_masked_pixels_are_stored_as_unknown_and_drawn_black(format):
    write_frames(map(make_texture, range(2)))
    mask = np.zeros((37, 51), bool)
    mask[:, :9] = True
    Image.fromarray(mask).save("mask.png")
    assert run_command(f"flow frames -o out --mask mask.png --format {format} --confidence") == 0
    if format == "color":
        np.testing.assert_array_equal(~read_image("out/0.png").any(axis=-1), mask)
    else:
        (estimate,) = open_results("out")["0"]
        np.testing.assert_array_equal(np.isnan(estimate.flow).all(axis=-1), mask)
        assert not np.nan_to_num(estimate.confidence[mask]).any()


@pytest.mark.parametrize("scenes", ["aaabbb", "aabbcc", "..aaa..", "." * 30 + "aaa" + "." * 30])
def test_cuts_and_blank_frames_do_not_affect_the_color_radius(scenes):
    black = np.zeros((96, 128), np.uint8)
    write_frames(
        black if scene == "." else make_texture(step, black.shape, ord(scene)) for step, scene in enumerate(scenes)
    )
    footage = open_footage("frames")
    estimator = solune.load()

    radius = estimate_clip_radius(footage, lambda first, second: estimator(first, second, backward=True))
    assert radius == pytest.approx(np.hypot(*MOTION), rel=0.4)


def test_version_1_directory_opens_and_resumes(capsys):
    shutil.copytree(RELEASED, "old", ignore=shutil.ignore_patterns("run"))
    (sequence,) = open_results("old/flows").values()
    assert sequence.names == ["f0", "f1", "f2"]
    np.testing.assert_array_equal(sequence[2].flow, read_flow(RELEASED / "flows/f2.flo"))

    Path("old/flows/f2.flo").unlink()
    command = "-o old/flows/ --weights old/mine.safetensors --precision fp32"
    write_frames(map(make_texture, range(2)), "other")
    assert run_command(f"flow other {command}") == 1
    assert run_command(f"flow old/clip {command}") == 0
    stdout = capsys.readouterr().out
    assert "2 of 3 pairs are already done" in stdout
    assert "was begun by solune 0.1.0" in stdout
    assert Path("old/flows/f1.flo").read_bytes() == (RELEASED / "flows/f1.flo").read_bytes()
    assert np.median(read_flow("old/flows/f2.flo")[..., 0]) == pytest.approx(2, abs=0.3)
    with pytest.warns(UserWarning, match="was begun by solune 0.1.0"):
        write_results("other", "old/flows", weights="old/mine.safetensors", precision="fp32")
    assert list(open_results("old/flows")) == ["0", "f0"]


@pytest.mark.parametrize("version", [1, 2])
def test_changed_bundled_weights_are_rejected_with_that_cause(version, monkeypatch, capsys):
    if version == 1:
        shutil.copytree(RELEASED / "flows", "out")  # the weights that made it are the first release's lite
    else:
        write_results(RELEASED / "clip", "out", precision="fp32")
    before = read_files("out")
    estimator = solune.load(precision="fp32")
    estimator.info = replace(estimator.info, sha256="of a later release")
    monkeypatch.setattr("solune.estimator.load", lambda *arguments: estimator)
    assert main(["flow", str(RELEASED / "clip"), "-o", "out"]) == 1
    assert "the bundled weights have changed" in capsys.readouterr().err
    assert read_files("out") == before


def test_demo_prints_its_paths_and_keeps_an_existing_image(tmp_path, capsys):
    Path("solune-demo").mkdir()
    Image.new("L", (4, 4)).save("solune-demo/bunny-arrows.png")
    assert run_command("demo") == 1
    assert run_command("demo --overwrite") == 0
    stdout = capsys.readouterr().out
    files = sorted((tmp_path / "solune-demo").iterdir())
    assert [file.name for file in files] == ["bunny-arrows.png", "bunny-color.png", "bunny.flo"]
    assert all(str(file) in stdout for file in files)
    assert read_flow(files[2]).shape == (360, 640, 2)
