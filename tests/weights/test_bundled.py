import numpy as np
import pytest

import solune
from tests.inference.synthetic import make_texture, quantize_to_uint8

NAMES = ("fast", "lite", "pro")


def test_each_name_has_its_own_hash_and_resolution():
    estimators = [solune.load(name) for name in NAMES]
    assert [estimator.network.magnification for estimator in estimators] == [0.5, 1, 2]
    assert len({estimator.info.sha256 for estimator in estimators}) == len(NAMES)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [(96, 128), (83, 157)])
def test_each_model_recovers_a_shift(name, size):
    first = quantize_to_uint8(make_texture(size))
    estimate = solune.load(name, precision="fp32")(first, np.roll(first, (-2, 5), (0, 1)))
    assert estimate.uncertainty.shape == size
    assert np.median(np.linalg.norm(estimate.flow - (5, -2), axis=-1)) < 0.2
