from fractions import Fraction

import numpy as np
import OpenEXR
import pytest
import tifffile

import solune
from solune import SoluneError
from solune.analysis.registration import write_registered
from solune.cli import main
from solune.formats.calibration import read_calibration
from solune.formats.tiff import find_stacks
from solune.formats.video_reader import Video
from solune.formats.video_writer import write_video
from tests.analysis.clips import SIZE, make_panning_clip

INTERIOR = np.s_[..., 6:-6, 8:-8]


def read_output_calibration(path):
    return read_calibration(solune.footage.open_footage(path).sequences[0].source)


def compute_mean_difference(first, second):
    return np.abs(first[INTERIOR].astype(float) - second[INTERIOR]).mean()


@pytest.mark.parametrize(("dialect", "dtype"), [("imagej", np.uint16), ("ome", np.int32)])
def test_a_hyperstack_keeps_its_type_planes_and_calibration(tmp_path, dialect, dtype):
    moving = np.array(make_panning_clip([0, 1, 3]), dtype)
    stack = np.stack([np.stack([moving * 0 + 7 + depth, moving * (10 + depth)], 1) for depth in range(3)], 1)
    if dialect == "imagej":
        tiff_options = {
            "resolution": (4, 2),
            "metadata": {"axes": "TZCYX", "unit": "mm", "finterval": 0.5, "spacing": 3},
        }
    else:
        scales = {"PhysicalSizeX": 250, "PhysicalSizeY": 500, "PhysicalSizeZ": 3, "TimeIncrement": 0.5}
        tiff_options = {"metadata": {"axes": "TZCYX", "Channel": {"Name": ["a & b", "µ"]}, **scales}}
    tifffile.imwrite(tmp_path / "in.tif", stack, **{dialect: True}, **tiff_options)
    write_registered(tmp_path / "in.tif", tmp_path / "out.tif", channel=1, stride=2, flow=tmp_path / "flow")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        aligned = file.asarray()
        assert (file.series[0].axes, aligned.shape, aligned.dtype) == ("TZCYX", stack[::2].shape, dtype)
        if dialect == "imagej":
            assert (file.imagej_metadata["unit"], file.imagej_metadata["spacing"]) == ("mm", 3)
        else:
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            assert (pixels["PhysicalSizeZ"], [channel["Name"] for channel in pixels["Channel"]]) == (3, ["a & b", "µ"])
    assert compute_mean_difference(aligned[1], stack[0]) < 10
    assert (aligned[1, ..., -2:] == np.iinfo(dtype).min).all()
    calibration = read_calibration(find_stacks(tmp_path / "out.tif")[0])
    assert calibration.pixel_size == pytest.approx((250e-6, 500e-6))
    assert calibration.times.tolist() == [0, 1]
    assert solune.read_flow(tmp_path / "flow/000002.flo")[24, 30] == pytest.approx((3, 0), abs=0.2)


