import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import solune
from solune.inference.uncertainty.features import compute_cell_statistics, compute_feature_pyramid
from solune.networks import build
from tests.inference.synthetic import add_noise, make_texture, quantize_to_uint8, render_particles

SIZE = (96, 128)
SKY = np.linspace(120, 200, SIZE[0])[:, None] + np.zeros((2, *SIZE))
INTERIOR = np.s_[12:-12, 12:-12]


@pytest.fixture(scope="module")
def lite():
    return solune.load(precision="fp32")


def compute_magnitude(flow):
    return np.linalg.norm(flow, axis=-1)


def make_box_mask(left, top, width, height):
    mask = np.zeros(SIZE, bool)
    mask[top : top + height, left : left + width] = True
    return mask


def compress_as_jpeg(frames, quality):
    encoded = (cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])[1] for frame in frames)
    return [cv2.imdecode(data, cv2.IMREAD_UNCHANGED) for data in encoded]


def make_speckle(seed, sigma=1.0):
    speckle = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(SIZE), sigma, mode="wrap")
    return speckle / speckle.std()


def make_shifted_pair(shift, seed=0):
    texture = make_texture(SIZE, seed)
    return np.array([texture, ndimage.shift(texture, shift[::-1], mode="reflect")])


def convert_to_batches(frames):
    return torch.from_numpy(quantize_to_uint8(frames))[:, None, None]


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([0, 1]), st.sampled_from([1e-3, 0.3, 30]), st.booleans())
def test_any_flow_between_identical_frames_is_zeroed(lite, height, width, contrast, flow_std, half_size):
    frames, flow = contrast * torch.rand(2, 3, height, width), flow_std * torch.randn(2, 2, height, width)
    assessment = lite.predictor.assess_flow(frames, frames, flow, half_size)
    assert not assessment.apply_to(flow).any()
    assert assessment.uncertainty.shape == (2, 1, height, width)
    assert assessment.uncertainty.isfinite().all() and (assessment.uncertainty > 0).all()


@given(st.floats(0.05, 1), st.floats(0, 1))
def test_features_do_not_depend_on_contrast_or_brightness(gain, offset):
    frames = convert_to_batches(add_noise(make_shifted_pair((1.5, 0)), 5))[..., :32, :32] / 255
    flow = torch.ones(1, 2, 32, 32)
    expected, actual = (
        compute_feature_pyramid(compute_cell_statistics(*pair, flow), 1)[0]
        for pair in (frames, gain * frames + offset * (1 - gain))
    )
    assert (actual - expected).abs().mean() < 0.01


@pytest.mark.parametrize("architecture", ["sun-raft", "muun-raft", "ms-raft"])
def test_identical_frames_give_zero_for_any_weights(architecture):
    predictor, frames = solune.Predictor(build(architecture).eval(), iterations=1), torch.rand(1, 3, 20, 30)
    with torch.no_grad():
        assert not predictor(frames, frames).any()
        predictor.hold_still = False
        assert predictor(frames, frames).any()


def test_training_mode_keeps_the_gradient_in_static_regions():
    predictor, frames = solune.load(precision="fp32").predictor.train(), torch.rand(1, 3, 20, 30)
    predictor(frames, frames).abs().sum().backward()
    assert predictor.hold_still and predictor.network.update.head.weight.grad.any()


def test_the_model_adds_no_parameters_and_no_state(lite):
    assert list(lite.predictor.state_dict()) == [f"network.{key}" for key in lite.network.state_dict()]
    assert len(list(lite.predictor.parameters())) == len(list(lite.network.parameters()))


STATIC_PAIRS = {
    "black": np.zeros((2, *SIZE), np.uint8),
    "noise": quantize_to_uint8(add_noise(SKY, 2)),
    "strong noise": quantize_to_uint8(add_noise(SKY, 8)),
    "compressed": compress_as_jpeg(quantize_to_uint8(add_noise(SKY, 3)), 50),
    "flicker": quantize_to_uint8(add_noise(SKY, 2) + np.array([0, 6])[:, None, None]),
    "16 bits": add_noise(100 * SKY, 200).astype(np.uint16),
    "16 bits of noise alone": add_noise(0 * SKY + 1000, 20).astype(np.uint16),
}


