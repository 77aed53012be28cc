"""Means over small blocks of B×C×H×W maps. On a CPU, adding slices is faster than PyTorch's pooling."""

import torch.nn.functional as F
from torch import Tensor

from solune.ops.dispatch import uses_forward_only_kernels


def compute_block_means(image: Tensor, gain: float = 1) -> Tensor:
    """Return the scaled means of 2×2 blocks.

    Args:
        image: B×C×H×W, with even sides.
        gain: The factor that multiplies the means.

    >>> import torch
    >>> compute_block_means(torch.arange(8.0).view(1, 1, 2, 4))
    tensor([[[[2.5000, 4.5000]]]])
    """
    if uses_forward_only_kernels(image):
        from solune.ops.cpu import pooling as kernels

        return kernels.compute_block_means(image, gain)
    rows = image[..., ::2, :] + image[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(gain / 4)


def box_blur(image: Tensor) -> Tensor:
    """Return the 3×3 mean around each pixel of `image`, with replicate padding.

    >>> import torch
    >>> box_blur(torch.tensor([0.0, 3.0, 9.0]).view(1, 1, 1, 3))
    tensor([[[[1., 4., 7.]]]])
    """
    if uses_forward_only_kernels(image):
        from solune.ops.cpu import pooling as kernels

        return kernels.box_blur(image)
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).div_(9)
