"""RAFT's refinement loop, from the coarsest scale to the finest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from solune.networks.base import FlowNetwork, Iterations, Prediction, Scale
from solune.networks.weight_cache import cache_packed_weights

Update = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # from (hidden state, flow) to the next


def expand_iterations(counts: tuple[int, ...], levels: int) -> tuple[int, ...]:
    """Fit iteration counts to a number of levels, by repeating the coarsest count or dropping coarse ones.

    Args:
        counts: The counts, coarsest first.
        levels: The number of levels.

    >>> expand_iterations((4, 2), levels=4)
    (4, 4, 4, 2)
    >>> expand_iterations((4, 2), levels=1)
    (2,)
    """
    extra_level_count = max(0, levels - len(counts))
    return (counts[0],) * extra_level_count + counts[-levels:]


class RecurrentNetwork(FlowNetwork, ABC):
    """A network that refines flow step by step. A subclass supplies the encoders, the update and the upsampling."""

    warm_starts = True

    @cache_packed_weights()
    def refine(
        self,
        first: list[Scale],
        second: list[Scale],
        iterations: Iterations = None,
        *,
        start: Tensor | None = None,
        every: bool = False,
        full_size: bool = True,
    ) -> Prediction:
        counts = self.get_level_iterations(self.resolve_iterations(iterations), len(first))
        coarsest = first[0].features[0]
        flow = _initialize_flow(coarsest, start)
        hidden = None
        estimates = []
        for level, count in enumerate(counts):
            finest = level == len(counts) - 1
            hidden, update = self.begin(first[level], second[level], hidden, flow, finest)
            for iteration in range(count):
                # A finer scale's first iteration keeps its gradient, which trains the mask that upsampled its flow.
                if iteration > 0:
                    flow = flow.detach()
                hidden, flow = self.call_with_checkpointing(update, hidden, flow)
                is_last = iteration == count - 1
                if every or is_last:
                    mask = self.call_with_checkpointing(self.mask, hidden)
                if every or (is_last and finest):
                    estimates.append(self.upsample(flow, mask, first[level:], full_size))
            if not finest:
                height, width = first[level + 1].features[0].shape[2:]
                flow = self.to_finer_scale(flow.detach(), mask)[..., :height, :width]
        coarse = self.coarsen(flow.detach(), estimates[-1].detach(), coarsest.shape[2:])
        return Prediction(estimates, coarse, tuple(scale.features[0] for scale in first))

    def get_level_iterations(self, counts: tuple[int, ...], level_count: int) -> tuple[int, ...]:
        """Return the iteration count of each of `level_count` levels, from the resolved `counts`, coarsest first."""
        return expand_iterations(counts, level_count)

    @abstractmethod
    def encode(self, frames: Tensor, *, context: bool = True, every: bool = False) -> list[Scale]:
        """See `FlowNetwork.encode`."""

    @abstractmethod
    def begin(
        self, first: Scale, second: Scale, hidden: Tensor | None, flow: Tensor, finest: bool
    ) -> tuple[Tensor, Update]:
        """Do the loop-invariant work of one scale.

        Args:
            first: The first frames' encoding at this scale.
            second: The second frames' encoding at this scale.
            hidden: The final hidden state of the previous scale, or None on the coarsest.
            flow: The initial flow at this scale.
            finest: Whether this is the last scale.

        Returns:
            The initial hidden state, and the update function.
        """

    @abstractmethod
    def mask(self, hidden: Tensor) -> Tensor:
        """Return the convex upsampling mask for the hidden state `hidden`."""

    @abstractmethod
    def to_finer_scale(self, flow: Tensor, mask: Tensor) -> Tensor:
        """Upsample `flow` with `mask` to initialize the next scale."""

    @abstractmethod
    def upsample(self, flow: Tensor, mask: Tensor, scales: list[Scale], full_size: bool) -> Tensor:
        """Upsample an estimate.

        Args:
            flow: The flow at the first of `scales`.
            mask: Its upsampling mask.
            scales: The first frames' encoding, from that scale to the finest.
            full_size: If false, upsample only by the factor that the finest scale needs.
        """

    @abstractmethod
    def coarsen(self, flow: Tensor, upsampled: Tensor, size: Sequence[int]) -> Tensor:
        """Resize the final flow to the coarsest grid, of `size`, from `flow` or from its `upsampled` version."""


def _initialize_flow(features: Tensor, start: Tensor | None) -> Tensor:
    batch, _, height, width = features.shape
    if start is None:
        return features.new_zeros(batch, 2, height, width, dtype=torch.float32)
    return start.detach().float().expand(batch, 2, height, width)
