import numpy as np
import pytest

from solune.tracking.template_search import search_templates

WEIGHTS = np.full((1, 8, 8), 1 / 64, np.float32)
PRIOR_VARIANCES = np.array([100], np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_template_is_found_despite_brightness_change(seed):
    rng = np.random.default_rng(seed)
    region, (x, y) = rng.random((1, 3, 32, 32), np.float32), rng.integers(0, 25, 2)
    found = search_templates(region[..., y : y + 8, x : x + 8] + 0.2, WEIGHTS, region, PRIOR_VARIANCES)
    assert found.positions.tolist() == [[x - 12, y - 12]]
    assert found.variances[0] < 1


def test_nearest_repetition_is_selected_with_large_variance():
    tile = np.random.default_rng(0).random((8, 8), np.float32)
    region = np.roll(np.tile(tile, (4, 4)), (12 + 1, 12 - 2), axis=(0, 1))
    found = search_templates(tile[None, None], WEIGHTS, region[None, None], PRIOR_VARIANCES)
    assert found.positions.tolist() == [[-2, 1]]
    assert found.variances[0] > 16
