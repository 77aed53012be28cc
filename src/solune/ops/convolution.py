"""Convolution, fused with a residual addition and ReLU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.dispatch import LANES, select_backend, uses_inference_kernels

WINOGRAD_SIZES = ((3, 3), (1, 5), (5, 1))
# With fewer pixels than this for each input channel, loading the larger Winograd weights cancels the gain.
BF16_PIXELS_PER_CHANNEL = 4
POINTWISE_WIDTH = 6  # pixels that the 1×1 kernel processes at a time


def space_to_depth(image: Tensor, block_size: int = 2) -> Tensor:
    """Move blocks of pixels into the channels, ordered by row, then column, then channel.

    Args:
        image: B×C×H×W, with sides that are multiples of `block_size`.
        block_size: The side of a block in pixels.

    >>> space_to_depth(torch.arange(8).view(1, 2, 2, 2)).flatten().tolist()
    [0, 4, 1, 5, 2, 6, 3, 7]
    """
    batch, channels, height, width = image.shape
    rows, columns = height // block_size, width // block_size
    blocks = image.permute(0, 2, 3, 1).reshape(batch, rows, block_size, columns, block_size * channels).transpose(2, 3)
    return blocks.reshape(batch, rows, columns, block_size * block_size * channels).permute(0, 3, 1, 2)  # channels-last


class PackedConvolution:
    """A convolution that packs its weight for the kernels on first use. It is stale once the weight changes.

    Args:
        weight: The weight, as for `torch.nn.functional.conv2d`.
        bias: The bias, if any.
        stride: The stride along both axes.
        block_size: For a 1×1 weight, apply `space_to_depth` with this block size first.

    >>> box = PackedConvolution(torch.ones(1, 1, 3, 3))
    >>> box(torch.ones(1, 1, 2, 3)).round()
    tensor([[[[4., 6., 4.],
              [4., 6., 4.]]]])
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None, stride: int = 1, block_size: int = 1) -> None:
        self.weight, self.bias, self.stride, self.block_size = weight, bias, stride, block_size
        self._packed_weight: Any = None  # the weight in its kernel's layout, created on first use
        self._cast_parameters: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}

    def __call__(self, image: Tensor, *, add: Tensor | None = None, relu: bool = False) -> Tensor:
        """Return weight * image + bias + add, with zero padding of half the kernel size.

        Args:
            image: The input, B×C×H×W.
            add: A map of the result's shape to add.
            relu: Whether to apply ReLU last.
        """
        output_channels, _, rows, columns = self.weight.shape
        if self._can_use_kernels(image, add):
            if (rows, columns) in WINOGRAD_SIZES and _is_winograd_faster(image):
                return self._convolve_winograd(image, add, relu)
            if (
                (rows, columns) == (1, 1)
                and self.bias is not None
                and _is_pointwise_faster(image, self.block_size, output_channels)
            ):
                return self._convolve_pointwise(image, self.bias, add, relu)
        weight, bias = self._get_cast_parameters()
        if self.block_size > 1:  # the equivalent strided convolution
            weight = weight.reshape(output_channels, self.block_size, self.block_size, -1).permute(0, 3, 1, 2)
        out = F.conv2d(image, weight, bias, self.stride * self.block_size, (rows // 2, columns // 2))
        if add is not None:
            out = out.add_(add)
        return out.relu_() if relu else out

    def _get_cast_parameters(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and bias. In CPU inference, cache their cast to the compute dtype and layout."""
        if torch.compiler.is_compiling() or not uses_inference_kernels(self.weight):
            return self.weight, self.bias
        dtype = _get_compute_dtype()
        if dtype not in self._cast_parameters:
            weight = self.weight.to(dtype, memory_format=torch.channels_last)
            self._cast_parameters[dtype] = weight, None if self.bias is None else self.bias.to(dtype)
        return self._cast_parameters[dtype]

    def _can_use_kernels(self, image: Tensor, add: Tensor | None) -> bool:
        """Return whether `image` and `add` have the expected shapes, since kernels check no bounds."""
        if select_backend(self.weight) != "numba" or self.stride != 1 or image.ndim != 4 or not image.is_cpu:
            return False
        batch, channels, height, width = image.shape
        output_channels, input_channels = self.weight.shape[:2]
        output_shape = (batch, output_channels, height // self.block_size, width // self.block_size)
        return channels * self.block_size**2 == input_channels and (add is None or add.shape == output_shape)

    def _convolve_winograd(self, image: Tensor, add: Tensor | None, relu: bool) -> Tensor:
        from solune.ops.cpu.convolution import WinogradConvolution, WinogradWeights

        if self._packed_weight is None:
            self._packed_weight = WinogradWeights(self.weight)
        dtype = _get_compute_dtype()
        add = None if add is None else add.to(dtype)
        if not torch.is_grad_enabled():  # Avoid the overhead of autograd on small maps.
            return self._packed_weight.apply(image.to(dtype), self.bias, add, relu)
        return WinogradConvolution.apply(image.to(dtype), self.weight, self.bias, add, relu, self._packed_weight)

    def _convolve_pointwise(self, image: Tensor, bias: Tensor, add: Tensor | None, relu: bool) -> Tensor:
        from solune.ops.cpu import pointwise

        if self._packed_weight is None:
            self._packed_weight = pointwise.pack_weight(self.weight)
        add = None if add is None else add.float()
        return pointwise.convolve(image.float(), self._packed_weight, bias, add, relu, self.block_size)


def _get_compute_dtype() -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32


def _is_winograd_faster(image: Tensor) -> bool:
    """Return whether to use Winograd on `image`. In inference it also beats direct bf16, except with AMX."""
    if _get_compute_dtype() == torch.bfloat16:
        is_large = image.numel() >= BF16_PIXELS_PER_CHANNEL * image.shape[1] ** 2
        return is_large and not torch.is_grad_enabled() and not torch.cpu._is_amx_tile_supported()
    return _get_compute_dtype() == torch.float32


def _is_pointwise_faster(image: Tensor, block_size: int, output_channels: int) -> bool:
    is_wide = image.shape[3] >= block_size * POINTWISE_WIDTH and output_channels >= LANES
    return is_wide and not torch.is_grad_enabled() and _get_compute_dtype() == torch.float32
