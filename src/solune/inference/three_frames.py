"""Flow for pixels that are occluded in the second frame, extrapolated from the frame before the first.

A pixel is filled where its residual to the second frame is clearly larger than its residual to the previous frame, or
where it leaves the frame. It gets its previous velocity plus an acceleration. The acceleration is interpolated from
anchors (pixels visible in all three frames), weighted by proximity in position and velocity, which favors anchors on
the same surface. Where the anchors disagree, as after a scene cut, the network's flow is kept.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.filters import compute_window_mean
from solune.ops.sampling import compute_target_points, is_in_bounds, make_pixel_grid, sample, to_grayscale

QUANTIZATION_ERROR = 0.5 / 255  # residual from 8-bit quantization
MIN_OCCLUSION_RATIO = 1.1  # of the next frame's residual to the previous frame's, where occlusion begins
SHIFT_TOLERANCE = 0.25  # px: a match is good if its residual is below that of this shift

CELL_SIZE = 8  # px; the pixels of a cell share one acceleration
ANCHORS_PER_SIDE = 24  # of a square frame
DISTANCE_SCALE = 0.1  # fraction of the frame's side
VELOCITY_SCALE = 1.0  # px: velocities closer than this belong to one surface
RELATIVE_VELOCITY_SCALE = 0.1  # fraction of the speed, added to VELOCITY_SCALE
ACCELERATION_TOLERANCE = 0.5  # px: accelerations that are closer than this count as equal
SPREAD_SCALE = 1.0  # px: at this spread among the anchors, the filled flow and the network's have equal weight
CELL_CHUNK_SIZE = 256  # bounds memory use
EPSILON = 1e-12


@torch.no_grad()
def fill_occluded_flow(
    images: tuple[Tensor, Tensor, Tensor], flow: Tensor, flow_to_previous: Tensor, missing: Tensor | None = None
) -> Tensor:
    """Return `flow` with occluded and out-of-frame vectors extrapolated from `flow_to_previous`.

    Zero vectors stay zero.

    Args:
        images: The previous, first and second frames, each B×3×H×W in [0, 1].
        flow: B×2×H×W flow from the first frame to the second.
        flow_to_previous: B×2×H×W flow from the first frame to the previous one.
        missing: bool B×1×H×W, true where the previous frame has no data, or None.

    >>> texture = torch.rand(1, 3, 32, 40, generator=torch.Generator().manual_seed(0))
    >>> images = (texture[..., 8:], texture[..., 4:-4], texture[..., :-8])  # 4 px to the right in each step
    >>> true_flow = torch.tensor([4.0, 0.0]).view(1, 2, 1, 1).repeat(1, 1, 32, 32)
    >>> flow = true_flow.clone()
    >>> flow[:, 0, :, -4:] = 9  # wrong flow for the pixels that leave the frame
    >>> fill_occluded_flow(images, flow, -true_flow)[0, :, 16, -1].round()
    tensor([4., 0.])
    """
    previous, first, second = (image.to(flow.device) for image in images)
    next_residual, in_next = _compute_residual(first, second, flow)
    previous_residual, in_previous = _compute_residual(first, previous, flow_to_previous)
    if missing is not None:
        in_previous = in_previous * (1 - sample(missing.float(), compute_target_points(flow_to_previous)))
    contrast = _compute_contrast(first)
    previous_score = in_previous * _compute_match_score(previous_residual, contrast)
    next_score = in_next * _compute_match_score(next_residual, contrast)

    occlusion = (1 - (MIN_OCCLUSION_RATIO * previous_residual / next_residual) ** 2).relu()
    is_nonzero = (flow != 0).any(dim=1, keepdim=True)
    fill_weight = is_nonzero * torch.lerp(previous_score, in_previous * occlusion, in_next)
    match_score = previous_score * next_score
    reliability = match_score * compute_window_mean(match_score, 2)  # A single pixel can match by chance.

    velocity = -flow_to_previous
    samples = zip(*(field.split(1) for field in (velocity, flow - velocity, reliability, fill_weight)), strict=True)
    acceleration, spread = torch.cat([_interpolate_acceleration(*fields) for fields in samples]).split([2, 1], dim=1)
    confidence = 1 / (1 + (spread / SPREAD_SCALE) ** 2)
    return flow.lerp(velocity + acceleration, fill_weight * confidence)


def _compute_residual(first: Tensor, other: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """Return the windowed absolute difference of `first` and `other` under `flow`, and a 0/1 in-bounds mask."""
    points = compute_target_points(flow)
    in_bounds = is_in_bounds(points.round(), flow.shape[2:]).float()
    difference = (sample(other, points) - first).abs_().mean(dim=1, keepdim=True)
    return compute_window_mean(in_bounds * difference, 1) + QUANTIZATION_ERROR, in_bounds


def _compute_contrast(image: Tensor) -> Tensor:
    """Return the approximate residual of `image` under a shift of one pixel, B×1×H×W."""
    luminance = F.pad(to_grayscale(image), (0, 1, 0, 1), mode="replicate")
    dx, dy = luminance.diff(dim=3)[..., :-1, :], luminance.diff(dim=2)[..., :-1]
    return compute_window_mean(torch.hypot(dx, dy), 2)


def _compute_match_score(residual: Tensor, contrast: Tensor) -> Tensor:
    """Return a score in [0, 1] that is high where `residual` is small relative to `contrast`."""
    return 1 / (1 + (residual / (SHIFT_TOLERANCE * contrast + QUANTIZATION_ERROR)) ** 2)


def _interpolate_acceleration(
    velocity: Tensor, acceleration: Tensor, reliability: Tensor, fill_weight: Tensor
) -> Tensor:
    """Return 1×3×H×W for one frame: the anchors' acceleration and spread in each cell with a nonzero `fill_weight`."""
    height, width = fill_weight.shape[2:]
    side = math.sqrt(height * width)
    state = torch.cat([make_pixel_grid(velocity) / (DISTANCE_SCALE * side), velocity], dim=1)

    spacing = max(1, round(side / ANCHORS_PER_SIDE))
    _, anchor_indices = F.max_pool2d(reliability, spacing, ceil_mode=True, return_indices=True)
    anchors = [field[0].flatten(1)[:, anchor_indices.flatten()].T for field in (state, acceleration, reliability)]

    # A cell on a motion edge contains two surfaces; its pixel with the highest fill weight represents it.
    cell_weight, cell_indices = F.max_pool2d(fill_weight, CELL_SIZE, ceil_mode=True, return_indices=True)
    is_filled = cell_weight.flatten() > 0
    cells = state[0].flatten(1)[:, cell_indices.flatten()[is_filled]].T
    cell_values = fill_weight.new_zeros(len(is_filled), 3)
    cell_values[is_filled] = torch.cat(
        [_compute_robust_mean(chunk, *anchors) for chunk in cells.split(CELL_CHUNK_SIZE)]
    )
    by_cell = cell_values.T.reshape(1, 3, *cell_weight.shape[2:])
    return F.interpolate(by_cell, scale_factor=CELL_SIZE)[..., :height, :width]


