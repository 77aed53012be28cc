"""Initializing a pair's flow from the previous pair's."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor


def forward_interpolate(flow: Tensor) -> Tensor:
    """Propagate flow along itself: each pixel takes the vector whose endpoint is nearest.

    Only endpoints strictly inside (0, W) × (0, H) are used. If there is none, the result is zero.

    Args:
        flow: 2×H×W flow in pixels.

    >>> flow = torch.tensor([[[2.0, 9.0, -1.5]], [[0.5, 0.5, 0.5]]])  # endpoints: x = 2, outside, x = 0.5
    >>> forward_interpolate(flow)[0]
    tensor([[-1.5000, -1.5000,  2.0000]])
    """
    _, height, width = flow.shape
    vectors = flow.flatten(1).T.cpu().double().numpy()  # N×2
    rows, columns = np.indices((height, width))
    pixels = np.column_stack([columns.ravel(), rows.ravel()])
    endpoints = pixels + vectors
    in_bounds = ((endpoints > 0) & (endpoints < (width, height))).all(axis=1)
    if not in_bounds.any():
        return torch.zeros_like(flow)
    _, nearest = KDTree(endpoints[in_bounds]).query(pixels)
    return torch.from_numpy(vectors[in_bounds][nearest]).T.reshape(flow.shape).to(flow)
