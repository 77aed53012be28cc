"""Convolutions, norms and residual stages.

A layer here can fuse the addition and the ReLU that follow it, so a forward hook receives the output after those. An
output that a hook received is never modified in place.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from torch import Tensor, nn

from solune.errors import SoluneError
from solune.networks.weight_cache import get_packed_weights
from solune.ops.convolution import PackedConvolution
from solune.ops.normalization import normalize, normalize_frozen, rectify_and_add
from solune.ops.upsampling import count_mask_channels

Norm = Literal["instance", "batch", "group"]

CHANNELS_PER_GROUP = 8
HEAD_CHANNELS = 256
MASK_GAIN = 0.25  # RAFT's, which balances the mask's gradient against the flow's

BILINEAR_UPSAMPLING_ABLATION = {
    "bilinear-upsampling": {"upsampling": "bilinear"}
}  # an ablation of context-based upsampling


def uses_context_upsampling(upsampling: str) -> bool:
    """Return whether the option `upsampling` selects masks that are computed from the context, called guides.

    Raises:
        SoluneError: If it is neither "context" nor "bilinear".
    """
    if upsampling not in ("context", "bilinear"):
        raise SoluneError(f"upsampling: expected 'context' or 'bilinear', got {upsampling!r}")
    return upsampling == "context"


def has_forward_hooks(module: nn.Module) -> bool:
    """Return whether a forward hook or pre-hook applies to `module`."""
    global_hooks = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return bool(module._forward_hooks or module._forward_pre_hooks or global_hooks)


class Conv(nn.Conv2d):
    """A convolution with a bias and zero padding of half its kernel size.

    Args:
        input_channels: The channel count of the input.
        output_channels: The channel count of the output.
        kernel_size: One side, or (rows, columns).
        stride: The stride along both axes.
        block_size: For a 1×1 kernel, apply `space_to_depth` with this block size first.

    >>> import torch
    >>> Conv(3, 8, 1, block_size=2)(torch.rand(1, 3, 4, 6), relu=True).shape
    torch.Size([1, 8, 2, 3])
    """

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int = 1,
        block_size: int = 1,
    ) -> None:
        rows, columns = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        super().__init__(
            input_channels * block_size**2, output_channels, kernel_size, stride, (rows // 2, columns // 2)
        )
        self.block_size = block_size

    def forward(self, image: Tensor, *, add: Tensor | None = None, relu: bool = False) -> Tensor:
        """Return the convolution of `image`, plus `add`, and rectified if `relu`."""
        return self.get_packed()(image, add=add, relu=relu)

    def get_packed(self) -> PackedConvolution:
        """Return the convolution with the current weights, from the cache if they are unchanged."""
        return get_packed_weights(self, self._pack_weights)

    def _pack_weights(self) -> PackedConvolution:
        return PackedConvolution(self.weight, self.bias, self.stride[0], self.block_size)


class GroupNorm(nn.GroupNorm):
    def forward(
        self, image: Tensor, shortcut: Tensor | None = None, relu: bool = False, overwrite_input: bool = False
    ) -> Tensor:
        """See `solune.ops.normalization.normalize` for the arguments."""
        return normalize(image, self.num_groups, self.weight, self.bias, relu, shortcut, overwrite_input)


class BatchNorm(nn.BatchNorm2d):
    def forward(
        self, image: Tensor, shortcut: Tensor | None = None, relu: bool = False, overwrite_input: bool = False
    ) -> Tensor:
        """See `solune.ops.normalization.normalize_frozen` for the arguments."""
        if self.training:
            return rectify_and_add(super().forward(image), relu, shortcut)
        assert self.running_mean is not None and self.running_var is not None
        statistics = self.running_mean, self.running_var
        return normalize_frozen(image, *statistics, self.weight, self.bias, relu, shortcut, overwrite_input)


class ConvNormActivation(nn.Module):
    """A convolution, a norm and ReLU.

    Args:
        input_channels: The channel count of the input.
        output_channels: The channel count of the output.
        kernel_size: The side of the convolution's kernel.
        stride: The convolution's stride.
        norm: The kind of normalization.
        groups: The group count of a group norm. The default is one group per 8 channels.
    """

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        kernel_size: int,
        stride: int,
        norm: Norm,
        groups: int | None = None,
    ) -> None:
        super().__init__()
        self.conv = Conv(input_channels, output_channels, kernel_size, stride)
        self.norm: BatchNorm | GroupNorm
        if norm == "batch":
            self.norm = BatchNorm(output_channels)
        elif norm == "instance":  # as a group norm, which unlike InstanceNorm2d keeps the channels-last layout
            self.norm = GroupNorm(output_channels, output_channels, affine=False)
        else:
            self.norm = GroupNorm(groups or output_channels // CHANNELS_PER_GROUP, output_channels)

    def forward(self, image: Tensor, shortcut: Tensor | None = None, relu: bool = True) -> Tensor:
        """Convolve and normalize `image`, and rectify if `relu`. Then add `shortcut`, if any, and rectify again."""
        overwrite_input = not (has_forward_hooks(self.conv) or has_forward_hooks(self.norm))
        return self.norm(self.conv(image), shortcut, relu, overwrite_input)


@contextmanager
def freeze_batch_norm_stats(network: nn.Module) -> Iterator[None]:
    """Keep the running statistics of the batch norms in `network` fixed. They still use the batch's statistics."""
    momenta = {norm: norm.momentum for norm in network.modules() if isinstance(norm, nn.BatchNorm2d)}
    for norm in momenta:
        norm.momentum = 0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum


