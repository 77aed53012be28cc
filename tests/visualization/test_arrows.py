import numpy as np
import pytest

from solune.visualization.arrows import draw_arrows


@pytest.mark.parametrize("vector", [(4, 0), (0, -4), (-3, 3)])
def test_an_arrow_runs_from_its_pixel_along_the_magnified_vector(vector):
    flow = np.full((97, 97, 2), np.nan)
    flow[48, 48] = vector
    image, gain = draw_arrows(flow, np.zeros((97, 97, 3), np.uint8))
    points = np.argwhere(image.any(-1))[:, ::-1] - 48
    projections = points @ vector / np.hypot(*vector)
    assert projections.min() == pytest.approx(0, abs=2)
    assert projections.max() == pytest.approx(gain * np.hypot(*vector), abs=2)


def test_huge_vector_in_a_single_pixel_image_is_drawn():
    image, _ = draw_arrows(np.full((1, 1, 2), 1e9), np.zeros((1, 1, 3), np.uint8), radius=1)
    assert image.any()
