"""Tracing one graph for a network whose number of pyramid levels depends on the frame size."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from solune.errors import SoluneError
from solune.networks import FlowNetwork, RecurrentNetwork, Scale
from solune.networks.recurrent import Update


def has_fixed_levels(network: FlowNetwork, max_side: int) -> bool:
    """Return whether the number of levels is the same for all frame sizes up to `max_side`.

    Args:
        network: The network to export.
        max_side: The maximum height and width in pixels.
    """
    return network.scales((network.smallest, network.smallest)) == network.scales((max_side, max_side))


def unroll_all_levels(network: FlowNetwork, max_side: int) -> None:
    """Patch `network` to run a fixed number of levels on any frame size, with unchanged results.

    A trace cannot branch on a size. The coarse levels that smaller frames would skip therefore run too, with their flow
    and hidden state multiplied by zero, so the first active level starts from the same state as a coarsest level.

    Args:
        network: The network, which is modified in place.
        max_side: The maximum height and width in pixels, which determines the number of levels.

    Raises:
        SoluneError: If `network` is not a `RecurrentNetwork`.
    """
    if not isinstance(network, RecurrentNetwork):
        raise SoluneError(f"{network.architecture} changes with the size of the frames: export it for one size")
    scales, begin, refine, encode = network.scales, network.begin, network.refine, network.encode
    levels = scales((max_side, max_side))
    # For each level, coarsest first: the minimum length of the longer side at which it is active.
    min_sides = [
        bisect_left(range(max_side + 1), required_count, lo=network.smallest, key=lambda side: scales((side, side)))
        for required_count in range(levels, 0, -1)
    ]
    size: Sequence[int] = ()
    gates: list[Tensor] = []  # one per remaining level: 1 if it is active at this size, otherwise 0

    def encode_and_record_size(frames: Tensor, **options: Any) -> list[Scale]:
        nonlocal size
        size = frames.shape[2:]  # In a trace, these are tensors.
        return encode(frames, **options)

    def refine_with_gates(*arguments: Any, **options: Any) -> Any:
        height, width = size
        gates[:] = [torch.ones(()) * ((height >= side) | (width >= side)) for side in min_sides]
        return refine(*arguments, **options)

    def begin_gated(*arguments: Any, **options: Any) -> tuple[Tensor, Update]:
        hidden, update = begin(*arguments, **options)
        gate = gates.pop(0)

        def run_gated_update(*state: Tensor) -> tuple[Tensor, Tensor]:
            hidden, flow = update(*state)
            return gate * hidden, gate * flow

        return hidden, run_gated_update

    vars(network).update(
        scales=lambda size: levels, encode=encode_and_record_size, refine=refine_with_gates, begin=begin_gated
    )
