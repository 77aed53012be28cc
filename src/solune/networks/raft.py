"""Sun-RAFT and Muun-RAFT (Jahedi et al., WACV 2026), and MS-RAFT, the baseline that Muun-RAFT improves on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from solune.networks.base import Scale
from solune.networks.encoders import BranchingEncoder, RecurrentEncoder, SingleScaleEncoder, UNetEncoder
from solune.networks.layers import BILINEAR_UPSAMPLING_ABLATION, MaskHead, uses_context_upsampling
from solune.networks.recurrent import RecurrentNetwork, Update
from solune.networks.registry import register_network
from solune.networks.update import WIDTH, UpdateBlock
from solune.networks.weight_cache import cache_packed_weights
from solune.ops.activations import tanh
from solune.ops.correlation import CorrelationPyramid, count_lookup_channels
from solune.ops.sampling import compute_target_points, make_pixel_grid, resize_flow, upsample_2x
from solune.ops.upsampling import convex_upsample


class Raft(RecurrentNetwork):
    """The common base: two encoders, one update block, and a hidden state that is reinitialized at each scale.

    Args:
        features: The encoder of the matching features.
        context: The encoder of the context.
        update: The update block. The default is RAFT's.
        **options: The options to store with the weights.
    """

    replayable = True
    correlation_levels: ClassVar[int]
    mask_factor: ClassVar[int]  # by which the update's own mask upsamples

    def __init__(
        self, features: nn.Module, context: nn.Module, update: UpdateBlock | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.features = features
        self.context = context
        self.update = update or UpdateBlock(count_lookup_channels(self.correlation_levels))
        self.mask_head = MaskHead(WIDTH, self.mask_factor)
        for module in (*features.modules(), *context.modules()):
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def heads(self) -> Iterable[nn.Module]:
        return [self.update.flow_head, self.mask_head]

    @cache_packed_weights()
    def encode(self, frames: Tensor, *, context: bool = True, every: bool = False) -> list[Scale]:
        frames = (2 * frames - 1).contiguous(memory_format=torch.channels_last)
        features = self.call_with_checkpointing(self.features, frames)
        if not context:
            return [Scale((level,)) for level in features]
        contexts = self.call_with_checkpointing(self.context, frames)
        compute_guides = self.compute_guides(contexts, every)
        return [Scale((level,), contexts[index], compute_guides[index]) for index, level in enumerate(features)]

    def compute_guides(self, contexts: list[Tensor], every: bool) -> list[Tensor | None]:
        """Return each scale's upsampling mask from `contexts`, or None. Without `every`, only the finest has one."""
        return [None] * len(contexts)

    def begin(
        self, first: Scale, second: Scale, hidden: Tensor | None, flow: Tensor, finest: bool
    ) -> tuple[Tensor, Update]:
        assert first.context is not None
        state, context = first.context.split(WIDTH, dim=1)
        gru_context = self.update.precompute_context(context.relu())
        look_up = CorrelationPyramid(first.features[0], second.features[0], self.correlation_levels)

        def update(hidden: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
            return self.update(hidden, flow, look_up(flow), gru_context)

        return tanh(state), update

    def mask(self, hidden: Tensor) -> Tensor:
        return self.mask_head(hidden)

    def to_finer_scale(self, flow: Tensor, mask: Tensor) -> Tensor:
        return convex_upsample(flow, mask)


@register_network
class SunRaft(Raft):
    """RAFT's large network: one scale at 1/8, four correlation levels, convex upsampling ×8."""

    architecture = "sun-raft"
    multiple = 8
    smallest = 64  # the coarsest correlation level, at 1/64, needs a pixel
    iterations = (12,)
    correlation_levels = 4
    mask_factor = 8

    def __init__(self) -> None:
        super().__init__(SingleScaleEncoder("instance"), SingleScaleEncoder("batch"))

    def upsample(self, flow: Tensor, mask: Tensor, scales: list[Scale], full_size: bool) -> Tensor:
        return convex_upsample(flow, mask)

    def coarsen(self, flow: Tensor, upsampled: Tensor, size: Sequence[int]) -> Tensor:
        return flow


class MultiScaleRaft(Raft):
    """Scales 1/16, 1/8 and 1/4. An estimate is upsampled by 2 with its own mask, then with guides or bilinearly."""

    multiple = 16
    smallest = 32  # the coarsest correlation level, at 1/32, needs a pixel
    correlation_levels = 2
    mask_factor = 2

    def upsample(self, flow: Tensor, mask: Tensor, scales: list[Scale], full_size: bool) -> Tensor:
        flow = convex_upsample(flow, mask)
        for scale in scales if full_size else scales[:1]:
            flow = (
                2 * upsample_2x(flow, align_corners=True) if scale.guide is None else convex_upsample(flow, scale.guide)
            )
        return flow

    def coarsen(self, flow: Tensor, upsampled: Tensor, size: Sequence[int]) -> Tensor:
        return resize_flow(upsampled, size, align_corners=True)


@register_network
class MuunRaft(MultiScaleRaft):
    """Gradual context-based upsampling makes even the coarsest estimate sharp enough for a label-free loss."""

    architecture = "muun-raft"
    iterations = (8, 8, 4)
    dataset_iterations: ClassVar[Mapping[str, tuple[int, ...]]] = {"chairs": (4, 4, 4)}
    ablations = BILINEAR_UPSAMPLING_ABLATION

    def __init__(self, upsampling: str = "context") -> None:
        has_guides = uses_context_upsampling(upsampling)
        update = UpdateBlock(count_lookup_channels(self.correlation_levels), context_count=2)
        super().__init__(BranchingEncoder(), RecurrentEncoder(has_guides), update, upsampling=upsampling)
        self.guide_heads = nn.ModuleList([MaskHead(WIDTH, 2) for _scale in self.iterations] if has_guides else [])

    def heads(self) -> Iterable[nn.Module]:
        return [*super().heads(), self.guide_heads]

    def compute_guides(self, contexts: list[Tensor], every: bool) -> list[Tensor | None]:
        compute_guides = super().compute_guides(contexts, every)
        for index, head in enumerate(self.guide_heads):
            finest = index == len(self.guide_heads) - 1
            if every or finest:
                finer_state = tanh(contexts[index + 1][:, :WIDTH])
                compute_guides[index] = self.call_with_checkpointing(head, finer_state)
        return compute_guides


@register_network
class MsRaft(MultiScaleRaft):
    """The baseline: U-Net encoders, and bilinear upsampling after the first factor of 2."""

    architecture = "ms-raft"
    iterations = (10, 15, 20)

    def __init__(self) -> None:
        super().__init__(UNetEncoder((128, 96)), UNetEncoder((256, 256)))

    def to_finer_scale(self, flow: Tensor, mask: Tensor) -> Tensor:
        """Upsample the targets, not the flow: its released weights learned it that way."""
        points = convex_upsample(compute_target_points(flow), mask)
        return points - make_pixel_grid(points)