def _compute_robust_mean(cells: Tensor, anchors: Tensor, accelerations: Tensor, reliability: Tensor) -> Tensor:
    """Return N×3: for each of N cells, a robust mean of the M anchors' `accelerations`, and their spread in px.

    Each row of `cells` and `anchors` is a position, in units of `DISTANCE_SCALE`, and a velocity.
    """
    speeds = cells[:, 2:].norm(dim=1, keepdim=True)
    spatial_distance = _compute_squared_distances(cells[:, :2], anchors[:, :2])
    velocity_distance = _compute_squared_distances(cells[:, 2:], anchors[:, 2:]).mul_(
        (VELOCITY_SCALE + RELATIVE_VELOCITY_SCALE * speeds) ** -2
    )
    weights = (reliability.T + EPSILON) / spatial_distance.add_(1).mul_(velocity_distance.add_(1)).square_()
    weights *= 1 / weights.sum(dim=1, keepdim=True)
    # One step of Weiszfeld's iteration, from the mean towards the geometric median.
    weights *= (
        _compute_squared_distances(weights @ accelerations, accelerations).add_(ACCELERATION_TOLERANCE**2).rsqrt_()
    )
    spread = 1 / weights.sum(dim=1, keepdim=True)
    return torch.cat([spread * (weights @ accelerations), spread - ACCELERATION_TOLERANCE], dim=1)


def _compute_squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """Return the N×M squared distances between N×2 `rows` and M×2 `columns`."""
    x, y = columns.T.contiguous()
    dx, dy = rows[:, :1] - x, rows[:, 1:] - y
    return dx.square_().addcmul_(dy, dy)
