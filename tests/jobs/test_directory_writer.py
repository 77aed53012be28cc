import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from solune import colorize, open_results, read_flow
from solune.formats.images import read_image
from tests.jobs.fake import read_all_files, run_flow, run_rejected, write_frames

PAIR = "frames/1.png frames/4.png"


@pytest.mark.parametrize("output", ["a.flo", "a.FLO", "new/a.pfm", "a.flo5", "a.npy", "a.png --format kitti"])
def test_single_pair_flow_formats(output):
    assert run_flow(f"{PAIR} -o {output}") == 0
    np.testing.assert_array_equal(read_flow(output.split()[0]), np.full((9, 13, 2), (3, 1)))


def test_png_without_format_is_a_color_image():
    assert run_flow(f"{PAIR} -o a.png") == 0
    np.testing.assert_array_equal(read_image("a.png"), colorize(np.full((9, 13, 2), (3, 1))))


@pytest.mark.parametrize(("output", "name"), [("a.flo", "a_{}"), ("out.v2/", "out.v2/{}/1")])
def test_extra_fields(output, name):
    assert run_flow(f"{PAIR} -o {output} --backward --occlusion --confidence") == 0
    assert read_flow(name.format("backward") + ".flo")[0, 0].tolist() == [-3, -1]
    np.testing.assert_array_equal(read_image(name.format("occlusion") + ".png"), 255 * np.eye(9, 13))
    assert (read_image(name.format("confidence") + ".png") == 13107).all()


@pytest.mark.parametrize("output", ["a.flo", "out/", "out/ --format compact", "a.h5"])
def test_uncertainty_is_stored_with_its_nan_and_without_backward_flow(output, estimator):
    assert run_flow(f"{PAIR} -o {output} --uncertainty") == 0
    if output == "a.flo":
        actual = tifffile.imread("a_uncertainty.tif")
    else:
        actual = open_results(output.split()[0])["1"][0].uncertainty
    expected = np.where(np.eye(9, 13), np.nan, 0.3).astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1 / 1024, strict=True)
    assert not estimator.backward


def test_directory_mirrors_the_footage_and_applies_frame_options(capsys):
    write_frames("frames/more", range(10, 15))
    assert run_flow("frames -o out --frames 1: --stride 2") == 0
    assert "2 sequences, 2 pairs" in capsys.readouterr().out
    actual = {path.as_posix(): read_flow(path)[0, 0].tolist() for path in Path("out").rglob("*.flo")}
    assert actual == {"out/1.flo": [2, 1], "out/more/1.flo": [2, 11]}


def test_interrupted_directory_resumes_after_the_footage_moved(estimator):
    estimator.interrupt_level = 2
    assert run_flow("frames -o out") == 130
    Path("out/.2.77.partial.flo").touch()
    Path("out/2.flo").touch()
    Path("out/.run-killed.lock").touch()
    shutil.copytree("frames", "moved")
    estimator.interrupt_level = None
    assert run_flow("moved -o out --iterations 4") == 0
    assert run_flow("frames -o out") == 0
    assert estimator.estimated_levels == [0, 1, 2, 3]
    assert sorted(path.name for path in Path("out").iterdir()) == ["0.flo", "1.flo", "2.flo", "3.flo", "solune.json"]
    assert [read_flow(f"out/{index}.flo")[0, 0, 1] for index in range(4)] == [0, 1, 2, 3]


def test_color_images_share_one_radius_and_are_not_read_as_frames():
    for _ in range(2):
        assert run_flow("frames -o frames/out --format color") == 0
    np.testing.assert_array_equal(read_image("frames/out/0.png")[0, 0], colorize([[(1, 0)]], np.hypot(1, 3))[0, 0])


@pytest.mark.parametrize(
    "option",
    [
        "--weights other",
        "--scale 0.5",
        "--iterations 2",
        "--precision bf16",
        "--format npy",
        "--stride 2",
        "--backward",
        "--uncertainty",
        "--no-hold-still",
        "--mask frames/0.png",
    ],
)
def test_other_settings_are_not_mixed_in(option, capsys):
    assert run_flow("frames -o out") == 0
    assert option.split()[0].removeprefix("--no").lstrip("-") in run_rejected(f"frames -o out {option}", capsys)


def test_edited_footage_is_not_mixed_in(capsys):
    assert run_flow("frames -o out") == 0
    write_frames("frames", [7])
    assert "out: holds results from other footage" in run_rejected("frames -o out", capsys)
    assert "another run" in run_rejected(f"{PAIR} -o out/0.flo", capsys)


@pytest.mark.parametrize("manifest", [None, "", "[]", '{"version": 4, "settings": {}, "radius": null}'])
def test_directory_without_a_valid_manifest_is_unchanged(manifest, capsys):
    assert run_flow("frames -o out") == 0
    Path("out/solune.json").unlink()
    if manifest is not None:
        Path("out/solune.json").write_text(manifest)
    assert ("0.flo: exists" if manifest is None else "solune.json") in run_rejected("frames -o out", capsys)


def test_immediate_failure_creates_no_directory(capsys):
    write_frames("frames", [0], size=(5, 5))
    assert "differ in size" in run_rejected("frames -o out --frames :2", capsys)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{PAIR} -o frames/../frames/4.png", "is an input"),
        (f"{PAIR} -o link.png", "is an input"),
        ("frames/0.png a_occlusion.png -o a.flo --occlusion", "a_occlusion.png: is an input"),
        ("frames -o frames --format kitti", "holds the footage"),
        ("frames -o .", "holds the footage"),
        ("frames -o frames/0.png/out", "cannot be written"),
        ("frames -o a.flo", "cannot hold 4 pairs"),
        (f"{PAIR} -o a.txt", "unknown kind of output"),
        (f"{PAIR} -o a.flo --format kitti", "--format kitti"),
        ("frames -o a.mp4 --occlusion", "--occlusion"),
        ("frames -o out --radius 5", "--radius: sets the color scale"),
        ("frames -o out --format color --fps 5", "--fps: sets a video's rate"),
        (f"{PAIR} -o frames/2.png", "2.png: exists"),
        (f"{PAIR} -o frames/4.png --overwrite", "is an input"),
        (f"{PAIR} -o a.flo --occlusion", "a_occlusion.png: exists"),
        (f"{PAIR} -o frames/0.png --mask frames/0.png --overwrite", "is an input"),
        ("frames -o out --scale nan", "--scale"),
        ("frames -o out --stride 0", "--stride"),
        ("frames -o out --frames 3", "--frames"),
        ("frames -o out --iterations many", "--iterations"),
        ("frames/0.png none.png -o out", "none.png"),
    ],
)
def test_invalid_arguments_are_rejected_before_estimation(arguments, message, estimator, capsys):
    Path("link.png").hardlink_to("frames/1.png")
    shutil.copy("frames/1.png", "a_occlusion.png")
    assert message in run_rejected(arguments, capsys)
    assert not estimator.estimated_levels


def test_a_failed_write_stops_the_run(estimator, capsys):
    estimator.gain = (1, 600)
    assert run_flow("frames -o out --format kitti") == 1
    assert "1.png: KITTI's format stores" in capsys.readouterr().err
    assert sorted(path.name for path in read_all_files() if path.parent.name == "out") == ["0.png", "solune.json"]
    assert "511.98" in run_rejected(f"{PAIR} -o a.png --format kitti", capsys)
