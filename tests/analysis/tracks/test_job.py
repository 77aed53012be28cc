from pathlib import Path

import numpy as np
import pytest
import tifffile

from solune import SoluneError
from solune.analysis.tracks import write_tracks
from solune.formats.points import read_points
from solune.formats.video_reader import Video
from tests.analysis.clips import SIZE, make_panning_clip


@pytest.fixture
def clip(tmp_path):
    tifffile.imwrite(tmp_path / "clip.tif", np.array(make_panning_clip([0, 2, 4])), photometric="minisblack")
    return tmp_path / "clip.tif"


def read_table(path):
    return np.genfromtxt(path, delimiter=",", names=True)


def test_frames_keep_their_numbers_in_the_source(clip, tmp_path):
    (tmp_path / "points.csv").write_text("frame,x,y\n2,30,20\n")
    write_tracks(clip, tmp_path / "tracks.csv", points=tmp_path / "points.csv", frames=slice(1, None))
    table = read_table(tmp_path / "tracks.csv")
    assert table["frame"].tolist() == table["axis0"].tolist() == [1, 2]
    assert table["x"] == pytest.approx([28, 30], abs=0.4)
    assert table["y"].tolist() == table["axis1"].tolist() == pytest.approx([20, 20], abs=0.4)
    assert read_points(tmp_path / "tracks.csv")[0][1].tolist() == [2, 30, 20]
    with pytest.raises(SoluneError, match=r"points\.csv, row 2: frame 2 is past the end"):
        write_tracks(clip, tmp_path / "tracks.csv", points=tmp_path / "points.csv", frames=slice(2), overwrite=True)
    assert len(read_table(tmp_path / "tracks.csv")) == 2


def test_each_sequence_gets_its_own_rows_of_the_points_file(clip, tmp_path):
    (tmp_path / "other.tif").write_bytes(clip.read_bytes())
    (tmp_path / "points.csv").write_text("frame,x,y,sequence\n0,30,20,other\n0,10,15,clip\n")
    write_tracks([clip, tmp_path / "other.tif"], tmp_path / "tracks.csv", points=tmp_path / "points.csv")
    table = read_table(tmp_path / "tracks.csv")
    assert table[table["frame"] == 0][["sequence", "x"]].tolist() == [(0, 10), (1, 30)]


def test_released_table_is_read_as_points():
    table, _ = read_points(Path(__file__).parents[2] / "released/solune-0.2.0/tracks.csv")
    assert table[:2].tolist() == [[0, 19, 11], [0, 43, 11]]


def test_no_track_joins_two_sequences_and_channels_are_one(clip, tmp_path):
    channels = np.stack([make_panning_clip([0, 0]), make_panning_clip([0, 3])], axis=1)
    for name in ("clip.tif", "other.tif"):
        tifffile.imwrite(tmp_path / name, channels, imagej=True, metadata={"axes": "TCYX"})
    write_tracks(tmp_path, tmp_path / "tracks.csv", points=[(20, 20)], channel=1)
    table = read_table(tmp_path / "tracks.csv")
    assert table["particle"].tolist() == table["sequence"].tolist() == [0, 0, 1, 1]
    assert table["x"] == pytest.approx([20, 23, 20, 23], abs=0.4)


def test_trails_and_masks_have_an_image_for_each_frame(clip, tmp_path):
    write_tracks(clip, tmp_path / "trails.mp4", grid=20)
    images = np.array(list(Video(tmp_path / "trails.mp4").read(range(3))), int)
    assert (np.ptp(images, axis=-1).max(axis=(1, 2)) > 60).all()  # color, on gray frames
    region = np.zeros(SIZE, bool)
    region[15:30, 20:35] = True
    write_tracks(clip, tmp_path / "masks.tif", region=region)
    masks = tifffile.imread(tmp_path / "masks.tif")
    assert [np.nonzero(mask)[1].mean() for mask in masks] == pytest.approx([27, 29, 31], abs=0.5)


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("points.csv", {"points": "points.csv"}, "is an input"),
        ("mine.mp4", {"grid": 8}, "`overwrite`"),
        ("a.csv", {}, "one of `points`"),
        ("a.csv", {"grid": 8, "points": "points.csv"}, "one of `points`"),
        ("a.tif", {"grid": 8}, "written as .csv"),
        ("a.csv", {"grid": 0}, "`grid`"),
        ("a.csv", {"grid": 8, "start": 3}, "`start`: frame 3 is past the end"),
        ("a.csv", {"grid": 8, "channel": 1}, "--channel 1"),
        ("a.mp4", {"region": np.zeros(SIZE)}, "black everywhere"),
        ("a.tif", {"region": np.ones((5, 5))}, "5×5"),
    ],
)
def test_a_bad_request_writes_nothing(clip, tmp_path, monkeypatch, output, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "points.csv").write_text("x,y\n1,2\n")
    (tmp_path / "mine.mp4").write_text("a user's video")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SoluneError, match=message):
        write_tracks(clip, output, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
