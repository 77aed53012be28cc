import io

import numpy as np
from PIL import Image

from solune import Estimate, colorize


def render_in_notebook(flow):
    return np.asarray(Image.open(io.BytesIO(Estimate(flow)._repr_png_())))


def test_image_has_colors_and_legend():
    flow = np.random.default_rng(0).normal(0, 4, (20, 30, 2)).astype(np.float32)
    flow[3, 4] = np.nan
    image = render_in_notebook(flow)
    assert np.array_equal(image[:20, :30], colorize(flow))
    assert image.shape[1] > 30


def test_large_flow_is_subsampled():
    assert render_in_notebook(np.ones((3000, 30, 2), np.float32)).shape[0] == 1000
