import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from solune.data.scenes import SceneSettings, generate_frames, generate_labeled_scene
from solune.data.sensor import degrade_signal
from solune.data.specimens import get_specimen_textures
from solune.ops.sampling import warp


def test_no_specimen_texture_is_empty():
    assert all(np.isfinite(texture).all() and np.ptp(texture) > 0.2 for texture in get_specimen_textures())


@pytest.mark.parametrize("kind", [{"specimens": 1}, {"varied": True}])
def test_the_true_flow_aligns_the_frames(kind):
    settings, aligned, unaligned = SceneSettings(size=(48, 64), photographs=False, **kind), 0, 0
    for seed in range(12):
        scene = generate_labeled_scene(settings, np.random.default_rng(seed))
        first, second, flow = (torch.from_numpy(array).permute(2, 0, 1)[None] for array in scene[:3])
        aligned += (first - warp(second, flow)).abs().numpy()[..., ~scene.occluded].sum()
        unaligned += (first - second).abs().numpy()[..., ~scene.occluded].sum()
    assert aligned < 0.4 * unaligned


@given(st.integers(0, 2**32))
def test_specimens_are_gray(seed):
    frames = generate_frames(
        SceneSettings(size=(32, 48), specimens=1, photographs=False), np.random.default_rng(seed)
    ).frames
    assert np.ptp(frames, axis=-1).max() < 1e-6


@given(st.integers(0, 2**32), st.sampled_from([0, 1]))
def test_sensor_effects_keep_frames_finite_and_leave_the_input_unchanged(seed, contrast):
    rng = np.random.default_rng(seed)
    frames = contrast * rng.random((2, 16, 24, 3), np.float32)
    original = frames.copy()
    degraded = degrade_signal(frames, 1, rng)
    assert degraded.dtype == np.float32 and degraded.shape == frames.shape and np.isfinite(degraded).all()
    assert np.array_equal(frames, original) and (not contrast or not np.allclose(degraded, frames))
