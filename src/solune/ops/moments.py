"""Second-order moments of the difference between frames, and the uncertainty model's features of them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.dispatch import uses_forward_only_kernels
from solune.ops.pooling import box_blur, compute_block_means

MOMENT_COUNT = 8
COMPARISON_COUNT = 3 * 2  # in each of three bands, with frame 2 warped by the flow and with frame 2 as it is
MOMENT_CHANNELS = MOMENT_COUNT * COMPARISON_COUNT
FEATURE_CHANNELS = 48

ENERGY_FLOOR = 1e-10  # about the square of one level of a 16-bit frame
RATIO_FLOOR = 1e-4
RELATIVE_DAMPING = 1e-3  # of the Lucas-Kanade step
LENGTH_FLOOR = 0.01  # px
DIVERGENCE_SCALE = 4  # px over two cells, at which the divergence's feature reaches half its limit
LOG_GAIN = 0.3  # which brings the logarithms to about unit size


def compute_match_moments(first: Tensor, candidates: Tensor, cell_size: int) -> Tensor:
    """Compare an image with each of K others, cell by cell.

    With s the sum of the two images, d their difference, and (x, y) the central differences of s (not halved, with a
    repeated border), the moments are the cell means of ss, dd, sd, xx, xy, yy, xd and yd.

    Args:
        first: B×1×H×W.
        candidates: B×K×H×W.
        cell_size: A power of two that divides H and W.

    Returns:
        B×(8·K)×(H / cell_size)×(W / cell_size), ordered by moment and then by candidate.

    >>> compute_match_moments(torch.full((1, 1, 2, 2), 3.0), torch.ones(1, 1, 2, 2), 2).flatten()[:3]
    tensor([16.,  4.,  8.])
    """
    if uses_forward_only_kernels(first, candidates) and first.dtype == candidates.dtype:
        from solune.ops.cpu import moments as kernels

        return kernels.compute_match_moments(first, candidates, cell_size)
    total, difference = first + candidates, first - candidates
    padded = F.pad(total, (1, 1, 1, 1), mode="replicate")
    x = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    y = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    factor_pairs = [
        *((total, total), (difference, difference), (total, difference)),
        *((x, x), (x, y), (y, y), (x, difference), (y, difference)),
    ]
    moments = []
    for left, right in factor_pairs:
        moment = left * right
        for _ in range(cell_size.bit_length() - 1):
            moment = compute_block_means(moment)
        moments.append(moment)
    return torch.cat(moments, dim=1)


def compute_window_features(statistics: Tensor, frame_residual: Tensor) -> Tensor:
    """Return the features of each window of 3×3 cells, B×FEATURE_CHANNELS×H×W.

    Args:
        statistics: B×(MOMENT_CHANNELS + 3)×H×W: each cell's moments, its flow, and 1 where that leaves the frame.
        frame_residual: The whole frame's mean squared difference in each comparison, B×COMPARISON_COUNT×1×1.
    """
    if uses_forward_only_kernels(statistics, frame_residual):
        from solune.ops.cpu import moments as kernels

        return kernels.compute_window_features(statistics, frame_residual)
    moments, flow, out_of_frame = statistics.split([MOMENT_CHANNELS, 2, 1], dim=1)
    return torch.cat([*_describe_match(box_blur(moments), frame_residual), *_describe_flow(flow), out_of_frame], dim=1)


def _describe_match(moments: Tensor, frame_residual: Tensor) -> list[Tensor]:
    """Return the features of a window's `moments`. `frame_residual` is the whole frame's mean squared difference."""
    ss, dd, sd, xx, xy, yy, xd, yd = moments.split(COMPARISON_COUNT, dim=1)
    energy, residual = ss + dd + ENERGY_FLOOR, dd + ENERGY_FLOOR
    imbalance = (2 * sd / energy).clamp(-1, 1)  # of the two frames' energies, as under defocus or with a blank frame
    correlation = (ss - dd) / energy * (1 + RATIO_FLOOR - imbalance * imbalance).rsqrt()

    # The structure tensor's eigenvalues, and the Lucas-Kanade step, in units of the residual.
    xx, xy, yy, xd, yd = (moment / residual for moment in (xx, xy, yy, xd, yd))
    half_trace, half_gap = (xx + yy) / 2, (((xx - yy) / 2).square() + xy * xy).sqrt()
    damping = RELATIVE_DAMPING * half_trace + RATIO_FLOOR
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    step_x, step_y = (yy * xd - xy * yd) / determinant, (xx * yd - xy * xd) / determinant

    ratios = [
        (1 - correlation).abs(),
        half_trace + half_gap,
        (half_trace - half_gap).abs(),
        (step_x * xd + step_y * yd).abs(),  # the fraction of the residual that the step explains
        step_x * step_x + step_y * step_y,
        residual / (frame_residual + ENERGY_FLOOR),
        energy[:, 3::2] / energy[:, 1:-2:2],  # the slope of the spectrum, which tells noise from texture
    ]
    return [LOG_GAIN * (torch.cat(ratios, dim=1) + RATIO_FLOOR).log(), imbalance.abs()]


def _describe_flow(flow: Tensor) -> list[Tensor]:
    """Return the length and the roughness of `flow`, and its divergence, which is negative at an occlusion."""
    lengths = [(part * part).sum(dim=1, keepdim=True) for part in (flow, flow - box_blur(flow))]
    padded = F.pad(flow, (1, 1, 1, 1), mode="replicate")
    divergence = padded[:, :1, 1:-1, 2:] - padded[:, :1, 1:-1, :-2] + padded[:, 1:, 2:, 1:-1] - padded[:, 1:, :-2, 1:-1]
    return [
        LOG_GAIN * (torch.cat(lengths, dim=1) + LENGTH_FLOOR**2).log(),
        2 * F.softsign(divergence / DIVERGENCE_SCALE),
    ]
