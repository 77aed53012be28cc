import numpy as np
import pytest

from solune.errors import SoluneError
from tests.analysis.fields.scenes import measure_arrays, render_speckle, render_translation

PATTERN = 3 * render_speckle(pattern_seed=5, sigma=1.6)


def render_tracers(count):
    return render_translation(range(0, 6 * count, 6), sigma=0.9, density=0.04)


@pytest.mark.parametrize("background", ["mean", "min"])
def test_subtraction_reveals_tracers_over_a_static_pattern(estimator, background):
    result, arrays = measure_arrays([frame + PATTERN for frame in render_tracers(5)], estimator, background=background)
    assert np.nanmedian(arrays["u"]) == pytest.approx(6, abs=0.05) and result.flagged_fraction < 0.15
    assert result.description.background == background


@pytest.mark.parametrize("pattern_height", [96, 44])
def test_hidden_motion_requires_an_explicit_choice(estimator, pattern_height):
    frames = [
        frame + (PATTERN - PATTERN.mean()) * (np.arange(96)[:, None] < pattern_height) for frame in render_tracers(4)
    ]
    with pytest.raises(SoluneError, match="--background mean"):
        measure_arrays(frames, estimator)
    assert abs(np.nanmedian(measure_arrays(frames, estimator, background="none")[1]["u"][:4])) < 0.5


def test_opaque_object_over_a_static_scene_is_not_ambiguous(estimator):
    frames = [PATTERN / 3 for _ in range(4)]
    for index, (frame, surface) in enumerate(zip(frames, render_translation(range(0, 16, 4)), strict=True)):
        covered = np.s_[24:72, 16 + 4 * index : 64 + 4 * index]
        frame[covered] = surface[covered]
    _, arrays = measure_arrays(frames, estimator)
    assert arrays["u"][6, 6] == pytest.approx(4, abs=0.2) and abs(arrays["u"][0, 6]) < 0.2


def test_each_pulse_of_double_exposures_has_its_own_background(estimator):
    pairs = [render_translation([0, 4], pattern_seed=seed, sigma=0.9, density=0.04) for seed in range(4)]
    frames = [frame + gain * PATTERN for pair in pairs for frame, gain in zip(pair, (1, 3), strict=True)]
    _, arrays = measure_arrays(frames, estimator, pairing="pairs", background="mean")
    assert np.nanmedian(arrays["u"]) == pytest.approx(4, abs=0.05)
