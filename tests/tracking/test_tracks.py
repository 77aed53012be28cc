"""The tracker on generated clips, with windows and with dense flow."""

import numpy as np
import pytest

import solune
from solune.inference.predictor import Predictor
from solune.tracking.queries import grid_points
from tests.analysis.clips import SIZE, make_panning_clip, make_texture


@pytest.fixture(scope="module")
def estimator():
    return solune.load(device="cpu")


@pytest.fixture(params=[np.inf, 0], ids=["windows", "dense"])
def track_points(request, estimator, monkeypatch):
    monkeypatch.setattr("solune.tracking.tracks.MIN_DENSE_POINT_COUNT", request.param)
    monkeypatch.setattr("solune.tracking.tracks.PIXELS_PER_WINDOW_POINT", np.inf)
    return estimator.track


def add_noise(frames, std):
    return np.clip(frames + np.random.default_rng(0).normal(0, std, np.shape(frames)), 0, 255).astype(np.uint8)


def render_beads(centers, size=96):
    y, x = np.mgrid[:size, :size]
    return 25 + sum(190 * np.exp(-((x - cx) ** 2 + (y - cy) ** 2) / 7) for cx, cy in centers)


def test_points_are_tracked_in_both_directions(track_points):
    points = [(0, 20, 20), (2, 30.25, 25), (3, 40, 30)]
    tracks = track_points(make_panning_clip([0, 2, 4, 6]), points)
    expected = [[(x + 2 * (index - start), y) for start, x, y in points] for index in range(4)]
    assert np.abs(tracks.positions - expected).max() < 0.5
    assert tracks.visible.all()
    assert tracks.positions[2, 1].tolist() == [30.25, 25]


@pytest.mark.parametrize("options", [{"scale": 1.5}, {"polish": True}])
def test_positions_are_in_frame_pixels(track_points, options):
    tracks = track_points(make_panning_clip([0, 3]), [(20, 20)], **options)
    assert tracks.positions[1, 0] == pytest.approx((23, 20), abs=0.4)


def test_occluded_point_is_flagged_predicted_and_found_again(track_points):
    frames = make_panning_clip(range(16))
    for index in range(4, 12):
        frames[index][12:36, index + 8 : index + 32] = make_texture(index, (24, 24))
    tracks = track_points(frames, [(20, 24)])
    assert tracks.visible[:, 0].tolist() == [not 4 <= index < 12 for index in range(16)]
    errors = np.abs(tracks.positions[:, 0, 0] - 20 - np.arange(16))
    assert errors.max() < 4
    assert errors[12:].max() < 0.5


def test_point_leaves_the_frame_and_returns(track_points):
    shifts = np.array([0, 6, 12, 18, 24, 18, 12, 6, 0])
    tracks = track_points(make_panning_clip(shifts), [(48, 24)])
    assert tracks.positions[:, 0, 0] == pytest.approx(48 + shifts, abs=1)
    assert tracks.visible[:, 0].tolist() == (48 + shifts < 64).tolist()


def test_no_track_crosses_a_cut_until_the_scene_returns(track_points):
    frames = make_panning_clip([0, 1]) + make_panning_clip([0, 1], seed=1) + make_panning_clip([2])
    visible = track_points(frames, grid_points(SIZE, 12)).visible
    assert visible[1].all()
    assert not visible[2:4].any()
    assert visible[4].mean() > 0.8


def test_points_are_hidden_without_data_and_found_afterward(track_points):
    frames = np.array(make_panning_clip([0, 2, 4, 6]), np.float32)
    frames[1, 14:26, 16:28] = frames[2] = np.nan
    mask = np.zeros(SIZE, bool)
    mask[:6] = True
    tracks = track_points(frames, [(20, 20), (45, 35), (30, 2)], mask=mask)
    assert tracks.visible.T.tolist() == [[True, False, False, True], [True, True, False, True], [False] * 4]
    assert np.abs(tracks.positions[3, :2] - [(26, 20), (51, 35)]).max() < 0.5
    assert np.isfinite(tracks.positions).all()


def test_noise_hides_no_point(track_points):
    frames = add_noise(0.5 * np.array(make_panning_clip(range(8))) + 60, 15)
    tracks = track_points(frames, [(20, 24), (36, 20)])
    assert tracks.visible.all()
    assert np.abs(tracks.positions[-1] - [(27, 24), (43, 20)]).max() < 1.5


