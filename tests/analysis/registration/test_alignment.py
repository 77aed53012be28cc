"""`register` on arrays with known motion."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates

import solune
from solune import SoluneError
from solune.analysis.registration import register

SIZE = (80, 96)
PIXELS = np.indices(SIZE, float)[::-1].transpose(1, 2, 0)  # the (x, y) of each
CENTER = np.array([47.5, 39.5])
INTERIOR = np.s_[12:-12, 12:-12]
SCENE_MARGIN = 60  # px
SHIFTS = np.array([(0, 0), (1.3, -0.6), (-2.5, 1.75), (3.1, 2.4), (0.4, -3.2), (4.6, -1.1)])


@pytest.fixture(scope="module")
def estimator():
    return solune.load(device="cpu")


def make_scene(seed=0, sigma=2.0):
    """Return smooth noise with mean 0 and standard deviation 1, larger than a frame by `SCENE_MARGIN`."""
    scene = gaussian_filter(np.random.default_rng(seed).normal(size=np.add(SIZE, 2 * SCENE_MARGIN)), sigma)
    return scene / scene.std()


def sample_scene(scene, positions):
    return map_coordinates(scene, (positions + SCENE_MARGIN).transpose(2, 0, 1)[::-1], order=3)


def render_shifted(scene, shifts):
    return np.array([sample_scene(scene, PIXELS - shift) for shift in shifts])


def build_rotation(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def compute_errors(aligned_frames, flows, region=INTERIOR):
    """Return each frame's mean endpoint error in `region`, which is NaN if any flow there is missing."""
    pairs = zip(aligned_frames, flows, strict=True)
    return np.array([np.linalg.norm(aligned.flow - flow, axis=2)[region].mean() for aligned, flow in pairs])


@pytest.mark.parametrize(
    ("model", "matrix"),
    [
        ("translation", np.eye(2)),
        ("rigid", build_rotation(3)),
        ("rigid", build_rotation(-40)),
        ("affine", np.array([[1.04, 0.03], [-0.01, 0.97]])),
        ("dense", np.array([[1.04, 0.03], [-0.01, 0.97]])),
    ],
)
def test_a_global_transform_is_recovered(estimator, model, matrix):
    scene, shift = make_scene(), np.array([2.3, -1.6])
    frames = [
        sample_scene(scene, PIXELS),
        sample_scene(scene, (PIXELS - CENTER - shift) @ np.linalg.inv(matrix).T + CENTER),
    ]
    _, aligned = register(estimator, frames, model=model)
    assert aligned.transform[:, :2] == pytest.approx(matrix, abs=1e-3)
    assert aligned.transform @ (*CENTER, 1) - CENTER == pytest.approx(shift, abs=0.02)
    assert aligned.correlation_before < 0.7 < 0.99 < aligned.correlation_after


@pytest.mark.parametrize(("polish", "tolerance"), [(True, 0.1), (False, 0.8)])
def test_dense_removes_bending(estimator, polish, tolerance):
    flow = 2.5 * np.sin(PIXELS[..., ::-1] / 14)
    scene = make_scene()
    _, aligned = register(estimator, [sample_scene(scene, PIXELS + flow), sample_scene(scene, PIXELS)], polish=polish)
    assert compute_errors([aligned], [flow]) < tolerance


def test_dense_removes_a_local_deformation_and_leaves_the_rest(estimator):
    flow = np.exp(-np.sum((PIXELS - (30, 30)) ** 2, axis=2, keepdims=True) / 200) * (2, -1)
    frames = np.array([sample_scene(make_scene(), PIXELS + offset) for offset in (flow, 0)])
    _, aligned = register(estimator, frames + np.random.default_rng(0).normal(0, 0.1, frames.shape))
    assert aligned.flow[30, 30] == pytest.approx((2, -1), abs=0.35)  # the fit smooths the peak
    assert np.abs(aligned.flow[12:-12, 68:-12]).max() < 0.15


@pytest.mark.parametrize(("model", "reference"), [("dense", None), ("translation", None), ("rigid", "mean")])
def test_one_photon_per_pixel(estimator, model, reference):
    frames = (
        np.random.default_rng(0).poisson((1 + 0.35 * render_shifted(make_scene(), SHIFTS)).clip(0)).astype(np.uint16)
    )
    assert compute_errors(register(estimator, frames, reference, model=model), SHIFTS).max() < 0.5


