"""A wide search around each vector, which recovers small, fast objects that coarser pyramid levels lost."""

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.correlation import correlate
from solune.ops.dispatch import uses_inference_kernels
from solune.ops.sampling import compute_target_points

RADIUS = 8
WINDOW_SIZE = 2 * RADIUS + 1
CENTER_INDEX = WINDOW_SIZE * WINDOW_SIZE // 2
MARGIN = 1e-3  # by which a position's score must exceed that of the current vector


@torch.no_grad()
def search_best_match(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """Move each vector by the integer offset whose correlation, averaged over 3×3 pixels, is highest.

    Args:
        first: Features of the first frames, B×C×H×W, of about unit norm.
        second: Features of the second frames.
        flow: B×2×H×W, in pixels of the features. A vector stays if no offset is better by `MARGIN`.

    >>> first = F.normalize(torch.randn(1, 32, 20, 20))
    >>> search_best_match(first, first.roll(6, dims=3), torch.zeros(1, 2, 20, 20))[0, :, 10, 10]
    tensor([6., 0.])
    """
    scores = correlate(first, second, compute_target_points(flow)[:, None], RADIUS)
    index = _find_best_index(scores).float()
    # Integer division would be exported with a comparison of booleans, which OpenCV's DNN module rejects.
    column = ((index + 0.5) / WINDOW_SIZE).floor()
    return flow + (torch.stack([column, index - WINDOW_SIZE * column], dim=1) - RADIUS)


def _find_best_index(scores: Tensor) -> Tensor:
    """Return the channel of `scores` with the highest 3×3 mean, B×H×W, or the center's within `MARGIN`."""
    if uses_inference_kernels(scores):
        from solune.ops.cpu.search import find_best_index

        return find_best_index(scores)
    means = F.avg_pool2d(scores, 3, stride=1, padding=1)
    best, index = means.permute(0, 2, 3, 1).max(dim=3)
    return torch.where(best > means[:, CENTER_INDEX] + MARGIN, index, CENTER_INDEX)
