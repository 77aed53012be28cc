import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune.analysis.fields.dense import DenseField, center_vectors, flag_vectors
from solune.analysis.fields.derivatives import compute_divergence, compute_vorticity
from solune.analysis.fields.grid import Grid
from solune.analysis.fields.outliers import Flag, fails_median_test, treat_outliers
from solune.analysis.fields.regions import read_regions
from solune.analysis.fields.sampling import FieldSampler
from solune.analysis.fields.statistics import RunningStatistics
from solune.analysis.fields.velocity import sample_velocity
from tests.analysis.fields.fakes import assume_perfect_match
from tests.analysis.fields.scenes import render_translation

GRADIENTS = st.tuples(*[st.floats(-3, 3)] * 4)


def make_linear_flow(gradient, x, y):
    a, b, c, d = gradient
    return np.dstack([a * x + b * y, c * x + d * y]).astype(np.float32)


def center_and_flag(flow):
    uncertainty = np.full(flow.shape[:2], 0.1, np.float32)
    return center_vectors(flag_vectors(flow, uncertainty, assume_perfect_match(None, None, flow)))


def sample_vectors(field, spacing):
    arrays = Grid(*field.flags.shape, spacing).sample_field(field)
    return np.dstack([arrays["u"], arrays["v"]]), arrays["flag"]