def test_a_fourth_sample_is_kept_as_a_channel(tmp_path):
    stack = np.stack([np.array(make_panning_clip([0, 2])) // divisor for divisor in (1, 2, 3, 4)], -1)
    tifffile.imwrite(tmp_path / "in.tif", stack, photometric="rgb", extrasamples=["unspecified"])
    write_registered(tmp_path / "in.tif", tmp_path / "out.tif", polish=False)
    assert compute_mean_difference(tifffile.imread(tmp_path / "out.tif")[1], stack[0].transpose(2, 0, 1)) < 2


def test_a_reference_that_matches_nothing_writes_no_stack(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([np.zeros(SIZE, np.uint8), *make_panning_clip([0])]))
    with pytest.raises(SoluneError, match="another `reference`"):
        write_registered(tmp_path / "in.tif", tmp_path / "out.tif")
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]


def test_a_registered_video_can_be_read_as_footage(tmp_path):
    write_video(
        tmp_path / "in.mp4", np.array(make_panning_clip([0, 3]))[..., None].repeat(3, -1), Fraction(12), "footage"
    )
    write_registered(tmp_path / "in.mp4", tmp_path / "out/aligned.mp4", polish=False)
    video = Video(tmp_path / "out/aligned.mp4")
    first, second = (frame[..., 0] for frame in video.read(range(2)))
    assert (len(video), video.frame_rate) == (2, 12)
    assert compute_mean_difference(first, second) < 6
    assert solune.footage.open_footage(tmp_path / "out").files == [video.path]


def test_the_command_writes_transforms_and_reports_an_unmatched_frame(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frames = np.array(make_panning_clip([0, 2, 5]) + make_panning_clip([0], seed=2))
    tifffile.imwrite("in.tif", frames, photometric="minisblack")
    command = "register in.tif -o out.tif --model rigid --transforms shifts.csv --nearest --reference"
    assert main([*command.split(), "1"]) == 0
    assert "1 frame, first in frame 3" in capsys.readouterr().err
    table = np.genfromtxt("shifts.csv", delimiter=",", names=True)
    assert table.dtype.names[:3] == ("frame", "dx", "dy")
    assert table["dx"] == pytest.approx([-2, 0, 3, 3], abs=0.02)
    assert [*table["dy"], *table["angle"]] == pytest.approx([0] * 8, abs=0.05)
    assert table["matched"].tolist() == [1, 1, 1, 0]
    assert table["correlation_before"][0] == pytest.approx(np.corrcoef(frames[:2].reshape(2, -1))[0, 1], abs=1e-5)
    assert table["correlation_after"][:3] == pytest.approx(1)
    assert np.array_equal(tifffile.imread("out.tif")[3, :, :-3], frames[3, :, 3:])  # resampled, and not blank

    assert main([*command.split(), "mean", "--overwrite"]) == 0
    assert np.genfromtxt("shifts.csv", delimiter=",", names=True)["dx"][:3] == pytest.approx([0, 2, 5], abs=0.02)


def test_the_flow_directory_holds_one_run_only(tmp_path):
    frames, options = make_panning_clip([0, 1, 2]), {"flow": tmp_path / "flow", "model": "translation"}
    write_registered(frames, tmp_path / "first.tif", **options)
    with pytest.raises(SoluneError, match="overwrite"):
        write_registered(frames, tmp_path / "second.tif", stride=2, **options)
    write_registered(frames, tmp_path / "second.tif", stride=2, overwrite=True, **options)
    assert sorted(path.name for path in options["flow"].iterdir()) == ["000000.flo", "000002.flo"]


@pytest.mark.parametrize("output", ["out.tif", "out.mp4"])
def test_uneven_frame_times_are_kept_at_any_playback_rate(tmp_path, output):
    times = [0, 0.02, 0.04, 0.14]
    metadata = {"axes": "TYX", "Plane": {"DeltaT": times}}
    frames = np.array(make_panning_clip(range(4)))
    tifffile.imwrite(tmp_path / "in.ome.tif", frames, photometric="minisblack", metadata=metadata)
    write_registered(
        tmp_path / "in.ome.tif", tmp_path / output, model="translation", fps=5 if "mp4" in output else None
    )
    assert read_output_calibration(tmp_path / output).times == pytest.approx(times, abs=1e-4)


def test_a_playback_rate_is_not_read_as_frame_times(tmp_path):
    write_registered(make_panning_clip([0, 1, 2]), tmp_path / "out.mp4", model="translation")
    write_registered(tmp_path / "out.mp4", tmp_path / "out.tif", model="translation")
    assert [read_output_calibration(tmp_path / name).times for name in ("out.mp4", "out.tif")] == [None, None]


def test_the_georeference_is_that_of_the_reference(tmp_path):
    utm_keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32632)
    for index, frame in enumerate(make_panning_clip([0, 2])):
        tiepoint = (0, 0, 0, 500_000 - 4 * index, 5_200_000, 0)
        tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, tiepoint), (34735, "H", len(utm_keys), utm_keys)]
        tifffile.imwrite(tmp_path / f"{index}.tif", frame, extratags=tags)
    write_registered([tmp_path / "0.tif", tmp_path / "1.tif"], tmp_path / "out.tif", reference=1, model="translation")
    georeference = read_output_calibration(tmp_path / "out.tif").georeference
    assert (georeference.transform, georeference.epsg) == ((2, 0, 499_996, 0, -2, 5_200_000), 32632)


def test_openexr_values_keep_their_linear_scale(tmp_path):
    frames = np.exp(np.array(make_panning_clip([0, 3]), np.float32) / 40 - 3)
    for index, frame in enumerate(frames):
        OpenEXR.File({"type": OpenEXR.scanlineimage}, {"Y": frame}).write(str(tmp_path / f"{index}.exr"))
    write_registered([tmp_path / "0.exr", tmp_path / "1.exr"], tmp_path / "out.tif", model="translation")
    reference, aligned = tifffile.imread(tmp_path / "out.tif")
    assert reference == pytest.approx(frames[0], rel=1e-5)
    assert aligned[INTERIOR] == pytest.approx(frames[0][INTERIOR], rel=0.02)


@pytest.mark.parametrize(
    ("source", "output", "options", "message"),
    [
        ("a.tif", "a.tif", {"overwrite": True}, "is an input"),
        ("a.tif", "b.tif", {}, "`overwrite`"),
        ("a.tif", "c.png", {}, "written as .tif"),
        ("a.tif", "c.tif", {"reference": 2}, "`reference`: frame 2 is past the end"),
        ("a.tif", "c.tif", {"flow": "flow.flo"}, "expected a directory"),
        ("a.tif", "c.tif", {"transforms": "shifts.txt"}, "expected a .csv"),
        (".", "c.tif", {}, "2 sequences"),
    ],
)
def test_an_invalid_request_writes_nothing(tmp_path, monkeypatch, source, output, options, message):
    monkeypatch.chdir(tmp_path)
    for name in ("a.tif", "b.tif"):
        tifffile.imwrite(name, np.array(make_panning_clip([0, 1])))
    with pytest.raises(SoluneError, match=message):
        write_registered(source, output, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "b.tif"]
