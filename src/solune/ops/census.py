"""The soft census distance, which compares local structure and ignores brightness."""

import itertools

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from solune.ops.dispatch import select_backend

RADIUS = 3
SOFTNESS = 0.81  # in squared gray levels; smaller differences get a soft sign near 0
SATURATION = 0.1  # squared error at which a neighbor contributes 0.5


def compute_census_distance(first: Tensor, second: Tensor) -> Tensor:
    """Compute Σ e² / (0.1 + e²) over the 7×7 neighborhood of each pixel.

    With d = neighbor − center, e is the difference of d / √(0.81 + d²) between the two images.

    Args:
        first: Grayscale images in [0, 255], B×1×H×W. They get no gradient.
        second: The images to compare with, of the same shape.

    Returns:
        B×1×(H − 6)×(W − 6), which excludes the border with incomplete windows.

    >>> image = 200 * torch.rand(1, 1, 8, 9)
    >>> compute_census_distance(image, image + 50).round()
    tensor([[[[0., 0., 0.],
              [0., 0., 0.]]]])
    """
    first = first.detach()
    match select_backend(second):
        case "numba":
            from solune.ops.cpu.census import CensusDistance

            return CensusDistance.apply(first, second)
        case "triton":
            from solune.ops.cuda.census import CensusDistance as TritonCensusDistance

            return TritonCensusDistance.apply(first, second)
    if torch.is_grad_enabled():  # Recomputation is cheaper than storing several 49-channel images.
        return checkpoint(_compute_distance, first, second, use_reentrant=False, preserve_rng_state=False)
    return _compute_distance(first, second)


def _compute_distance(first: Tensor, second: Tensor) -> Tensor:
    error = (_compute_census_transform(first) - _compute_census_transform(second)).square()
    return (error / (SATURATION + error)).sum(dim=1, keepdim=True)


def _compute_census_transform(image: Tensor) -> Tensor:
    """Return the soft sign of neighbor − center in `image`, with one channel per neighbor."""
    height, width = (side - 2 * RADIUS for side in image.shape[-2:])
    offsets = itertools.product(range(2 * RADIUS + 1), repeat=2)
    neighbors = torch.cat([image[..., top : top + height, left : left + width] for top, left in offsets], dim=1)
    difference = neighbors - image[..., RADIUS:-RADIUS, RADIUS:-RADIUS]
    return difference * (SOFTNESS + difference.square()).rsqrt()
