"""Separable filters on B×C×H×W maps. As sums of shifted copies, they do not depend on the device or batch size."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.dispatch import uses_inference_kernels

Y_DIM, X_DIM = 2, 3  # the dimensions of y and x
DERIVATIVE = (1 / 12, -8 / 12, 0, 8 / 12, -1 / 12)  # the central difference of fourth order
LANCZOS_LOBES = 5


def correlate(image: Tensor, taps: Sequence[float], dim: int) -> Tensor:
    """Filter along one axis, with replicate padding.

    Args:
        image: The input, B×C×H×W.
        taps: An odd number of coefficients.
        dim: `Y_DIM` or `X_DIM`.

    >>> correlate(torch.tensor([0.0, 4.0, 0.0]).view(1, 1, 1, 3), (0.25, 0.5, 0.25), X_DIM)
    tensor([[[[1., 2., 1.]]]])
    """
    if uses_inference_kernels(image):
        from solune.ops.cpu import filters as kernels

        return kernels.correlate(image, torch.tensor(taps, dtype=torch.float32), vertical=dim == Y_DIM)
    radius, length = len(taps) // 2, image.shape[dim]
    padded = F.pad(image, _get_symmetric_padding(radius, dim), mode="replicate")
    total = taps[0] * padded.narrow(dim, 0, length)
    for offset, tap in enumerate(taps[1:], start=1):
        total.add_(padded.narrow(dim, offset, length), alpha=tap)
    return total


def compute_image_gradient(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the derivatives of `image` along x and y, per pixel."""
    return correlate(image, DERIVATIVE, X_DIM), correlate(image, DERIVATIVE, Y_DIM)


def compute_window_mean(image: Tensor, level: int) -> Tensor:
    """Average over a triangular window, with zero padding.

    The filter (1, 2, 1) / 4 is applied with dilations 1, 2, 4, ..., so doubling the width costs one more pass.

    Args:
        image: The input, B×C×H×W.
        level: The number of passes. The window is 2^(level + 1) − 1 pixels wide.

    >>> impulse = torch.zeros(1, 1, 7, 7)
    >>> impulse[..., 3, 3] = 64
    >>> compute_window_mean(impulse, 2)[0, 0, 3]
    tensor([1., 2., 3., 4., 3., 2., 1.])
    """
    for dilation in list_dilations(level):
        image = _apply_tent_filter(image, dilation)
    return image


def _apply_tent_filter(image: Tensor, dilation: int) -> Tensor:
    if uses_inference_kernels(image):
        from solune.ops.cpu import filters as kernels

        return kernels.apply_tent_filter(image, dilation)
    image = F.pad(image, [dilation] * 4)
    for dim in (Y_DIM, X_DIM):
        before, center, after = get_shifted_views(image, dilation, dim)
        image = (before + after).add_(center, alpha=2)
    return image.div_(16)


@torch.no_grad()
def smooth_within_edges(flow: Tensor, level: int, edge_threshold: float) -> Tensor:
    """Filter flow like `compute_window_mean`, but not across motion edges or the border. There is no gradient.

    Args:
        flow: B×2×H×W.
        level: The number of passes.
        edge_threshold: The second difference, in pixels, above which a pass is suppressed.

    >>> step = torch.tensor([0.0, 0.0, 9.0, 9.0]).expand(1, 2, 1, 4)
    >>> smooth_within_edges(step, 1, edge_threshold=0.5)[0, 0].round(decimals=2)
    tensor([[0., 0., 9., 9.]])
    """
    for dilation in list_dilations(level):
        flow = _apply_edge_preserving_filter(flow, dilation, edge_threshold)
    return flow


def _apply_edge_preserving_filter(flow: Tensor, dilation: int, edge_threshold: float) -> Tensor:
    if uses_inference_kernels(flow):
        from solune.ops.cpu import filters as kernels

        return kernels.apply_edge_preserving_filter(flow, dilation, edge_threshold)
    flow = flow.clone()
    for dim in (Y_DIM, X_DIM):
        if flow.shape[dim] > 2 * dilation:
            before, center, after = get_shifted_views(flow, dilation, dim)
            curvature = (before + after).sub_(center, alpha=2)
            center.addcdiv_(curvature, 1 + compute_edge_odds(curvature, edge_threshold), value=1 / 4)
    return flow


def compute_edge_odds(variation: Tensor, edge_threshold: float) -> Tensor:
    """Return the odds of a motion edge, (|variation| / edge_threshold)⁴, as B×1×H×W.

    Args:
        variation: Differences of flow, B×2×H×W.
        edge_threshold: The magnitude in pixels at which the odds are 1.
    """
    u, v = variation.split(1, dim=1)
    return (u * u).addcmul_(v, v).div_(edge_threshold**2).square_()


def list_dilations(level: int) -> list[int]:
    """Return the dilation of each of the `level` passes of a window."""
    return [2**power for power in range(level)]


def get_shifted_views(image: Tensor, dilation: int, dim: int) -> list[Tensor]:
    """Return three views of equal size: the preceding neighbors, the centers and the following neighbors.

    Args:
        image: B×C×H×W.
        dilation: The distance from a center to its neighbors.
        dim: `Y_DIM` or `X_DIM`.
    """
    length = image.shape[dim] - 2 * dilation
    return [image.narrow(dim, start, length) for start in (0, dilation, 2 * dilation)]


def upsample_lanczos(image: Tensor, factor: int) -> Tensor:
    """Upsample with a Lanczos filter, with the geometry of `align_corners=False`.

    Args:
        image: B×C×H×W.
        factor: The integer scale factor.

    >>> upsample_lanczos(torch.zeros(1, 1, 4, 5), 3).shape
    torch.Size([1, 1, 12, 15])
    """
    offsets = [(phase + 0.5) / factor - 0.5 for phase in range(factor)]
    for dim in (X_DIM, Y_DIM):
        phases = [correlate(image, _compute_lanczos_taps(offset), dim) for offset in offsets]
        image = torch.stack(phases, dim + 1).flatten(dim, dim + 1)
    return image


@cache
def _compute_lanczos_taps(offset: float) -> list[float]:
    """Return the taps that interpolate `offset` pixels from the center tap."""
    distance = np.arange(-LANCZOS_LOBES, LANCZOS_LOBES + 1) - offset
    taps = np.sinc(distance) * np.sinc(distance / LANCZOS_LOBES) * (abs(distance) < LANCZOS_LOBES)
    return list(taps / taps.sum())


def _get_symmetric_padding(size: int, dim: int) -> tuple[int, int, int, int]:
    return (size, size, 0, 0) if dim == X_DIM else (0, 0, size, size)
