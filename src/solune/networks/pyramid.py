"""UFlow (Jonschkowski et al. 2020) and DDFlow (Liu et al. 2019): one pyramid network with two sets of options.

From the coarsest level down to 1/4, each level warps frame 2's features by the flow so far, compares them with frame
1's, and decodes a better flow with weights of its own. A refiner corrects the last one, and only that is an estimate.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from solune.errors import SoluneError
from solune.networks.base import FlowNetwork, Iterations, Prediction, Scale
from solune.networks.pyramid_layers import (
    CONTEXT_CHANNELS,
    COST_CHANNELS,
    FLOW_CHANNELS,
    Decoder,
    Refiner,
    build_pyramid_level,
    compute_cost_volume,
)
from solune.networks.registry import register_network
from solune.ops.sampling import resize, upsample_2x, warp

VARIANCE_EPSILON = 1e-16  # UFlow's
NORM_EPSILON = 1e-6  # the minimum divisor in normalizing a feature


class PyramidConfig(NamedTuple):
    """The hyperparameters in which the two networks differ."""

    signed_input: bool  # frames in [−1, 1], not [0, 1]
    slope: float  # of the leaky ReLU
    widths: tuple[int, ...]  # of the pyramid's levels, from 1/2 down
    depth: int  # convolutions in a level
    pad_at_end: bool  # see `StridedConv`
    unit_features: bool  # each feature has length 1, instead of whole maps having mean 0 and variance 1
    dense: bool  # see `Decoder`
    residual: bool  # a level adds to the flow instead of replacing it, and gets the coarser level's context
    align_corners: bool
    trains_by_doubling: bool  # in training, flow reaches full size in two steps of ×2


class PyramidNetwork(FlowNetwork):
    """`level_dropout` is the probability that a level, or the refiner, is skipped for one pair in training."""

    config: ClassVar[PyramidConfig]
    adaptation_recipe = "pyramid.toml"

    def __init__(self, level_dropout: float) -> None:
        if not isinstance(level_dropout, int | float) or not 0 <= level_dropout < 1:
            raise SoluneError(f"level_dropout: expected a probability in [0, 1), got {level_dropout!r}")
        super().__init__(level_dropout=level_dropout)
        self.level_dropout = level_dropout
        config = self.config
        self.pyramid = nn.ModuleList(
            build_pyramid_level(inputs, width, config.depth, config.slope, config.pad_at_end)
            for inputs, width in pairwise((3, *config.widths))
        )
        self.decoders = nn.ModuleList()
        self.context_upsamplers = nn.ModuleList()
        for level, width in enumerate(reversed(config.widths[1:])):
            inputs = COST_CHANNELS + width
            if not config.residual:
                inputs += FLOW_CHANNELS
            elif level > 0:
                inputs += FLOW_CHANNELS + CONTEXT_CHANNELS
                self.context_upsamplers.append(nn.ConvTranspose2d(CONTEXT_CHANNELS, CONTEXT_CHANNELS, 4, 2, 1))
            self.decoders.append(Decoder(inputs, config.slope, config.dense))
        self.refiner = Refiner(config.slope)
        initialize_glorot(self)

    def heads(self) -> Iterable[nn.Module]:
        return [part.head for part in self.modules() if isinstance(part, Decoder | Refiner)]

    def encode(self, frames: Tensor, *, context: bool = True, every: bool = False) -> list[Scale]:
        """Return the features from the coarsest level to 1/4, and last one channel of the frames, for their size."""
        features = 2 * frames - 1 if self.config.signed_input else frames
        levels = []
        for layers in self.pyramid:
            features = self.call_with_checkpointing(layers, features)
            levels.append(Scale((features,)))
        return [*reversed(levels[1:]), Scale((frames[:, :1],))]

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
        self.resolve_iterations(iterations)
        *first_features, frames = (scale.features[0] for scale in first)
        *second_features, _ = (scale.features[0] for scale in second)
        flow = torch.zeros_like(first_features[0][:, :FLOW_CHANNELS], dtype=torch.float32)
        context = None
        for level, (features, targets) in enumerate(zip(first_features, second_features, strict=True)):
            if level > 0:
                flow = self._resize_flow(flow, features.shape[2:])
                targets = warp(targets.float(), flow, padding_mode="zeros")
            costs, features = self._compute_costs(features.float(), targets.float())
            if not self.config.residual:
                inputs = [costs, features, flow]
            elif level > 0:
                inputs = [self.context_upsamplers[level - 1](context), flow, costs, features]
            else:
                inputs = [costs, features]
            context, output = self.call_with_checkpointing(self.decoders[level], inputs)
            context, output = self._apply_level_dropout(context, output)
            flow = flow + output if self.config.residual else output
        (correction,) = self._apply_level_dropout(self.call_with_checkpointing(self.refiner, context, flow))
        flow = flow + correction
        estimate = self._upsample_to_full_size(flow, frames.shape[2:])
        return Prediction(
            [estimate], flow.detach(), (self._normalize_features(first_features[-1].float()),), before_upsampling=flow
        )

    def resolve_iterations(self, iterations: Iterations) -> tuple[int, ...]:
        if super().resolve_iterations(iterations) != self.iterations:
            raise SoluneError(f"iterations: {self.architecture} does not iterate, so it takes only 1, got {iterations}")
        return self.iterations

    def _compute_costs(self, first: Tensor, warped: Tensor) -> tuple[Tensor, Tensor]:
        """Return the costs, and the first frames' features as the decoder reads them."""
        if self.config.unit_features:
            first, warped = (F.normalize(features, dim=1, eps=NORM_EPSILON) for features in (first, warped))
            return compute_cost_volume(first, warped), first
        costs = compute_cost_volume(*standardize_pair(first, warped)) / first.shape[1]
        return F.leaky_relu(costs, self.config.slope), first

    def _normalize_features(self, features: Tensor) -> Tensor:
        """Return features as the costs compare them, but of unit length, which a loss on them expects."""
        if not self.config.unit_features:
            features = features - features.mean(dim=(1, 2, 3), keepdim=True)
        return F.normalize(features, dim=1, eps=NORM_EPSILON)

    def _apply_level_dropout(self, *maps: Tensor) -> Sequence[Tensor]:
        """Zero the `maps` of random pairs, except in a pass without gradients, such as a teacher's."""
        if not (self.level_dropout and self.training and torch.is_grad_enabled()):
            return maps
        keep_mask = torch.rand(len(maps[0]), 1, 1, 1, device=maps[0].device) >= self.level_dropout
        return [values * keep_mask for values in maps]

    def _upsample_to_full_size(self, flow: Tensor, size: Sequence[int]) -> Tensor:
        if self.training and self.config.trains_by_doubling:
            flow = 2 * upsample_2x(flow)
        return self._resize_flow(flow, size)

    def _resize_flow(self, flow: Tensor, size: Sequence[int]) -> Tensor:
        """Like `resize_flow`, but with no shortcut for equal sizes, which a trace would take at every size."""
        u, v = flow.unbind(1)
        scaled = torch.stack([u * (size[1] / flow.shape[3]), v * (size[0] / flow.shape[2])], dim=1)
        return resize(scaled, size, self.config.align_corners)


