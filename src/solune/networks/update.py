"""RAFT's update block: motion features, a separable GRU and the flow head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from solune.networks.layers import Conv, Head
from solune.networks.weight_cache import get_packed_weights
from solune.ops.concatenation import concatenate_channels
from solune.ops.convolution import PackedConvolution
from solune.ops.gates import apply_reset_gate, apply_update_gate

WIDTH = 128  # of the hidden state, the context and the motion features


class MotionEncoder(nn.Module):
    """Motion features from the lookup and the flow. Its widths are RAFT's."""

    def __init__(self, lookup_channels: int) -> None:
        super().__init__()
        self.lookup = nn.ModuleList([Conv(lookup_channels, 256, 1), Conv(256, 192, 3)])
        self.flow = nn.ModuleList([Conv(2, 128, 7), Conv(128, 64, 3)])
        self.output = Conv(192 + 64, WIDTH - 2, 3)  # The flow itself fills the last two channels.

    def forward(self, lookup: Tensor, flow: Tensor) -> Tensor:
        for layer in self.lookup:
            lookup = layer(lookup, relu=True)
        flow_features = flow
        for layer in self.flow:
            flow_features = layer(flow_features, relu=True)
        motion = self.output(concatenate_channels(lookup, flow_features), relu=True)
        return concatenate_channels(motion, flow)


class SplitGate(NamedTuple):
    """A gate with its context term, which is constant over the iterations."""

    convolution: PackedConvolution  # on [hidden, motion]
    context_term: Tensor  # with the bias


class Gate(nn.Conv2d):
    """A convolution of [hidden, context, motion], split into a loop-invariant part and the rest.

    Args:
        kernel: The kernel size, (rows, columns).
        context_count: How often the context is among the inputs; 2 in Muun-RAFT.
    """

    def __init__(self, kernel: tuple[int, int], context_count: int) -> None:
        super().__init__((2 + context_count) * WIDTH, WIDTH, kernel, padding="same")

    def split(self, context: Tensor) -> SplitGate:
        """Return the gate with the term of `context` precomputed."""
        state_convolution, context_convolution = get_packed_weights(self, self._pack_weights)
        return SplitGate(state_convolution, context_convolution(context))

    def _pack_weights(self) -> tuple[PackedConvolution, PackedConvolution]:
        hidden_weight, context_weight, motion_weight, *extra_context_weights = self.weight.split(WIDTH, dim=1)
        return PackedConvolution(torch.cat([hidden_weight, motion_weight], dim=1)), PackedConvolution(
            sum(extra_context_weights, context_weight), self.bias
        )

    def forward(self, hidden_and_motion: Tensor, split: SplitGate) -> Tensor:  # type: ignore[override]
        return split.convolution(hidden_and_motion, add=split.context_term)


class GruContext(NamedTuple):
    update: SplitGate
    reset: SplitGate
    candidate: SplitGate


class GruStep(nn.Module):
    """A convolutional GRU along one axis."""

    def __init__(self, kernel: tuple[int, int], context_count: int) -> None:
        super().__init__()
        self.update = Gate(kernel, context_count)
        self.reset = Gate(kernel, context_count)
        self.candidate = Gate(kernel, context_count)

    def precompute_context(self, context: Tensor) -> GruContext:
        return GruContext(self.update.split(context), self.reset.split(context), self.candidate.split(context))

    def forward(self, hidden: Tensor, motion: Tensor, context: GruContext) -> Tensor:
        inputs = concatenate_channels(hidden, motion)
        update = self.update(inputs, context.update)
        reset = self.reset(inputs, context.reset)
        inputs = apply_reset_gate(hidden, reset, motion)
        candidate = self.candidate(inputs, context.candidate)
        return apply_update_gate(hidden, update, candidate)


class UpdateBlock(nn.Module):
    """One set of weights for all iterations and scales. Its gates read the context `context_count` times."""

    def __init__(self, lookup_channels: int, context_count: int = 1) -> None:
        super().__init__()
        self.motion = MotionEncoder(lookup_channels)
        self.gru = nn.ModuleList([GruStep((1, 5), context_count), GruStep((5, 1), context_count)])
        self.flow_head = Head(WIDTH, 2, 3)

    def precompute_context(self, context: Tensor) -> list[GruContext]:
        """Precompute the gates' terms of `context`, for all iterations of a scale."""
        return [step.precompute_context(context) for step in self.gru if isinstance(step, GruStep)]

    def forward(self, hidden: Tensor, flow: Tensor, lookup: Tensor, context: list[GruContext]) -> tuple[Tensor, Tensor]:
        """Return the next hidden state and flow.

        Args:
            hidden: The hidden state.
            flow: The current flow.
            lookup: The correlation around `flow`.
            context: The result of `precompute_context`.
        """
        motion = self.motion(lookup, flow.to(hidden.dtype).contiguous(memory_format=torch.channels_last))
        for step, step_context in zip(self.gru, context, strict=True):
            hidden = step(hidden, motion, step_context)
        return hidden, flow + self.flow_head(hidden)
