from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune.data.scenes import SceneSettings
from solune.evaluation.scenes import compute_scene_errors, fit_constant_flow, generate_holdout_scene

SETTINGS = SceneSettings(size=(32, 48), motion=(2, 6), layers=(2, 4))


def test_constant_fit_is_the_geometric_median():
    flow = np.full((10, 10, 2), (3.0, -1.0))
    flow[:4] = (-20, 8)
    assert fit_constant_flow(flow) == pytest.approx((3, -1), abs=1e-3)


@given(st.integers(0, 1000))
def test_constant_fit_is_a_local_minimum(scene_index):
    flow = generate_holdout_scene(SETTINGS, scene_index).flow
    best, perturbations = fit_constant_flow(flow), np.random.default_rng(scene_index).normal(0, 0.3, (20, 2))
    error = np.linalg.norm(flow - best, axis=-1).mean()
    assert all(
        error < np.linalg.norm(flow - best - perturbation, axis=-1).mean() + 1e-3 for perturbation in perturbations
    )


def test_errors_are_split_by_visibility():
    scenes = [generate_holdout_scene(SETTINGS, scene_index) for scene_index in range(3)]
    flows = (scene.flow + np.where(scene.occluded[..., None], (3, 4), (0, 1)) for scene in scenes)
    errors = compute_scene_errors(lambda *_: SimpleNamespace(flow=next(flows)), SETTINGS, range(3))
    occluded_fraction = np.mean([scene.occluded for scene in scenes])
    assert [errors[name] for name in ("visible", "occluded", "epe")] == pytest.approx([1, 5, 1 + 4 * occluded_fraction])
    assert errors["zero-flow"] == pytest.approx(np.mean([np.hypot(*scene.flow.T) for scene in scenes]))
    assert errors["constant-flow"] < errors["zero-flow"]