def test_a_dim_region_follows_the_bright_one(estimator):
    distances = np.linalg.norm(np.indices(make_scene().shape).T - (CENTER + SCENE_MARGIN)[::-1], axis=2).T
    scene = 9000 * np.exp(0.4 * make_scene(sigma=1.5) - (distances / 11) ** 2) + 60 * (distances < 28)
    shifts = 2 * SHIFTS[:3]
    frames = 300 + render_shifted(scene, shifts) + np.random.default_rng(0).normal(0, 30, (3, *SIZE))
    for aligned, shift in zip(register(estimator, frames), shifts, strict=True):
        assert np.abs(aligned.flow - shift)[INTERIOR].max() < 0.5


def test_changing_activity_is_not_motion(estimator):
    rng = np.random.default_rng(0)
    spots = np.exp(-np.sum((PIXELS[:, :, None] - rng.uniform(0, 96, (60, 2))) ** 2, axis=3) / 18)
    frames = [rng.poisson(80 + spots @ rng.choice([40, 600], 60, p=[0.7, 0.3])) for _ in range(4)]
    aligned_frames = list(register(estimator, np.array(frames, np.uint16)))
    assert compute_errors(aligned_frames, np.zeros(4)).max() < 1
    assert max(aligned.missing.mean() for aligned in aligned_frames) < 0.05


def test_a_rigid_model_ignores_a_moving_object(estimator):
    frames = render_shifted(make_scene(), SHIFTS) + np.random.default_rng(0).normal(0, 0.05, (len(SHIFTS), *SIZE))
    for index, frame in enumerate(frames):
        frame[30:62, 10 + 7 * index :][:, :32] = 2 * make_scene(1)[:32, :32]
    assert compute_errors(register(estimator, frames, model="rigid"), SHIFTS).max() < 0.3


def test_a_slow_object_does_not_drag_a_rigid_fit_along(estimator):
    background, surface = make_scene(), make_scene(1)
    frames = []
    for offset in np.outer(range(20), (0.3, 0)):
        is_object = (np.abs(PIXELS - offset - (30, 40)) < 20).all(axis=2)
        frames.append(np.where(is_object, sample_scene(surface, PIXELS - offset), sample_scene(background, PIXELS)))
    assert compute_errors(register(estimator, frames, model="translation"), np.zeros(20))[-1] < 0.1


def test_a_caption_does_not_hold_the_frames_in_place(estimator):
    frames = render_shifted(make_scene(), 3 * SHIFTS[:3])
    frames[:, 8:18, 50:88] = 3 * np.sign(make_scene(2, sigma=1)[:10, :38])
    assert compute_errors(register(estimator, frames, model="translation"), 3 * SHIFTS[:3]).max() < 0.3


def test_hot_pixels_and_fixed_pattern_noise_do_not_hold_the_frames_in_place(estimator):
    rng = np.random.default_rng(0)
    pattern = rng.normal(0, 3, SIZE) + 3000 * (rng.random(SIZE) < 0.003)
    frames = 100 + rng.poisson(30 + 5 * render_shifted(make_scene(sigma=3), SHIFTS)) + pattern
    assert compute_errors(register(estimator, frames, model="translation"), SHIFTS).max() < 0.3


def test_an_evolving_scene_is_followed_beyond_any_similarity_to_the_reference(estimator):
    scene, frames = make_scene(), []
    shifts = np.outer(range(24), (0.4, -0.3))
    for index, shift in enumerate(shifts):
        frames.append(sample_scene(scene, PIXELS - shift))
        scene = 0.87 * scene + 0.49 * make_scene(index + 1)
    aligned_frames = list(register(estimator, frames, model="translation"))
    assert aligned_frames[-1].correlation_after < 0.2
    assert compute_errors(aligned_frames, shifts).max() < 0.6


def test_a_lattice_is_not_matched_with_its_next_period(estimator):
    shifts = np.outer(range(6), (2.2, 0))
    frames = [np.sin((PIXELS - shift) * np.pi / 6).sum(axis=2) for shift in shifts]
    assert compute_errors(register(estimator, frames, model="translation"), shifts).max() < 0.05