@given(st.integers(1, 9), st.integers(9, 30), st.integers(9, 30))
def test_cell_has_the_vector_at_its_center(spacing, height, width):
    rows, columns = np.mgrid[:height, :width] + 0.5
    flow = np.dstack([columns, rows - height]).astype(np.float32)  # from that corner, with v down
    vectors, flags = sample_vectors(DenseField(flow, np.zeros((height, width), np.int8), {}), spacing)
    y, x = (np.mgrid[: height // spacing, : width // spacing] + 0.5) * spacing
    np.testing.assert_allclose(vectors, np.dstack([x, y]), rtol=1e-5)
    assert not flags.any()


def test_cell_is_flagged_if_over_a_quarter_of_its_pixels_are():
    flow, pixel_flags = np.ones((4, 12, 2), np.float32), np.zeros((4, 12), np.int8)
    flow[:, 3:6], pixel_flags[:, 3:6] = 9, Flag.OUT_OF_FRAME
    flow[:, 10:], pixel_flags[:, 10:] = np.nan, Flag.NO_DATA
    vectors, flags = sample_vectors(DenseField(flow, pixel_flags, {}), 4)
    np.testing.assert_array_equal(vectors[0, :, 0], [1, 5, np.nan])
    assert flags.tolist() == [[0, Flag.OUT_OF_FRAME, Flag.NO_DATA]]


def test_rotation_has_no_divergence_at_the_midpoints():
    y, x = np.mgrid[-20:21, -20:21]
    cos, sin = np.cos(0.2), np.sin(0.2)
    field = center_and_flag(make_linear_flow((cos - 1, -sin, sin, cos - 1), x, y))
    flow, flags = field.flow, field.flags[4:-4, 4:-4]
    np.testing.assert_allclose(flow[5:-5, 5:-5], make_linear_flow((0, -0.2, 0.2, 0), x, y)[5:-5, 5:-5], atol=0.02)
    assert not flags.any()


def test_centering_keeps_the_mask_and_moves_flags_and_scalars():
    flow, flags = np.full((3, 12, 2), (4, 0), np.float32), np.zeros((3, 12), np.int8)
    flow[:, 2], flags[:, 2], flags[:, 7] = np.nan, Flag.NO_DATA, Flag.LOW_EVIDENCE
    centered = center_vectors(DenseField(flow, flags, {"uncertainty": flags.astype(np.float32)}))
    np.testing.assert_array_equal(centered.flow, flow)
    assert centered.flags[1].tolist() == [0, 0, 1, 0, 0, 0, 0, 0, 32, 32, 0, 0]
    assert centered.scalars["uncertainty"][1, 7:].tolist() == [0, 0, 32, 0, 0]


def test_margin_of_a_mask_is_flagged():
    flow = np.zeros((3, 12, 2), np.float32)
    flow[:, :3] = np.nan
    assert center_and_flag(flow).flags[1].tolist() == [1] * 3 + [8] * 4 + [0] * 5


@given(GRADIENTS, st.integers(0, 99))
def test_linear_flow_has_no_outliers(gradient, seed):
    y, x = np.mgrid[:6, :7]
    holes = np.random.default_rng(seed).random((6, 7)) < 0.2
    assert not fails_median_test(make_linear_flow(gradient, x, y), ~holes).any()


@pytest.mark.parametrize("spacing", [1, 4, 8])
def test_wrong_patch_fails_the_median_test_on_any_grid(spacing):
    y, x = np.mgrid[:40, :40]
    flow = make_linear_flow((0, 0.05, 0.02, 0), x, y)
    expected, _ = sample_vectors(center_and_flag(flow), spacing)
    flow[16:24, 8:16] += 2
    vectors, flags = sample_vectors(center_and_flag(flow), spacing)
    np.testing.assert_allclose(vectors[flags == 0], expected[flags == 0], atol=0.03)
    assert flags[20 // spacing, 12 // spacing] == Flag.MEDIAN_TEST and (flags != 0).mean() < 0.08


def test_small_eddies_are_no_outliers_on_a_coarse_grid():
    y, x = np.mgrid[:96, :96]
    flow = np.dstack([np.sin(x / 7) * np.cos(y / 7), -np.cos(x / 7) * np.sin(y / 7)]).astype(np.float32)
    assert not sample_vectors(center_and_flag(flow), 16)[1].any()


@pytest.mark.parametrize(("treatment", "value", "flag"), [("keep", 9, 4), ("drop", np.nan, 4), ("replace", 1, 20)])
def test_outlier_keeps_its_flag_under_every_treatment(treatment, value, flag):
    vectors, flags = np.array([[[1.0, 1], [9, 9], [np.nan, np.nan]]]), np.array([[0, 4, 1]], np.int8)
    vectors, flags = treat_outliers(vectors, flags, treatment)
    np.testing.assert_array_equal(vectors[0, :, 0], [1, value, np.nan])
    assert flags.tolist() == [[0, flag, 1]]


@given(GRADIENTS)
def test_derivatives_of_linear_flow_are_exact_beside_holes_and_with_unequal_steps(gradient):
    y, x = np.mgrid[:8, :9] * np.reshape([0.5, 2], (2, 1, 1))
    u, v = make_linear_flow(gradient, x, y).transpose(2, 0, 1)
    u[3, 3] = v[3, 3] = np.nan
    a, b, c, d = gradient
    np.testing.assert_allclose(compute_vorticity(u, v, (2, 0.5)), 0 * u + c - b, atol=1e-4)
    np.testing.assert_allclose(compute_divergence(u, v, (2, 0.5)), 0 * u + a + d, atol=1e-4)


def test_derivatives_are_exact_for_a_cubic_away_from_the_edge():
    y, x = np.mgrid[:7, :7].astype(float)
    np.testing.assert_allclose(
        compute_vorticity(y**3, x**3, (1, 1))[2:-2, 2:-2], 3 * (x**2 - y**2)[2:-2, 2:-2], atol=1e-9
    )


@given(st.integers(0, 99), st.sampled_from([0, 1e6]))
def test_running_statistics_match_those_of_all_pairs_at_once(seed, offset):
    rng = np.random.default_rng(seed)
    u, v = rng.normal(offset, 1, (2, 12, 2, 3))
    holes = rng.random(u.shape) < 0.2
    u[holes] = v[holes] = np.nan
    running = RunningStatistics((2, 3))
    for pair in zip(u, v, strict=True):
        running.add_pair(*pair, np.zeros((2, 3)))
    expected = {"u_mean": np.nanmean(u, 0), "v_std": np.nanstd(v, 0), "samples": (~holes).sum(0)}
    expected["speed_mean"] = np.nanmean(np.hypot(u, v), 0)
    expected["uv_covariance"] = np.nanmean((u - np.nanmean(u, 0)) * (v - np.nanmean(v, 0)), 0)
    for name, values in expected.items():
        np.testing.assert_allclose(running.compute_arrays((1, 1))[name], values, atol=1e-6)


@pytest.mark.parametrize("autocorrelation", [0, 0.7])
def test_mean_uncertainty_matches_the_scatter_of_means(autocorrelation):
    rng, statistics = np.random.default_rng(0), RunningStatistics((20, 20))
    vectors = rng.normal(size=(2, 20, 20))
    for _ in range(100):
        vectors = autocorrelation * vectors + (1 - autocorrelation**2) ** 0.5 * rng.normal(size=vectors.shape)
        statistics.add_pair(*vectors, np.full((20, 20), 0.01))
    arrays = statistics.compute_arrays((1, 1))
    scatter = np.sqrt(np.mean(arrays["u_mean"] ** 2 + arrays["v_mean"] ** 2))
    assert arrays["mean_uncertainty"].mean() == pytest.approx(scatter, rel=0.15)


@pytest.mark.parametrize("spacing", [1, 5, 8])
def test_sampling_in_bands_matches_the_whole_frame(spacing, monkeypatch):
    frames = [frame[:, :40] for frame in render_translation([0, 1], size=203)]
    y, x = np.mgrid[:203, :40]
    flow = np.dstack([1 + 0.3 * np.sin(y / 9), np.cos(x / 9) * (y > 120) * 5]).astype(np.float32)
    sampler = FieldSampler(Grid(203, 40, spacing), read_regions(1 + y // 90, {}, (203, 40)))
    expected = sample_velocity(frames, flow, 0 * flow[..., 0], sampler)
    monkeypatch.setattr("solune.analysis.fields.sampling.MAX_BAND_PIXELS", 40 * 40)
    arrays = sample_velocity(frames, flow, 0 * flow[..., 0], sampler)
    for name in ("u", "v", "flag", "correlation", "region_u", "region_coverage"):
        np.testing.assert_allclose(arrays[name], expected[name], atol=1e-3)
