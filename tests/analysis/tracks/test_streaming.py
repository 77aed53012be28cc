import weakref

import numpy as np
import pytest
import tifffile

import solune
from solune import SoluneError
from solune.analysis.tracks import Tracks, follow, follow_region
from solune.footage import open_footage
from solune.footage.frame_source import open_frame_source
from solune.tracking import tracks as tracks_module
from solune.tracking.keyframes import MAX_KEYFRAMES
from solune.tracking.regions import Region
from tests.analysis.clips import SIZE, make_panning_clip


@pytest.fixture(scope="module")
def estimator():
    return solune.load(device="cpu")


def test_iterable_with_reused_buffer_gives_same_tracks_as_list(estimator):
    frames, points = make_panning_clip([0, 2, 4, 6]), [(0, 20, 20), (2, 30.25, 25), (3, 40, 30)]

    def generate_frames():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    tracks = Tracks.from_frames(follow(estimator, generate_frames(), points))
    assert np.array_equal(tracks.positions, estimator.track(frames, points).positions)


def test_iterable_is_not_read_ahead_and_few_frames_are_kept(estimator, monkeypatch):
    read_frames, live_frames, prepare_frame = [], weakref.WeakSet(), tracks_module.prepare_frame

    def record_frame(*arguments):
        live_frames.add(frame := prepare_frame(*arguments))
        return frame

    monkeypatch.setattr(tracks_module, "prepare_frame", record_frame)
    camera = (read_frames.append(1) or frame for frame in make_panning_clip(range(20)))
    for frame_count, _ in enumerate(follow(estimator, camera, [(20, 20)]), start=1):
        assert len(read_frames) == frame_count
        assert 0 < len(live_frames) <= MAX_KEYFRAMES


def test_file_is_read_backward_across_blocks(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.arange(90, dtype=np.uint8).repeat(64).reshape(90, 8, 8))
    source = open_frame_source(open_footage(tmp_path / "a.tif", frames=slice(5, None), stride=2))
    assert [frame[0, 0] for frame in source.read_backward(40)] == list(range(85, 4, -2))


def test_region_moves_with_its_pixels(estimator):
    region = np.zeros(SIZE, bool)
    region[15:30, 20:35] = True
    masks = follow_region(estimator, make_panning_clip([0, 3, 6]), region, start=1)
    for shift, mask in zip((-3, 0, 3), masks, strict=True):
        assert (mask != np.roll(region, shift, axis=1)).sum() < 20


def test_enlarged_region_has_no_holes():
    region = Region(np.pad(np.ones((8, 8)), ((0, 40), (0, 56))), SIZE)
    mask = region.rasterize(3.0 * region.positions + 5, np.ones(64, bool))
    assert mask[5:27, 5:27].all()
    assert mask.sum() == 22 * 22


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([(1, 1), (64, 5)], "row 1: x = 64, y = 5 is outside"),
        ([(np.nan, 1)], "row 0: x = nan"),
        ([(0, 1, 1), (2, 1, 1)], "row 1: frame 2 is past the end"),
        ([(0.5, 1, 1)], "not a whole number"),
        ([(-1, 1, 1)], "not a whole number"),
        ([], "expected N×2"),
        ([("a", "b")], "expected N×2"),
    ],
)
def test_invalid_points_are_rejected(estimator, points, message, container):
    with pytest.raises(SoluneError, match=message):
        next(follow(estimator, container(make_panning_clip([0, 1])), points))


def test_two_sequences_and_two_sizes_are_rejected(estimator, tmp_path):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", np.array(make_panning_clip([0, 1])))
    with pytest.raises(SoluneError, match="2 sequences"):
        estimator.track(tmp_path, [(1, 1)])
    with pytest.raises(SoluneError, match="differ in size"):
        estimator.track([np.zeros((20, 20)), np.zeros((20, 24))], [(1, 1)])
