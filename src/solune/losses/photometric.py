"""The photometric and smoothness terms over all of a network's estimates.

A batch of N holds the forward direction of every pair, then the backward direction of every pair.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from solune.losses.masks import (
    compute_data_mask,
    compute_in_bounds_mask,
    forward_backward_visibility,
    range_map_visibility,
)
from solune.losses.pyramid import LazyPyramid
from solune.losses.terms import brightness_loss, census_loss, compute_edge_weights, sequence_loss, smoothness_loss
from solune.ops.sampling import (
    average_pool_2x,
    compute_target_points,
    count_octaves,
    downsample_2x,
    make_pixel_grid,
    swap_directions,
)
from solune.settings import Settings, UnitInterval

Visibility = Literal["range-map", "forward-backward", "none"]


class PhotometricSettings(Settings):
    """A recipe's `loss.photometric` table."""

    measure: Literal["census", "brightness", "none"] = "census"  # with "none", a stage trains on labels only
    outside: Literal["border", "zeros"] = "border"  # padding mode of the warp
    only_inside: bool = True  # whether a vector with an out-of-bounds target is always masked
    occlusion_start: UnitInterval = 0  # fraction of the stage before which occlusions are not masked


DEFAULT_SETTINGS = PhotometricSettings()


class SmoothnessSettings(Settings):
    """A recipe's `loss.smoothness` table."""

    order: Literal[1, 2] = 1
    weight: NonNegativeFloat = 2
    edge_sharpness: NonNegativeFloat = 150
    start: UnitInterval = 0  # fraction of the stage before which the weight is 0
    level: Literal[0, 1, 2] = 0  # pyramid level at which the term is computed, in pixels of that level

    def get_weight(self, progress: float) -> float:
        """Return the weight at `progress`, the completed fraction of the stage."""
        return self.weight if progress >= self.start else 0.0


class PhotometricTerms(NamedTuple):
    """The unweighted terms, each summed over estimates and directions."""

    photometric: Tensor
    smoothness: Tensor
    visible: Tensor  # N×1×H×W: the visibility mask of the last estimate


class PhotometricLevel:
    """The frames that the losses compare, without photometric augmentation, at one pyramid level.

    Args:
        frames: N×3×H×W, the first frame of each direction.
        window: The same frames in grayscale, with the margin for full-image warping.
        bounds: N×4, the first and last pixel of `window` that is not padding, as (x, y, x, y).
        missing: 1 where `window` has no data, or None if it has data everywhere.
        smoothness: The settings from which the edge weights are computed.
    """

    def __init__(
        self, frames: Tensor, window: Tensor, bounds: Tensor, missing: Tensor | None, smoothness: SmoothnessSettings
    ) -> None:
        self.frames, self.window, self.bounds, self.missing = frames, window, bounds, missing
        self.smoothness = smoothness
        height, width = frames.shape[2:]
        top, left = (window.shape[2] - height) // 2, (window.shape[3] - width) // 2
        self.crop = (..., slice(top, top + height), slice(left, left + width))
        self.offset = make_pixel_grid(window)[..., top : top + 1, left : left + 1] if top or left else None
        self.edge_weights = self._compute_edge_weights()

    def downsample(self) -> PhotometricLevel:
        """Return the next pyramid level."""
        frames, window = downsample_2x(self.frames), downsample_2x(self.window)
        missing = None if self.missing is None else downsample_2x(self.missing)
        return PhotometricLevel(frames, window, (self.bounds - 0.5) / 2, missing, self.smoothness)

    def pool_frames(self) -> PhotometricLevel:
        """Return `frames` alone, averaged over 2×2 pixels, as UFlow does for the edge weights of a coarser level."""
        frames = average_pool_2x(self.frames)
        missing = None if self.missing is None else F.max_pool2d(self.missing[self.crop], 2)
        return PhotometricLevel(frames, frames, self.bounds, missing, self.smoothness)

    def find_targets_in_margin(self, flow: Tensor) -> Tensor:
        """Return a mask of the vectors of `flow` whose target is outside the crop but within `bounds`."""
        assert self.offset is not None
        low, high = self.bounds[..., None, None].chunk(2, dim=1)
        points = compute_target_points(flow) + self.offset
        return ((points >= low) & (points <= high)).all(dim=1, keepdim=True) & ~compute_in_bounds_mask(flow)

    def compute_loss(self, flow: Tensor, visible: Tensor, settings: PhotometricSettings) -> Tensor:
        """Return the sum of both directions' photometric losses, each normalized separately.

        Args:
            flow: N×2×H×W at this level's size.
            visible: N×1×H×W, the weight of each pixel.
            settings: The measure and its padding mode.
        """
        if self.missing is not None:
            reverse_missing = swap_directions(self.missing)
            visible = visible * compute_data_mask(flow, self.missing[self.crop], reverse_missing, self.offset)
        if settings.measure == "brightness":
            frames1, frames2, loss = self.frames, self.frames, partial(brightness_loss, outside=settings.outside)
        else:
            frames1, frames2 = self.window[self.crop], self.window
            loss = partial(census_loss, offset=self.offset, outside=settings.outside)
        directions = zip(frames1.chunk(2), frames2.chunk(2)[::-1], flow.chunk(2), visible.chunk(2), strict=True)
        return torch.stack([loss(*direction) for direction in directions]).sum()

    def _compute_edge_weights(self) -> tuple[Tensor, Tensor]:
        weights_x, weights_y = compute_edge_weights(self.frames, self.smoothness.order, self.smoothness.edge_sharpness)
        if self.missing is None:
            return weights_x, weights_y
        # A finite difference is valid only if every pixel of its stencil has data.
        missing, stencil_size = self.missing[self.crop], self.smoothness.order + 1
        valid_x = 1 - F.max_pool2d(missing, (1, stencil_size), stride=1)
        valid_y = 1 - F.max_pool2d(missing, (stencil_size, 1), stride=1)
        return weights_x * valid_x, weights_y * valid_y


