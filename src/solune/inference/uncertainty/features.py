"""The input of the uncertainty model: how well the frames match, with the flow and without it.

All image features are ratios, so they do not depend on the frames' brightness or contrast.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.moments import COMPARISON_COUNT, compute_match_moments, compute_window_features
from solune.ops.pooling import box_blur, compute_block_means
from solune.ops.resampling import resample
from solune.ops.sampling import compute_target_points, downsample_2x
from solune.ops.tiling import Tile, map_tiles

CELL_SIZE = 4  # px
# For each frequency band, the box blurs that give its local mean. Each band has half the last one's resolution.
BAND_BLUR_COUNTS = (2, 2, 5)
MAX_UNTILED_PIXELS = 2**23
TILE_SIDE = 1024  # px
TILE_HALO = 48  # px, which covers the filters of the coarsest band


def compute_cell_statistics(gray1: Tensor, gray2: Tensor, flow: Tensor) -> Tensor:
    """Reduce a pair and its flow to statistics of each cell, which can be averaged over larger windows.

    Args:
        gray1: The first frames' luminance, B×1×H×W, with sides that are multiples of `CELL_SIZE`.
        gray2: The second frames' luminance.
        flow: B×2×H×W in px.

    Returns:
        B×(MOMENT_CHANNELS + 3)×(H/4)×(W/4): the moments, the mean flow, and 1 where that leaves the frame.
    """
    size = flow.shape[2:]
    compute_tile = partial(_compute_tile_statistics, gray1, gray2, flow)
    (statistics,) = map_tiles(compute_tile, size, [1 / CELL_SIZE], choose_tile_side(size, 1), TILE_HALO)
    return statistics


def choose_tile_side(size: Sequence[int], cell_size: int) -> int | None:
    """Return the side of the tiles for a map, or None if it is computed whole.

    Args:
        size: The map's (height, width).
        cell_size: The side of one of its elements in px.
    """
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or math.prod(size) * cell_size**2 <= MAX_UNTILED_PIXELS:
        return None
    return TILE_SIDE // cell_size


def _compute_tile_statistics(gray1: Tensor, gray2: Tensor, flow: Tensor, tile: Tile) -> list[Tensor]:
    height, width = (side // CELL_SIZE for side in flow.shape[2:])
    flow = tile.crop(flow)
    images = torch.cat([tile.crop(gray1), resample(gray2, tile.add_origin(flow)), tile.crop(gray2)], dim=1)
    moments_by_band = []
    for band, blur_count in enumerate(BAND_BLUR_COUNTS):
        local_mean = images = downsample_2x(images) if band else images
        for _ in range(blur_count):
            local_mean = box_blur(local_mean)
        detail = images - local_mean
        moments = compute_match_moments(detail[:, :1], detail[:, 1:], CELL_SIZE >> band)
        moments_by_band.append(moments.split(2, dim=1))
    cell_flow = compute_block_means(compute_block_means(flow))
    x, y = tile.add_origin(compute_target_points(cell_flow / CELL_SIZE), 1 / CELL_SIZE).split(1, dim=1)
    overshoot = torch.maximum(torch.maximum(-x, x - (width - 1)), torch.maximum(-y, y - (height - 1)))
    by_moment = [moment for bands in zip(*moments_by_band, strict=True) for moment in bands]
    return [torch.cat([*by_moment, cell_flow, overshoot.clamp(0, 1)], dim=1)]


def compute_feature_pyramid(statistics: Tensor, level_count: int) -> list[Tensor]:
    """Return the features for windows of 3×3 cells, and for windows 2, 4, 8, ... times as wide.

    A weak signal becomes significant only in the moments of a wide window. It cannot be recovered from narrow
    windows' features, so each level computes its own.

    Args:
        statistics: The result of `compute_cell_statistics`.
        level_count: The number of window sizes.

    Returns:
        B×FEATURE_CHANNELS×h×w maps, each half as high and wide as the last, rounded up.
    """
    frame_residual = compute_frame_residual(statistics)
    return [compute_window_features(level, frame_residual) for level in iterate_levels(statistics, level_count)]


def compute_frame_residual(statistics: Tensor) -> Tensor:
    """Return each comparison's mean squared difference over all of `statistics`, B×COMPARISON_COUNT×1×1."""
    return statistics[:, COMPARISON_COUNT : 2 * COMPARISON_COUNT].mean(dim=(2, 3), keepdim=True)


def iterate_levels(statistics: Tensor, level_count: int) -> Iterator[Tensor]:
    """Yield `statistics` and their means over cells 2, 4, 8, ... times as wide, `level_count` maps in all."""
    for level in range(level_count):
        if level:
            height, width = statistics.shape[2:]
            if torch.jit.is_tracing() or height % 2 or width % 2:
                statistics = F.pad(statistics, (0, width % 2, 0, height % 2), mode="replicate")
            statistics = compute_block_means(statistics)
        yield statistics