@pytest.mark.parametrize("name", STATIC_PAIRS)
def test_a_static_sky_is_zero_and_visible_but_not_measured(lite, name):
    estimate = lite(*STATIC_PAIRS[name], backward=True)
    assert compute_magnitude(estimate.flow).mean() < 0.1 and estimate.occlusion.mean() < 0.02
    assert np.median(estimate.uncertainty) > 1 and np.median(estimate.confidence) < 0.5


def test_flow_left_between_static_black_bars_is_within_its_uncertainty(lite):
    """Motion along the bars' edges cannot be ruled out, so some flow remains, and is marked as uncertain."""
    estimate = lite(*quantize_to_uint8(add_noise(SKY, 4) * make_box_mask(0, 24, 128, 48)))
    magnitude = compute_magnitude(estimate.flow)
    assert magnitude.mean() < 0.3 and (magnitude < 2 * estimate.uncertainty).mean() > 0.95


def test_static_texture_is_zero_and_certain(lite):
    estimate = lite(*quantize_to_uint8(add_noise(make_shifted_pair((0, 0)), 3)))
    assert (estimate.flow == 0).mean() > 0.9 and np.median(estimate.uncertainty) < 0.1


def test_only_the_cursor_moves_on_a_page(lite):
    page = cv2.putText(np.full(SIZE, 255, np.uint8), "Results", (8, 24), 0, 0.7, 0, 2)
    cursor = make_box_mask(80, 60, 8, 12)
    flow = lite(page * ~cursor, page * ~make_box_mask(83, 62, 8, 12)).flow
    assert not flow[page < 128].any() and compute_magnitude(flow[cursor] - (3, 2)).mean() < 1.5


def test_the_black_around_a_moving_cutout_is_mostly_zero(lite):
    frames = np.zeros((2, 192, 256), np.uint8)
    frames[0, 62:126, 81:145] = frames[1, 62:126, 87:151] = quantize_to_uint8(make_texture((64, 64)))
    flow = lite(*frames).flow
    assert compute_magnitude(flow[62:126, 81:145] - (6, 0)).mean() < 0.2
    assert (flow[frames.max(axis=0) == 0] == 0).mean() > 0.5


def test_a_blank_sky_is_not_zeroed_during_a_pan(lite):
    scene = np.where(make_box_mask(0, 0, 128, 48), 190, make_texture(SIZE))
    flow = lite(*quantize_to_uint8(add_noise([scene, np.roll(scene, 4, 1)], 2))).flow
    assert flow.any(axis=-1).mean() > 0.95


def make_moving_pairs():
    """Return pairs with weak evidence of motion: the frames, where to measure, and the true u."""
    speckle, cells = make_speckle(0), render_particles(128, 5, (1.3, 0), sigma=5, seed=3)[:, :96]
    spot = 30_000 * np.exp(-np.sum(np.indices(SIZE) ** 2, axis=0) / 200)
    labels = make_box_mask(20, 20, 22, 22) + 2 * make_box_mask(80, 50, 20, 26)
    half_correlated = [np.roll(speckle, u, 1) + make_speckle(1 + u) for u in (0, 5)]
    tissue = add_noise([1000 + spot + 40 * np.roll(make_speckle(0, 2), u, 1) for u in (0, 2)], 2)
    low_contrast = 100 + 0.06 * make_shifted_pair((3, 0))
    return {
        "half-correlated speckle": (quantize_to_uint8(128 + 8 * np.array(half_correlated)), INTERIOR, 5),
        "soft cells": (quantize_to_uint8(add_noise(30 + 50 * cells, 2)), cells[0] > 0.5, 1.3),
        "tissue beside a bright static spot": (tissue.astype(np.uint16), np.s_[48:-8, 64:-8], 2),
        "label image": (np.uint8([labels, np.roll(labels, 4, 1)]), labels > 0, 4),
        "faint texture": (quantize_to_uint8(add_noise(low_contrast, 1.5)), INTERIOR, 3),
    }


MOVING_PAIRS = make_moving_pairs()


