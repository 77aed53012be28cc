"""Convex upsampling: each fine vector is a learned convex combination of the nine nearest coarse ones."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.activations import softmax_channels
from solune.ops.dispatch import select_backend

NEIGHBOR_COUNT = 3 * 3


def count_mask_channels(factor: int) -> int:
    """Return the channels of a mask that upsamples by `factor`."""
    return NEIGHBOR_COUNT * factor**2


def convex_upsample(flow: Tensor, mask: Tensor, padding_mode: str = "constant") -> Tensor:
    """Upsample flow by a factor k, and scale its vectors by k.

    Args:
        flow: B×2×H×W.
        mask: Logits, B×(9·k²)×H×W. The channel index is k²·neighbor + k·row + column.
        padding_mode: The flow outside the map: "constant" for zero, or "replicate".

    >>> flow, mask = torch.ones(1, 2, 1, 1), torch.zeros(1, count_mask_channels(2), 1, 1)
    >>> convex_upsample(flow, mask, "replicate")[0, 0].round()
    tensor([[2., 2.],
            [2., 2.]])
    """
    batch, _, height, width = flow.shape
    factor = math.isqrt(mask.shape[1] // NEIGHBOR_COUNT)
    padded = F.pad(factor * flow, (1, 1, 1, 1), mode=padding_mode)
    mask = mask.to(flow.dtype)
    if select_backend(flow) == "numba" and factor == 2:
        from solune.ops.cpu.upsampling import ConvexUpsample2x

        return ConvexUpsample2x.apply(padded, mask)
    weights = softmax_channels(mask.reshape(batch, NEIGHBOR_COUNT, factor**2, height, width))
    fine = flow.new_zeros(())
    for index, weight in enumerate(weights.split(1, dim=1)):
        top, left = divmod(index, 3)
        fine = torch.addcmul(fine, weight, padded[:, :, None, top : top + height, left : left + width])
    return F.pixel_shuffle(fine.flatten(1, 2), factor)


def make_bilinear_mask() -> Tensor:
    """Return the 36 logits with which `convex_upsample` approximates bilinear upsampling by 2."""
    # Along one axis, neighbor × fine position. A weight of 0 would have no logit, and could never be learned.
    axis_weights = torch.tensor([[0.25, 0.01], [0.75, 0.75], [0.01, 0.25]])
    weights = axis_weights[:, None, :, None] * axis_weights[None, :, None, :]
    return weights.log().flatten()
