"""Computing a large B×C×H×W map in overlapping tiles, to bound the memory of the intermediate maps."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

ALIGNMENT = 16  # px, of every tile's origin, so that maps at 1/2 to 1/16 resolution split at whole elements


class _Span(NamedTuple):
    """A tile's extent along one axis. A stop of None is the end of the map."""

    start: int
    stop: int | None

    def to_slice(self, scale: float) -> slice:
        return slice(int(self.start * scale), None if self.stop is None else int(self.stop * scale))


class Tile(NamedTuple):
    """A rectangle of a map, including its halo."""

    rows: _Span
    columns: _Span

    def crop(self, tensor: Tensor, scale: float = 1) -> Tensor:
        """Return a view of the tile.

        Args:
            tensor: A B×C×H×W map.
            scale: Its resolution relative to that in which the tile is defined.
        """
        return tensor[..., self.rows.to_slice(scale), self.columns.to_slice(scale)]

    def scale(self, factor: float) -> "Tile":
        """Return the same rectangle in a map of `factor` times the resolution."""
        slices = (span.to_slice(factor) for span in self)
        return Tile(*(_Span(part.start, part.stop) for part in slices))

    def add_origin(self, vectors: Tensor, scale: float = 1) -> Tensor:
        """Add the (x, y) of the tile's first pixel to vectors.

        Args:
            vectors: B×2×H×W.
            scale: The factor that multiplies the origin.
        """
        if self.rows.start == self.columns.start == 0:
            return vectors
        return vectors + vectors.new_tensor([self.columns.start * scale, self.rows.start * scale]).view(1, 2, 1, 1)


def map_tiles(
    function: Callable[[Tile], Sequence[Tensor]],
    size: Sequence[int],
    scales: Sequence[float],
    side: int | None,
    halo: int,
) -> list[Tensor]:
    """Assemble maps from the tiles that a function computes.

    Args:
        function: Returns the maps of a tile, including its halo.
        size: The (height, width) to cover.
        scales: Each map's resolution relative to `size`.
        side: The maximum side of a tile without its halo, or None for a single tile.
        halo: The width of the border that is computed and discarded, a multiple of `ALIGNMENT`.

    >>> image = torch.rand(1, 1, 40, 70)
    >>> (doubled,) = map_tiles(lambda tile: [2 * tile.crop(image)], (40, 70), [1], side=32, halo=16)
    >>> torch.equal(doubled, 2 * image)
    True
    """
    if side is None:
        return list(function(Tile(_Span(0, None), _Span(0, None))))
    spans = list(itertools.product(*(_split_axis(length, side) for length in size)))
    if len(spans) == 1:
        return list(function(Tile(*spans[0])))
    maps: list[Tensor] = []
    for core in itertools.starmap(Tile, reversed(spans)):  # The last tile determines the sizes of the maps.
        tile = Tile(*(_add_halo(span, halo, length) for span, length in zip(core, size, strict=True)))
        for index, (result, scale) in enumerate(zip(function(tile), scales, strict=True)):
            if index == len(maps):
                maps.append(_allocate_map(result, tile, scale))
            target = core.crop(maps[index], scale)
            top, left = (int((inner.start - outer.start) * scale) for inner, outer in zip(core, tile, strict=True))
            target.copy_(result[..., top : top + target.shape[2], left : left + target.shape[3]])
    return maps


def _split_axis(length: int, side: int) -> list[_Span]:
    """Split `length` into the fewest spans of about equal size that do not exceed `side`."""
    step = ALIGNMENT * math.ceil(length / math.ceil(length / side) / ALIGNMENT)
    return [_Span(start, start + step if start + step < length else None) for start in range(0, length, step)]


def _add_halo(span: _Span, halo: int, length: int) -> _Span:
    stop = None if span.stop is None or span.stop + halo >= length else span.stop + halo
    return _Span(max(0, span.start - halo), stop)


def _allocate_map(last_result: Tensor, last_tile: Tile, scale: float) -> Tensor:
    """Return an uninitialized map that ends with `last_result`, in the same memory format."""
    size = [int(span.start * scale) + side for span, side in zip(last_tile, last_result.shape[2:], strict=True)]
    memory_format = torch.channels_last if last_result.stride(1) == 1 else torch.contiguous_format
    shape = (*last_result.shape[:2], *size)
    return torch.empty(shape, dtype=last_result.dtype, device=last_result.device, memory_format=memory_format)
