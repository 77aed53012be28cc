import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from solune.inference.warm_start import forward_interpolate


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.3, 2, 10]), st.integers(0, 1000))
def test_each_pixel_takes_nearest_in_bounds_endpoint(height, width, spread, seed):
    flow = np.random.default_rng(seed).normal(0, spread, (2, height, width))
    endpoints = [(x + flow[0, y, x], y + flow[1, y, x], flow[:, y, x]) for y, x in np.ndindex(height, width)]
    endpoints = [point for point in endpoints if 0 < point[0] < width and 0 < point[1] < height]
    interpolated = forward_interpolate(torch.from_numpy(flow)).numpy()
    for y, x in np.ndindex(height, width):
        nearest = min(endpoints, key=lambda point: np.hypot(point[0] - x, point[1] - y), default=(0, 0, [0, 0]))
        assert list(interpolated[:, y, x]) == list(nearest[2])


def test_endpoints_on_border_are_excluded():
    flow = torch.tensor([[[0.0, 0.5, 1.0]], [[0.5, 0.5, 0.5]]])  # endpoints: x = 0, 1.5 and 3
    assert torch.equal(forward_interpolate(flow), torch.full((2, 1, 3), 0.5))
