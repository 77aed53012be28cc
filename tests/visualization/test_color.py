import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune import SoluneError, colorize
from solune.visualization.color import compute_color_radius


@pytest.mark.parametrize(
    ("vector", "color"),
    [
        ((4, 0), (255, 0, 0)),
        ((4, -0.0), (255, 0, 0)),
        ((0, 4), (255, 229, 0)),
        ((-4, 0), (0, 209, 255)),
        ((0, -4), (88, 0, 255)),
        ((0, 0), (255, 255, 255)),
        ((2, 0), (255, 127, 127)),
        ((8, 0), (191, 0, 0)),
        ((np.nan, 1), (0, 0, 0)),
    ],
)
def test_middlebury_colors(vector, color):
    assert tuple(colorize([[vector]], 4)[0, 0]) == color


def test_the_longest_vector_is_never_darkened():
    for flow in np.random.default_rng(0).normal(0, 9, (200, 6, 7, 2)):
        assert colorize(flow).max(axis=-1).min() == 255


def test_hue_is_linear_between_wheel_corners():
    steps = np.linspace(0, 15, 1000)  # from red to yellow, of the 54 steps in a turn
    angles = 2 * np.pi * steps / 54
    image = colorize(np.stack([np.cos(angles), np.sin(angles)], axis=-1)[None], radius=1.000001)
    np.testing.assert_allclose(image[0, :, 1], 255 * steps / 15 - 0.5, atol=0.6)  # levels are rounded down


@given(seed=st.integers(0, 1000), height=st.integers(1, 200), width=st.integers(1, 300))
def test_color_is_independent_of_position(seed, height, width):
    flow = np.random.default_rng(seed).normal(0, 4, (height, width, 2))
    flipped = colorize(flow[::-1], 8)[::-1]
    np.testing.assert_allclose(flipped.astype(int), colorize(flow, 8), atol=1)


def test_noise_of_static_scene_has_low_saturation():
    assert colorize(np.random.default_rng(0).normal(0, 0.05, (40, 40, 2))).min() > 220


def test_outliers_do_not_set_the_radius():
    flow = np.zeros((100, 100, 2))
    flow[..., 0] = 5
    assert compute_color_radius(flow) == 5
    flow[0, :3] = 1000
    assert compute_color_radius(flow) == 10


def test_all_nan_flow_is_black():
    assert not colorize(np.full((2, 2, 2), np.nan)).any()


@pytest.mark.parametrize("radius", [0, -1, np.nan, np.inf])
def test_invalid_radius_is_rejected(radius):
    with pytest.raises(SoluneError, match="radius"):
        colorize(np.zeros((1, 1, 2)), radius)