class ResidualBlock(nn.Module):
    """Two convolutions with norms, and a shortcut unless only the width changes. The arguments are as for a stage."""

    def __init__(self, input_channels: int, output_channels: int, stride: int, norm: Norm) -> None:
        super().__init__()
        self.first = ConvNormActivation(input_channels, output_channels, 3, stride, norm)
        self.second = ConvNormActivation(output_channels, output_channels, 3, 1, norm)
        self.shortcut = ConvNormActivation(input_channels, output_channels, 1, stride, norm) if stride > 1 else None
        self.keeps_width = input_channels == output_channels

    def forward(self, image: Tensor) -> Tensor:
        if self.shortcut is not None:
            return self.second(self.first(image), self.shortcut(image, relu=False))
        return self.second(self.first(image), image if self.keeps_width else None)


def build_stage(input_channels: int, output_channels: int, stride: int, norm: Norm) -> nn.Sequential:
    """Return two residual blocks, of which the first changes the width and the resolution.

    Args:
        input_channels: The channel count of the input.
        output_channels: The channel count of the output.
        stride: The stride of the first block.
        norm: The kind of normalization.
    """
    return nn.Sequential(
        ResidualBlock(input_channels, output_channels, stride, norm),
        ResidualBlock(output_channels, output_channels, 1, norm),
    )


class PlainBlock(nn.Module):
    """A residual block of `width` channels without norms.

    It is initialized as the identity, so adding it to a trained network does not change the output.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Conv(width, width, 3)
        self.second = Conv(width, width, 3)
        nn.init.kaiming_normal_(self.first.weight, nonlinearity="relu")
        for parameter in self.second.parameters():
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> Tensor:
        return self.second(self.first(image, relu=True), add=image)


class Head(nn.Module):
    """A 3×3 convolution of `input_channels` and ReLU, then a `kernel_size` convolution to `output_channels`."""

    def __init__(self, input_channels: int, output_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.hidden = Conv(input_channels, HEAD_CHANNELS, 3)
        self.output = Conv(HEAD_CHANNELS, output_channels, kernel_size)

    def forward(self, state: Tensor) -> Tensor:
        return self.output(self.hidden(state, relu=True))


class MaskHead(Head):
    """Computes the logits for convex upsampling by `factor` from `input_channels` channels."""

    def __init__(self, input_channels: int, factor: int) -> None:
        super().__init__(input_channels, count_mask_channels(factor), 1)

    def forward(self, state: Tensor) -> Tensor:
        return MASK_GAIN * super().forward(state)
