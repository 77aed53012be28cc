import numpy as np

from solune import colorize
from solune.formats.images import read_image
from solune.formats.provenance import written_by_solune
from solune.visualization.comparison import write_comparison


def test_flow_in_a_blank_region_sets_no_scale_and_unknown_flow_is_black(tmp_path):
    frame = np.zeros((60, 40), np.float32)
    frame[:20] = np.random.default_rng(0).random((20, 40))
    frame[0] = np.nan
    flow = np.full((60, 40, 2), (0.0, 5.0))
    flow[40:] = (90, 0)
    flow[0] = np.nan
    write_comparison(tmp_path / "a.png", frame, {"before": flow})
    panel = read_image(tmp_path / "a.png")[22:82, 46:86]
    np.testing.assert_array_equal(panel, colorize(flow, radius=5))
    assert written_by_solune(tmp_path / "a.png")
