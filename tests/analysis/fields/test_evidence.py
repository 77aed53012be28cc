"""Flags and uncertainties with the bundled weights: where nothing can be measured, and where something can."""

import numpy as np
import pytest
from scipy.special import erf

from solune.analysis.fields.dense import flag_vectors
from solune.analysis.fields.duplicates import find_duplicates
from solune.analysis.fields.evidence import compare_frames
from solune.analysis.fields.outliers import Flag
from tests.analysis.fields.scenes import measure_arrays, render_speckle, render_translation

RADIUS = np.hypot(*(np.mgrid[:128, :128] - 64))


def test_hole_has_low_evidence_and_is_nan_unless_kept(estimator):
    frames = render_translation([0, 2], size=128)
    for index, frame in enumerate(frames):
        is_hole = np.roll(RADIUS < 40, 2 * index, axis=1)
        frame[is_hole] = np.random.default_rng(index).normal(8, 1, is_hole.sum())
    cell_radius = RADIUS[4::8, 4::8]
    _, arrays = measure_arrays(frames, estimator)
    is_flagged = arrays["flag"] & Flag.LOW_EVIDENCE != 0
    assert is_flagged[cell_radius < 22].mean() > 0.8 and not is_flagged[cell_radius > 48].any()
    np.testing.assert_array_equal(np.isnan(arrays["u"]), arrays["flag"] != 0)
    assert np.isfinite(measure_arrays(frames, estimator, outliers="keep")[1]["u"]).all()


@pytest.mark.parametrize("kind", ["unrelated", "black", "both black"])
def test_pair_without_common_texture_has_no_valid_vector(estimator, kind):
    first, second = render_speckle(), render_speckle(pattern_seed=1, noise_seed=1)
    frames = {"unrelated": [first, second], "black": [first, 0 * first], "both black": [0 * first] * 2}[kind]
    assert (measure_arrays(frames, estimator)[1]["flag"] == 0).mean() < 0.05


def test_black_frame_is_excluded_from_statistics(estimator):
    frames = render_translation(range(0, 15, 3), size=64)
    frames[2][:] = 0
    statistics = measure_arrays(frames, estimator)[0].statistics
    assert np.nanmean(statistics["u_mean"]) == pytest.approx(3, abs=0.03) and statistics["samples"].max() == 2


def test_valid_vectors_of_sparse_beads_are_correct(estimator):
    _, arrays = measure_arrays(render_translation([0, 2], size=128, sigma=2, density=0.0006), estimator)
    assert 0.02 < (arrays["flag"] == 0).mean() < 0.7
    assert np.nanmean(arrays["u"]) == pytest.approx(2, abs=0.2)


def test_straight_edge_is_valid_with_a_large_uncertainty(estimator):
    rows = np.mgrid[:64, :128][0]
    noise = np.random.default_rng(0).normal(0, 1, (2, 64, 128))
    _, arrays = measure_arrays([120 + 70 * erf((rows - 28 - 0.6 * i) / 1.5) + noise[i] for i in (0, 1)], estimator)
    _, textured_arrays = measure_arrays(render_translation([0, 0.6]), estimator)
    edge = np.s_[3, 2:-2]
    assert not arrays["flag"][edge].any() and arrays["v"][edge].mean() == pytest.approx(-0.6, abs=0.08)
    assert np.median(arrays["uncertainty"][edge]) > 3 * np.median(textured_arrays["uncertainty"])


def test_uncertainty_covers_the_error_and_correlation_falls_with_noise(estimator):
    frames = render_translation([0, 1.4])
    noisy_frames = [frame + np.random.default_rng(i).normal(0, 30, frame.shape) for i, frame in enumerate(frames)]
    clean, noisy = (measure_arrays(pair, estimator)[1] for pair in (frames, noisy_frames))
    assert np.median(clean["correlation"]) > 0.98 > np.median(noisy["correlation"])
    assert np.median(noisy["uncertainty"]) > 1.5 * np.median(clean["uncertainty"])
    errors = np.hypot(noisy["u"] - 1.4, noisy["v"])
    assert (errors < 2 * noisy["uncertainty"])[noisy["flag"] == 0].mean() > 0.8


def test_duplicated_frame_is_flagged_but_a_stop_is_not(estimator):
    frames = render_translation([0, 2, 4, 4, 6], size=64)
    result, arrays = measure_arrays([frames[index] for index in (0, 1, 1, 2, 3, 4)], estimator, pair=1)
    assert result.duplicate_frames == [2] and (arrays["flag"] & Flag.DUPLICATE_FRAME).all()
    np.testing.assert_allclose(result.regions["whole frame"]["u"], [2, np.nan, 2, 0, 2], atol=0.03)
    assert np.nanmean(result.statistics["u_mean"]) == pytest.approx(1.5, abs=0.1)


def test_identical_frames_alone_are_at_rest(estimator):
    result, arrays = measure_arrays([render_speckle(size=48)] * 3, estimator)
    assert not result.duplicate_frames and not arrays["flag"].any() and not arrays["u"].any()


@pytest.mark.parametrize(("run_length", "expected"), [(1, True), (4, True), (5, False)])
def test_long_run_of_equal_frames_is_a_pause(run_length, expected):
    differences = np.array([9.0, *[0] * run_length, 9])
    assert find_duplicates(differences, differences / 9, differences > 0)[1:-1].tolist() == [expected] * run_length


@pytest.mark.parametrize(("error", "model_uncertainty", "is_limited"), [(0, 1, True), (0, 5, False), (3, 1, False)])
def test_close_match_limits_a_moderate_uncertainty(error, model_uncertainty, is_limited):
    flow = np.full((96, 96, 2), (2 + error, 0), np.float32)
    comparison = compare_frames(*render_translation([0, 2]), flow)
    field = flag_vectors(flow, np.full((96, 96), model_uncertainty, np.float32), comparison)
    assert (np.median(field.scalars["uncertainty"]) < 0.1) == is_limited == (np.median(field.flags) == 0)
