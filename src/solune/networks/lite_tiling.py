"""Running `Lite` on large frames in bounded memory.

The pyramid is refined level by level, as usual. A level that is larger than a tile is split into overlapping tiles,
which start from the assembled flow and hidden state of the coarser level. The second frame's matching features are
assembled for the whole level first, so a vector of any length finds its target.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from solune.networks.base import FlowNetwork, Prediction, Scale
from solune.networks.lite import Lite, downsample_level
from solune.networks.weight_cache import cache_packed_weights
from solune.ops.alignment import CELL_SIZE
from solune.ops.conversion import convert_frames
from solune.ops.padding import Padding
from solune.ops.sampling import resize_flow, upsample_bicubic_2x
from solune.ops.tiling import ALIGNMENT, Tile, map_tiles

MAX_UNTILED_PIXELS = 2**23  # on the finest level: one 4K frame
TILE_SIDE = 1280  # px
ENCODER_HALO = 32  # px
HALO_PER_ITERATION = 16  # px. The receptive field grows faster, but its outer part has almost no influence.


class _LevelImage(NamedTuple):
    """One level of the image pyramid, whose tiles are computed on demand."""

    size: Sequence[int]
    read_tile: Callable[[Tile], Tensor]


def needs_tiling(network: FlowNetwork, size: Sequence[int]) -> bool:
    """Return whether `estimate_tiled` applies to a network and frames.

    Args:
        network: Any network.
        size: The frames' (height, width).
    """
    return isinstance(network, Lite) and size[0] * size[1] * network.magnification**2 > MAX_UNTILED_PIXELS


@torch.no_grad()
@cache_packed_weights()
def estimate_tiled(
    network: Lite, frames1: Tensor, frames2: Tensor, padding: Padding, counts: tuple[int, ...], start: Tensor | None
) -> Prediction:
    """Return the prediction of `network` for the padded frames, without gradient.

    Args:
        network: The network.
        frames1: The first frames, B×C×H×W, as `convert_frames` takes them.
        frames2: The second frames.
        padding: The padding to apply to both.
        counts: The result of `network.resolve_iterations`.
        start: The initial flow on the coarsest grid, or None.
    """
    pyramid1, pyramid2 = (_build_pyramid(network, frames, padding) for frames in (frames1, frames2))
    coarsest_size = [side // CELL_SIZE for side in pyramid1[-1].size]
    flow = torch.zeros(len(frames1), 2, *coarsest_size, dtype=torch.float32, device=frames1.device)
    state = [flow if start is None else flow + start]
    for count in network.get_level_iterations(counts, len(pyramid1)):
        finest = len(pyramid1) == 1
        state = _refine_level(network, pyramid1.pop(), pyramid2.pop(), count, finest, *state)
    return Prediction(state, coarse=resize_flow(state[0], coarsest_size))


def _refine_level(
    network: Lite, image1: _LevelImage, image2: _LevelImage, count: int, finest: bool, flow: Tensor,
    hidden: Tensor | None = None,
) -> list[Tensor]:  # fmt: skip
    """Return the final flow if `finest`, and otherwise the `flow` and `hidden` that start the next level."""
    is_magnified = finest and network.magnification == 2
    encoder = network.magnified_encoder if is_magnified else network.encoder

    def encode_second(tile: Tile) -> Sequence[Tensor]:
        return encoder(image2.read_tile(tile), False, False).features

    second = Scale(tuple(map_tiles(encode_second, image2.size, [1 / CELL_SIZE, 1], TILE_SIDE, ENCODER_HALO)))

    def refine_tile(tile: Tile) -> list[Tensor]:
        first = encoder(image1.read_tile(tile), True, finest)
        height, width = first.features[0].shape[2:]
        # With the origin added, vectors point into the whole second frame. The update reads only their differences.
        tile_flow = tile.add_origin(tile.crop(flow, 1 / CELL_SIZE)[..., :height, :width], 1 / CELL_SIZE)
        tile_hidden = None if hidden is None else tile.crop(hidden, 1 / (2 * CELL_SIZE))
        tile_hidden, update = network.begin(first, second, tile_hidden, tile_flow, finest)
        for _ in range(count):
            tile_hidden, tile_flow = update(tile_hidden, tile_flow)
        tile_flow, mask = tile.add_origin(tile_flow, -1 / CELL_SIZE), network.mask(tile_hidden)
        if finest:
            return [network.upsample(tile_flow, mask, [first], full_size=True)]
        return [network.to_finer_scale(tile_flow, mask), tile_hidden]

    scales = [1 / network.magnification] if finest else [2 / CELL_SIZE, 1 / CELL_SIZE]
    return map_tiles(refine_tile, image1.size, scales, TILE_SIDE, ENCODER_HALO + count * HALO_PER_ITERATION)


def _build_pyramid(network: Lite, frames: Tensor, padding: Padding) -> list[_LevelImage]:
    """Return the levels that `Lite.encode` computes, finest first. Only those below full size are stored."""
    size = (padding.top + padding.height + padding.bottom, padding.left + padding.width + padding.right)
    levels = [_LevelImage(size, partial(_read_padded_tile, frames, padding))]
    if network.magnification == 2:
        levels.insert(0, _LevelImage([2 * side for side in size], partial(_read_magnified_tile, levels[0])))
    elif network.magnification == 0.5:
        levels = [_downsample(levels[0])]
    while len(levels) < network.scales(size):
        levels.append(_downsample(levels[-1]))
    return levels


def _downsample(level: _LevelImage) -> _LevelImage:
    (image,) = map_tiles(
        lambda tile: [downsample_level(level.read_tile(tile))], level.size, [0.5], TILE_SIDE, ALIGNMENT
    )
    return _LevelImage(image.shape[2:], lambda tile: tile.crop(image))


def _read_padded_tile(frames: Tensor, padding: Padding, tile: Tile) -> Tensor:
    """Return `tile` of the padded `frames` as float RGB."""
    slices, sides = [], []
    axes = ((padding.left, padding.width, padding.right), (padding.top, padding.height, padding.bottom))
    for span, (before, length, after) in zip(reversed(tile), axes, strict=True):
        start, stop = span.start - before, length + after if span.stop is None else span.stop - before
        slices.append(slice(max(0, start), stop))
        sides += [max(0, -start), max(0, stop - length)]
    return convert_frames(frames[..., slices[1], slices[0]], sides)


def _read_magnified_tile(level: _LevelImage, tile: Tile) -> Tensor:
    """Return `tile` of the magnified `level`. The interpolation is inexact at the tile's edge, within the halo."""
    return upsample_bicubic_2x(level.read_tile(tile.scale(0.5)))