def test_points_do_not_jump_on_a_lattice(track_points):
    y, x = np.mgrid[:96, :160]
    scene = 128 + 45 * np.cos(x * np.pi / 6) + 35 * np.cos(y * np.pi / 6) + 0.1 * make_texture(0, x.shape)
    frames = add_noise([scene[:, 60 - 2 * index :][:, :96] for index in range(12)], 1)
    points = grid_points((96, 66), 22)
    errors = track_points(frames, points).positions[..., 0] - points[:, 0] - 2 * np.arange(12)[:, None]
    assert np.abs(errors).max() < 2


def test_identical_beads_keep_their_identity(track_points):
    angles = np.arange(8) * np.pi / 4 + 0.14 * np.arange(10)[:, None]
    centers = 48 + 32 * np.stack([np.cos(angles), np.sin(angles)], axis=2)
    tracks = track_points(add_noise([render_beads(frame_centers) for frame_centers in centers], 3), centers[0])
    assert np.abs(tracks.positions - centers).max() < 3
    assert tracks.visible.mean() > 0.9


def test_bead_that_blinks_is_not_replaced_by_its_neighbor(estimator):
    centers = np.array([[(30 + index, 40), (44 + index, 40)] for index in range(10)])
    frames = [render_beads(centers[index, int(4 <= index < 7) :]) for index in range(10)]
    tracks = estimator.track(add_noise(frames, 3), centers[0, :1])
    assert tracks.visible[:, 0].tolist() == [not 4 <= index < 7 for index in range(10)]
    assert np.abs(tracks.positions[:, 0] - centers[:, 0]).max() < 3


def test_subject_at_rest_is_tracked_when_it_suddenly_moves(track_points):
    frames, x_offsets = [], [10] * 8 + [22, 34, 46]
    for left in x_offsets:
        frames.append(make_texture(0, (96, 96)))
        frames[-1][30:62, left : left + 32] = make_texture(1, (32, 32))
    tracks = track_points(frames, [(26, 46)])
    assert tracks.positions[:, 0, 0] == pytest.approx(np.add(x_offsets, 16), abs=1)


def test_single_bead_on_noise_is_tracked(estimator):
    centers = np.array([[(20 + 5 * index, 40 + 0.3 * index**2)] for index in range(8)])
    tracks = estimator.track(add_noise([render_beads(center) for center in centers], 6), centers[0])
    assert np.abs(tracks.positions - centers).max() < 1
    assert tracks.visible.all()


@pytest.mark.parametrize("subject_size", [(14, 14), (60, 6)], ids=["small", "thin"])
def test_point_stays_on_subject_in_front_of_fast_background(estimator, subject_size):
    (height, width), background = subject_size, make_texture(0, (96, 200)) // 2 + 100
    frames, centers = [], []
    for index in range(12):
        left, top = 44 + round(3 * np.sin(index / 2)), 48 - height // 2 + index % 3
        frames.append(background[:, 7 * index :][:, :96].copy())
        frames[-1][top : top + height, left : left + width] = make_texture(1, subject_size) // 2
        centers.append([(left + width // 2, top + height // 2)])
    tracks = estimator.track(frames, centers[0])
    assert np.abs(tracks.positions - centers).max() < 1.5
    assert tracks.visible.all()


def test_sudden_motion_beyond_the_search_radius_is_tracked(estimator):
    scene, shifts = np.kron(make_texture(0, (100, 200)), np.ones((3, 3), np.uint8)), np.array([0, 2, 4, 70, 72])
    tracks = estimator.track([scene[:, 150 - shift :][:, :400] for shift in shifts], [(150, 150)])
    assert tracks.positions[:, 0, 0] == pytest.approx(150 + shifts, abs=1)


def test_network_input_for_few_points_does_not_grow_with_frame_size(estimator, monkeypatch):
    pixel_counts, encode = [], Predictor.encode

    def count_pixels(predictor, frames, **options):
        pixel_counts[-1] += frames[:, 0].numel()
        return encode(predictor, frames, **options)

    monkeypatch.setattr(Predictor, "encode", count_pixels)
    for size in (200, 800):
        pixel_counts.append(0)
        scene = make_texture(0, (size, size))
        estimator.track([scene, np.roll(scene, 2, axis=1)], [(100, 100), (60, 90)])
    assert 0 < pixel_counts[1] < 1.2 * pixel_counts[0]


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (40, 5, 3)])
def test_degenerate_frames_give_finite_positions(track_points, shape):
    frames = list(np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8))
    assert np.isfinite(track_points(frames, [(0, 0)]).positions).all()
