"""The update block of `lite`: select among candidate vectors, then correct the selection.

Near a motion boundary, a pyramid initializes a fine level with errors that are too large for a local lookup. So the
update also scores the vectors of twelve neighbors at each pixel, and can copy one of any magnitude. A thirteenth
candidate is the best match of a wide search, which recovers small, fast objects that the coarser levels lost. The
update reads only differences between vectors, so it generalizes from small crops to large motion.
"""

import torch
from torch import Tensor, nn

from solune.networks.base import Scale
from solune.networks.layers import Conv, PlainBlock
from solune.networks.replay import replay_kernels
from solune.ops.activations import tanh
from solune.ops.alignment import align_patches
from solune.ops.candidates import (
    ALTERNATIVE_COUNT,
    INPUT_CHANNELS,
    OUTPUT_CHANNELS,
    RINGS,
    apply_flow_update,
    compute_candidate_features,
)

# The initial output: mostly keep the current vector, and apply half of the alignment's correction.
NEAR_LOGIT = -2.0
FAR_LOGIT = -3.0
ALIGNMENT_WEIGHT = 0.5


class LiteUpdate(nn.Module):
    """One set of weights for all iterations and levels, with `width` channels and `depth` residual blocks."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.evidence = Conv(INPUT_CHANNELS, width, 1)
        self.recall = Conv(width, width, 1)
        self.first = Conv(width, width, 3)
        self.second = Conv(width, width, 3)
        self.deeper = nn.Sequential(*(PlainBlock(width) for _ in range(depth - 1)))
        self.head = Conv(width, OUTPUT_CHANNELS, 3)

        nn.init.kaiming_normal_(self.first.weight, nonlinearity="relu")
        nn.init.zeros_(self.head.weight)
        near = len(RINGS[0])
        logits = [NEAR_LOGIT] * near + [FAR_LOGIT] * (ALTERNATIVE_COUNT - near)
        self.head.bias = nn.Parameter(torch.tensor([*logits, 0.0, 0.0, ALIGNMENT_WEIGHT]))

    def forward(
        self, hidden: Tensor, flow: Tensor, first: Scale, second: Scale, search_flow: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the next hidden state and flow on one level.

        Args:
            hidden: The hidden state.
            flow: The current flow, in cells.
            first: The encoding of the first frames.
            second: The encoding of the second frames.
            search_flow: The result of `search_best_match`.
        """
        assert first.context is not None
        maps = [flow, search_flow, hidden, first.context, *first.features, *second.features]
        hidden, flow = replay_kernels(self, self._update, maps)
        return hidden, flow

    def _update(
        self, flow: Tensor, search_flow: Tensor, hidden: Tensor, context: Tensor, features1: Tensor, contrast1: Tensor,
        features2: Tensor, contrast2: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        alignment = align_patches(contrast1, contrast2, flow)
        state = self.recall(hidden, add=context)
        inputs, gains = compute_candidate_features(features1, features2, flow, search_flow, alignment, state.dtype)
        state = self.evidence(inputs, add=state, relu=True)
        del inputs  # 200 MB at 4K
        state = self.second(self.first(state, relu=True), add=state)
        hidden = tanh(self.deeper(state))
        return hidden, apply_flow_update(self.head(hidden), gains, flow, search_flow, alignment)
