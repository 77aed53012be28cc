"""Warping of whole frames without gradient."""

from torch import Tensor

from solune.ops.dispatch import select_backend
from solune.ops.sampling import compute_target_points, sample


def resample(image: Tensor, flow: Tensor, scale_factor: int = 1) -> Tensor:
    """Warp like `solune.ops.sampling.warp`, without gradient.

    Args:
        image: The images to sample, B×C×(k·H)×(k·W), where k is `scale_factor`.
        flow: B×2×H×W, in its own pixels.
        scale_factor: The size of `image` relative to that of `flow`.

    Returns:
        B×C×H×W.

    >>> import torch
    >>> enlarged = torch.arange(6.0).expand(1, 1, 2, 6)
    >>> resample(enlarged, torch.ones(1, 2, 1, 3), scale_factor=2)
    tensor([[[[2.5000, 4.5000, 5.0000]]]])
    """
    image, flow = image.detach(), flow.detach()
    if select_backend(image) == select_backend(flow) == "numba":
        from solune.ops.cpu import resampling as kernels

        return kernels.resample(image, flow, scale_factor)
    points = compute_target_points(flow)
    if scale_factor > 1:
        points = points * scale_factor + (scale_factor - 1) / 2
    return sample(image, points)
