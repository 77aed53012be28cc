import numpy as np
import pytest
import tifffile

from solune import colorize, write_flow
from solune.cli import main
from solune.formats.images import read_image, write_image
from tests.footage.samples import write_video

FLOW = np.random.default_rng(0).normal(0, 5, (30, 50, 2))


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_flow("a.flo", FLOW)
    write_flow("kitti.png", FLOW)
    write_image("frame.png", np.full((30, 50), 90, np.uint8), "footage")
    write_image("small.png", np.zeros((3, 5), np.uint8))


def test_legend_is_beside_the_image(capsys):
    assert main(["show", "a.flo", "-o", "[red]%d.png", "--radius", "8"]) == 0
    assert capsys.readouterr().out == "Wrote [red]%d.png (full color at 8 px)\n"
    image = read_image("[red]%d.png")
    np.testing.assert_array_equal(image[:30, :50], colorize(FLOW, 8))
    wheel = image[12:109, 62:159]
    np.testing.assert_array_equal(wheel[48 + 20, 48 + 30], colorize([[(30, 20)]], 48)[0, 0])


def test_no_legend():
    assert main(["show", "a.flo", "-o", "out.png", "--no-legend"]) == 0
    np.testing.assert_array_equal(read_image("out.png"), colorize(FLOW))


def test_overwrite_replaces_an_existing_image():
    assert main(["show", "a.flo", "-o", "frame.png", "--no-legend", "--overwrite"]) == 0
    np.testing.assert_array_equal(read_image("frame.png"), colorize(FLOW))


def test_arrows_over_a_frame():
    assert main(["show", "a.flo", "-o", "out.png", "--frame", "frame.png"]) == 0
    image = read_image("out.png")
    assert image.shape == (30, 50, 3)
    assert 0.3 < (image == 90).all(-1).mean() < 0.95


@pytest.mark.parametrize(("arguments", "number"), [("a.flo", 0), ("000002.flo", 2), ("000002.flo --frame-number 1", 1)])
def test_arrows_over_a_video_frame(arguments, number, capsys):
    write_flow("000002.flo", FLOW)
    write_video("clip.mkv", [np.full((30, 50), 90 + index, np.uint8) for index in range(3)], "ffv1", "gray", "gray")
    assert main(["show", *arguments.split(), "-o", "out.png", "--frame", "clip.mkv"]) == 0
    assert f"over frame {number}" in capsys.readouterr().out
    assert (read_image("out.png") == 90 + number).all(-1).mean() > 0.3


@pytest.mark.parametrize("name", ["slices.tif", "time_last.npy", "stacked.tif"])
def test_arrows_over_footage_with_an_ambiguous_layout(name):
    frames = np.stack([np.full((30, 50), 90 + index, np.uint8) for index in range(6)])
    tifffile.imwrite("slices.tif", frames, imagej=True, metadata={"axes": "ZYX"})
    np.save("time_last.npy", np.moveaxis(frames, 0, -1))
    tifffile.imwrite("stacked.tif", np.vstack(frames[2:4]))
    write_flow("000002.flo", FLOW)
    assert main(["show", "000002.flo", "-o", "out.png", "--frame", name]) == 0
    assert (read_image("out.png") == 92).all(-1).mean() > 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kitti.png -o kitti.png", "kitti.png: is an input"),
        ("a.flo --frame frame.png -o ./frame.png", "frame.png: is an input"),
        ("a.flo --frame small.png -o out.png", "small.png: is 3×5 pixels"),
        ("frame.png -o out.png", "frame.png: not KITTI flow"),
        ("none.flo -o out.png", "none.flo: no such file"),
        ("a.flo -o out.flo", "out.flo: the suffix names no image format"),
        ("a.flo -o out.png --radius 0", "--radius"),
        ("a.flo -o out.png --frame frame.png --legend", "--legend"),
        ("a.flo -o out.png --frame frame.png --frame-number 1", "frame.png: frame index 1 is out of range 0 to 0"),
        ("a.flo -o out.png --frame-number 1", "needs --frame"),
        ("a.flo -o out.png --pair 0", "--pair: is for a field"),
        ("a.nc -o out.png --radius 3", "--radius: is for flow files"),
        ("a.nc -o out.png --mean --pair 0", "exclude each other"),
        ("a.nc -o out.png", "a.nc: no such file"),
        ("a.flo -o frame.png", "frame.png: exists"),
        ("kitti.png -o kitti.png --overwrite", "kitti.png: is an input"),
    ],
)
def test_invalid_arguments_change_no_file(arguments, message, tmp_path, capsys):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["show", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