@pytest.mark.parametrize("name", MOVING_PAIRS)
def test_weak_evidence_of_motion_is_not_zeroed(lite, name):
    frames, region, expected_u = MOVING_PAIRS[name]
    assert np.median(lite(*frames).flow[region][..., 0]) == pytest.approx(expected_u, rel=0.25)


@pytest.mark.parametrize(
    "frames",
    [
        make_shifted_pair((0.1, 0)),
        20 + 150 * render_particles(96, 300, (0.1, 0)),
        200 * render_particles(104, 900, (0.1, 0), sigma=0.5)[:, 4:-4, 4:-4],
    ],
    ids=["texture", "particles", "fine particles"],
)
def test_a_tenth_of_a_pixel_is_not_zeroed(lite, frames):
    u = lite(*quantize_to_uint8(add_noise(frames, 2))).flow[..., 0]
    assert (u != 0).mean() > 0.95 and u.mean() == pytest.approx(0.1, abs=0.06)


@pytest.mark.parametrize("sigma", [0.6, 2])
def test_unrelated_frames_have_no_confidence(lite, sigma):
    estimate = lite(*quantize_to_uint8([128 + 15 * make_speckle(seed, sigma) for seed in (0, 1)]), backward=True)
    assert np.median(estimate.uncertainty) > 1 and np.median(estimate.confidence) < 0.5


@pytest.mark.parametrize(("polish", "scale"), [(False, 1), (True, 1), (False, 0.5)])
def test_twice_the_uncertainty_covers_most_errors_without_overestimating(lite, polish, scale):
    errors, uncertainties = [], []
    for seed, noise in enumerate([2, 8, 25]):
        shift = np.random.default_rng(seed).uniform(-4, 4, 2)
        frames = quantize_to_uint8(add_noise(make_shifted_pair(shift, seed), noise))
        estimate = lite(*frames, polish=polish, scale=scale)
        errors.append(compute_magnitude(estimate.flow - shift)[INTERIOR])
        uncertainties.append(estimate.uncertainty[INTERIOR])
    ratios = np.array(errors) / uncertainties
    assert (ratios < 2).mean() > 0.88 and np.median(ratios) > 0.2
    assert np.median(uncertainties[2]) > 1.2 * np.median(uncertainties[0])


@pytest.mark.parametrize("error", [0.5, 2, 8])
def test_a_wrong_flow_gets_a_large_uncertainty(lite, error):
    frames = convert_to_batches(add_noise(make_shifted_pair((2, 0)), 2))
    flow = torch.tensor([2.0, 0]).view(1, 2, 1, 1).expand(1, 2, *SIZE)
    correct_uncertainty, incorrect_uncertainty = (
        lite.predictor.compute_uncertainty(*frames, flow + offset).median() for offset in (0, error)
    )
    assert correct_uncertainty < 0.1 and incorrect_uncertainty > max(0.2, error / 8)


def test_arrays_tensors_and_batches_agree(lite):
    pairs = [quantize_to_uint8(add_noise(make_shifted_pair((2, 1), seed), 4)) for seed in (0, 1)]
    first, second = (lite.predictor.encode(frames) for frames in torch.from_numpy(np.stack(pairs, 1))[:, :, None])
    with torch.no_grad():
        batch = lite.predictor.predict(first, second).uncertainty
    for pair, actual in zip(pairs, batch, strict=True):
        expected = lite(*pair).uncertainty
        assert expected.dtype == np.float32
        np.testing.assert_allclose(actual[0], expected, rtol=0.02)


def test_uncertainty_is_nan_where_the_flow_is(lite):
    estimate = lite(*quantize_to_uint8(make_shifted_pair((2, 1))), mask=make_box_mask(30, 30, 20, 20))
    assert np.isnan(estimate.uncertainty).sum() == 400
    np.testing.assert_array_equal(np.isnan(estimate.uncertainty), np.isnan(estimate.flow[..., 0]))


def test_a_flow_of_another_size_is_rejected(lite):
    frames = torch.rand(1, 3, 20, 30)
    with pytest.raises(solune.SoluneError, match=r"\(1, 2, 10, 15\)"):
        lite.predictor.compute_uncertainty(frames, frames, torch.zeros(1, 2, 10, 15))