def test_frames_before_and_after_the_reference_are_aligned(estimator):
    frames = render_shifted(make_scene(), [(0, 0), (3, 0), (6, 0)]).astype(np.float32)
    frames[2, 20:24, 30:34] = np.nan
    before, reference, after = register(estimator, iter(frames), reference=1)
    assert np.array_equal(reference.frame, frames[1])
    assert compute_errors([before, after], [(-3, 0), (3, 0)]).max() < 0.02
    assert before.missing[:, :3].all()
    assert not before.missing[:, 3:].any()
    assert np.array_equal(np.isnan(after.frame), after.missing)
    assert after.missing[20:24, 27:31].all()
    assert after.missing[INTERIOR].sum() <= 36


def test_the_flow_is_interpolated_under_a_mask(estimator):
    frames, mask = render_shifted(make_scene(), SHIFTS[:3]), np.zeros(SIZE, bool)
    mask[10:70, 20:65] = True
    frames[:, mask] = 5 * make_scene(1)[: SIZE[0], : SIZE[1]][mask]
    assert compute_errors(register(estimator, frames, mask=mask), SHIFTS[:3]).max() < 0.1


@pytest.mark.parametrize("model", ["dense", "rigid"])
@pytest.mark.parametrize("unrelated", [0.0, np.nan, make_scene(5)[: SIZE[0], : SIZE[1]]], ids=["blank", "nan", "cut"])
def test_an_unmatched_frame_keeps_the_last_motion(estimator, model, unrelated):
    frames = render_shifted(make_scene(), SHIFTS[:4])
    frames[2] = unrelated
    aligned_frames = list(register(estimator, frames, model=model))
    assert [aligned.matched for aligned in aligned_frames] == [True, True, False, True]
    assert compute_errors(aligned_frames, SHIFTS[[0, 1, 1, 3]]).max() < 0.05


def test_the_mean_needs_no_usable_first_frame_and_does_not_smooth_the_output(estimator):
    frames = render_shifted(make_scene(), [(0, 0), (0, 0), (2, 1), (-3, 2)])
    frames += np.random.default_rng(0).normal(0, 0.3, frames.shape)
    frames[0] = 0
    blank, *aligned_frames = register(estimator, iter(frames), "mean", model="translation")
    assert not blank.matched
    assert compute_errors(aligned_frames, [(0, 0), (2, 1), (-3, 2)]).max() < 0.06
    assert np.std(aligned_frames[1].frame[INTERIOR] - np.roll(frames[2], (-1, -2), (0, 1))[INTERIOR]) < 0.05


def test_nearest_keeps_labels(estimator):
    labels = [
        1000 * np.digitize(frame, [-1, 0, 1]).astype(np.uint16) + 7
        for frame in render_shifted(make_scene(), SHIFTS[:2])
    ]
    _, aligned = register(estimator, labels, model="rigid", nearest=True)
    assert set(aligned.frame[~aligned.missing]) == {7, 1007, 2007, 3007}
    assert (aligned.frame == labels[0])[INTERIOR].mean() > 0.8


@pytest.mark.parametrize("model", ["dense", "affine"])
@pytest.mark.parametrize("size", [(1, 1), (3, 40), (9, 9), SIZE])
def test_identical_frames_of_any_size_stay_as_they_are(estimator, size, model):
    frame = cv2.convertScaleAbs(make_scene()[: size[0], : size[1]], alpha=30, beta=128)
    for aligned in register(estimator, [frame] * 3, model=model):
        assert np.array_equal(aligned.frame, frame)


@pytest.mark.parametrize(
    ("options", "message"), [({"model": "elastic"}, "`model`"), ({"reference": "median"}, "'mean'")]
)
def test_invalid_options_are_rejected(estimator, options, message):
    with pytest.raises(SoluneError, match=message):
        next(register(estimator, np.zeros((2, 8, 8)), **options))


def test_frames_beyond_the_size_limit_are_rejected(estimator):
    with pytest.raises(SoluneError, match="16383 px"):
        next(register(estimator, np.zeros((2, 4, 16384))))
