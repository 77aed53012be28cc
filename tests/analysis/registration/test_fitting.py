import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune.analysis.registration.fitting import fit_flow_robustly, fit_motion
from solune.analysis.registration.motion import Constraints, Motion

sizes = st.tuples(st.integers(40, 90), st.integers(40, 90))
seeds = st.integers(0, 2**16)


def draw_motion(model, size, rng):
    angle = 0 if model == "translation" else rng.uniform(-0.5, 0.5)
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    if model == "affine":
        matrix += rng.uniform(-0.1, 0.1, (2, 2))
    return Motion(size, np.column_stack([matrix, rng.uniform(-20, 20, 2)]))


@given(st.sampled_from(["translation", "rigid", "affine"]), sizes, seeds)
def test_a_global_model_is_recovered_despite_outliers(model, size, seed):
    rng = np.random.default_rng(seed)
    expected = draw_motion(model, size, rng)
    flow = expected.compute_cell_flow()
    flow[rng.random(flow.shape[:2]) < 0.25] += (9, -6)
    fitted = fit_flow_robustly(flow, rng.uniform(1, 10, flow.shape[:2]).astype(np.float32), model, Motion(size))
    assert np.abs(fitted.compute_flow() - expected.compute_flow()).max() < 0.05


@given(sizes, seeds)
def test_dense_does_not_fit_noise_and_extrapolates_the_global_motion(size, seed):
    rng = np.random.default_rng(seed)
    expected = draw_motion("translation", size, rng).compute_cell_flow()
    precision = np.ones(expected.shape[:2], np.float32)
    precision[:, : precision.shape[1] // 3] = 0
    noisy = expected + rng.normal(0, 0.8, expected.shape).astype(np.float32)
    fitted = fit_motion(Constraints.from_flow(noisy, precision), "dense", Motion(size))
    assert np.linalg.norm(fitted.compute_cell_flow() - expected, axis=2).mean() < 0.5  # the noise's is 1


@pytest.mark.parametrize("model", ["dense", "translation", "rigid", "affine"])
def test_without_constraints_the_initial_motion_stays(model):
    initial = Motion((40, 60)).translate(np.array([3.0, -2.0]))
    constraints = Constraints.from_flow(np.zeros((10, 15, 2), np.float32), np.zeros((10, 15), np.float32))
    assert fit_motion(constraints, model, initial).compute_flow() == pytest.approx(initial.compute_flow(), abs=1e-5)
