"""Sums over windows that stop at the edges of a guide image."""

import torch
from torch import Tensor

from solune.ops.dispatch import uses_inference_kernels
from solune.ops.filters import X_DIM, Y_DIM, list_dilations


@torch.no_grad()
def compute_guided_sum(values: Tensor, guide: Tensor, level: int, edge_threshold: float) -> Tensor:
    """Sum over windows with the edge-avoiding à-trous filter of Dammertz et al. (2010).

    Each pass adds two neighbors per axis, at twice the dilation of the previous pass. Without edges, the weights sum to
    9^level.

    Args:
        values: The maps to sum, B×C×H×W.
        guide: The RGB images that define the edges, B×3×H×W.
        level: The number of passes. The window is 2^(level + 1) − 1 pixels wide.
        edge_threshold: The color distance from which a neighbor is excluded.

    >>> guide = torch.tensor([0.0, 0.0, 0.0, 1.0]).expand(1, 3, 1, 4)
    >>> compute_guided_sum(torch.ones(1, 1, 1, 4), guide, level=1, edge_threshold=0.5)
    tensor([[[[2., 3., 2., 1.]]]])
    """
    for dilation in list_dilations(level):
        for dim in (Y_DIM, X_DIM):
            if dilation < values.shape[dim]:
                values = _add_neighbors(values, guide, dilation, dim, edge_threshold)
    return values


def _add_neighbors(values: Tensor, guide: Tensor, dilation: int, dim: int, edge_threshold: float) -> Tensor:
    if uses_inference_kernels(values):
        from solune.ops.cpu import guided as kernels

        return kernels.add_neighbors(
            values, guide, dilation * (dim == Y_DIM), dilation * (dim == X_DIM), edge_threshold
        )
    length = values.shape[dim] - dilation
    difference = guide.narrow(dim, 0, length) - guide.narrow(dim, dilation, length)
    is_similar = (difference.square().sum(dim=1, keepdim=True) < edge_threshold**2).to(values.dtype)
    total = values.clone()
    total.narrow(dim, 0, length).addcmul_(values.narrow(dim, dilation, length), is_similar)
    total.narrow(dim, dilation, length).addcmul_(values.narrow(dim, 0, length), is_similar)
    return total