@register_network
class UFlow(PyramidNetwork):
    """UFlow's network. See `PyramidNetwork` for `level_dropout`.

    >>> sum(weight.numel() for weight in UFlow().parameters())
    5701802
    """

    architecture = "uflow"
    multiple = smallest = 32
    config = PyramidConfig(
        signed_input=True,
        slope=0.1,
        widths=(32, 32, 32, 32, 32),
        depth=3,
        pad_at_end=False,
        unit_features=False,
        dense=True,
        residual=True,
        align_corners=False,
        trains_by_doubling=True,
    )

    def __init__(self, level_dropout: float = 0.1) -> None:
        super().__init__(level_dropout)


@register_network
class DDFlow(PyramidNetwork):
    """DDFlow's network, which takes frames of any size. See `PyramidNetwork` for `level_dropout`.

    >>> frame1, frame2 = torch.rand(2, 1, 3, 21, 30)
    >>> DDFlow()(frame1, frame2).flow.shape
    torch.Size([1, 2, 21, 30])
    """

    architecture = "ddflow"
    config = PyramidConfig(
        signed_input=False,
        slope=0.2,
        widths=(16, 32, 64, 96, 128, 192),
        depth=2,
        pad_at_end=True,
        unit_features=True,
        dense=False,
        residual=False,
        align_corners=True,
        trains_by_doubling=False,
    )

    def __init__(self, level_dropout: float = 0.0) -> None:
        super().__init__(level_dropout)


def standardize_pair(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Shift and scale `first` and `second` by the average of their means and of their variances, per pair.

    >>> first, second = torch.tensor([[0.0, 2.0], [4.0, 6.0]]).view(2, 1, 1, 1, 2)
    >>> [features.flatten().tolist() for features in standardize_pair(first, second)]
    [[-3.0, -1.0], [1.0, 3.0]]
    """
    both = torch.stack([first, second])
    means = both.mean(dim=(2, 3, 4), keepdim=True)
    variances = (both - means).square().mean(dim=(2, 3, 4), keepdim=True)
    mean, deviation = means.mean(dim=0), (variances.mean(dim=0) + VARIANCE_EPSILON).sqrt()
    return (first - mean) / deviation, (second - mean) / deviation


def initialize_glorot(network: nn.Module) -> None:
    """Initialize all convolutions of `network` as TensorFlow does: Glorot-uniform weights and zero biases."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            assert layer.bias is not None
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