def compute_photometric_terms(
    estimates: Sequence[Tensor],
    base_level: PhotometricLevel,
    visibility: Visibility,
    gamma: float,
    settings: PhotometricSettings = DEFAULT_SETTINGS,
    smoothness_estimates: Sequence[Tensor] | None = None,
) -> PhotometricTerms:
    """Compute the photometric and smoothness terms, each estimate at its own resolution.

    Args:
        estimates: The N×2×H×W flow of each iteration.
        base_level: The frames at full resolution.
        visibility: The method of occlusion estimation.
        gamma: The factor by which each earlier estimate is weighted down.
        settings: The photometric measure and its options.
        smoothness_estimates: The same estimates at a coarser level, if smoothness is computed there.
    """
    pyramid = LazyPyramid(base_level, PhotometricLevel.downsample)
    pooled_pyramid = LazyPyramid(base_level, PhotometricLevel.pool_frames)
    photometric_losses, smoothness_losses = [], []
    for index, flow in enumerate(estimates):
        level = pyramid[count_octaves(base_level.frames, flow)]
        visible = _compute_visibility(flow, visibility, settings.only_inside)
        if level.offset is not None:
            visible = torch.maximum(visible, level.find_targets_in_margin(flow.detach()))
        photometric_losses.append(level.compute_loss(flow, visible, settings))
        if smoothness_estimates is not None:
            flow = smoothness_estimates[index]
            level = pooled_pyramid[count_octaves(base_level.frames, flow)]
        mean_of_directions = smoothness_loss(level.edge_weights, flow, level.smoothness.order)
        smoothness_losses.append(2 * mean_of_directions)
    return PhotometricTerms(sequence_loss(photometric_losses, gamma), sequence_loss(smoothness_losses, gamma), visible)


@torch.no_grad()
def _compute_visibility(flow: Tensor, method: Visibility, only_inside: bool) -> Tensor:
    if method == "none":
        return compute_in_bounds_mask(flow).to(flow.dtype) if only_inside else torch.ones_like(flow[:, :1])
    estimate_visibility = range_map_visibility if method == "range-map" else forward_backward_visibility
    return estimate_visibility(flow, swap_directions(flow), only_inside)
