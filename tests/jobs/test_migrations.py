"""The results that release 0.2.0 stored. Those of 0.1.0 are tested with real weights in tests/cli/test_flow.py."""

from pathlib import Path

import numpy as np
import pytest

from solune import SoluneError, open_results

RELEASED = Path(__file__).parents[1] / "released/solune-0.2.0"


@pytest.mark.parametrize(("name", "extra_field"), [("flows", "confidence"), ("compact.h5", "occlusion")])
def test_released_results_open(name, extra_field):
    (sequence,) = open_results(RELEASED / name).values()
    assert sequence.names == ["f0", "f1", "f2"]
    assert sequence.files[0] == Path("/data/sample/clip/f0.png")
    for estimate in sequence:
        assert np.median(estimate.flow[..., 0]) == pytest.approx(2, abs=0.3)
        assert getattr(estimate, extra_field).shape == estimate.flow.shape[:2]
    with pytest.raises(SoluneError, match="is missing"):
        sequence.footage()
