"""Function-preserving initialization of a wider or deeper network from a smaller one of the same architecture."""

import torch

from solune.errors import SoluneError
from solune.networks import FlowNetwork

MAGNIFIED_PREFIX = "magnified_"


@torch.no_grad()
def grow_network(source: FlowNetwork, target: FlowNetwork) -> None:
    """Copy the weights of a network into a larger one, which then computes the same flow.

    New channels keep their random weights, and the existing channels have zero weights on them. New blocks are
    initialized as the identity. A new magnified level starts as a copy of the other levels' layers.

    Args:
        source: The trained network.
        target: A newly built network, which is modified in place.

    Raises:
        SoluneError: If a tensor of `target` is missing or smaller than that of `source`.
    """
    source_state, target_state = source.state_dict(), target.state_dict()
    copies = {
        MAGNIFIED_PREFIX + name: old for name, old in source_state.items() if MAGNIFIED_PREFIX + name in target_state
    }
    for name, old in (copies | source_state).items():
        new = target_state.get(name)
        if new is None or any(old_size > new_size for old_size, new_size in zip(old.shape, new.shape, strict=True)):
            raise SoluneError(f"{source.architecture} {source.options} cannot grow into {target.options}")
        if new.ndim > 1:
            new[: len(old)] = 0
        new[tuple(slice(size) for size in old.shape)] = old
