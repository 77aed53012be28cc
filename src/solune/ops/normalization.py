"""Normalization, fused with the ReLUs and the shortcut of a residual block."""

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.dispatch import LANES, select_backend, uses_inference_kernels

EPSILON = 1e-5


def normalize(
    image: Tensor,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    relu: bool,
    shortcut: Tensor | None = None,
    overwrite_input: bool = False,
) -> Tensor:
    """Return y = group_norm(image), or ReLU(y + shortcut) if there is a shortcut.

    Args:
        image: The input, B×C×H×W.
        groups: The number of channel groups.
        weight: The scale of each channel, if any.
        bias: The shift of each channel, if any.
        relu: Whether to apply ReLU to y, before the shortcut is added.
        shortcut: A map of the same shape as `image`.
        overwrite_input: Whether the result may reuse the memory of `image`.

    >>> normalize(torch.tensor([1.0, 3.0]).view(1, 1, 1, 2), 1, None, None, relu=True).round()
    tensor([[[[0., 1.]]]])
    """
    if image.shape[1] % LANES == 0 and select_backend(image, torch.bfloat16) == "numba":
        from solune.ops.cpu.normalization import Normalize

        return Normalize.apply(image, groups, weight, bias, relu, shortcut, _can_overwrite(overwrite_input))
    # On a GPU, autocast would turn the whole image into fp32. The statistics are summed in fp32 either way.
    weight, bias = (None if tensor is None else tensor.to(image.dtype) for tensor in (weight, bias))
    with torch.autocast(image.device.type, enabled=False):
        normalized = F.group_norm(image, groups, weight, bias, EPSILON)
    return rectify_and_add(normalized, relu, shortcut)


def normalize_frozen(
    image: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    relu: bool,
    shortcut: Tensor | None,
    overwrite_input: bool = False,
) -> Tensor:
    """Apply batch norm with stored statistics, fused like `normalize`.

    Args:
        image: The input, B×C×H×W.
        mean: The running mean of each channel.
        variance: The running variance of each channel.
        weight: The scale of each channel.
        bias: The shift of each channel.
        relu: Whether to apply ReLU before the shortcut is added.
        shortcut: A map to add, followed by ReLU.
        overwrite_input: Whether the result may reuse the memory of `image`.
    """
    if uses_inference_kernels(image, torch.bfloat16) and image.shape[1] % LANES == 0:
        from solune.ops.cpu.normalization import scale_and_shift

        gain = weight * (variance + EPSILON).rsqrt()
        return scale_and_shift(image, gain, bias - mean * gain, relu, shortcut, _can_overwrite(overwrite_input))
    return rectify_and_add(F.batch_norm(image, mean, variance, weight, bias, eps=EPSILON), relu, shortcut)


def _can_overwrite(overwrite_input: bool) -> bool:
    """Return `overwrite_input`, unless a backward pass needs the input or `torch.compile` plans the memory."""
    return overwrite_input and not torch.is_grad_enabled() and not torch.compiler.is_compiling()


def rectify_and_add(out: Tensor, relu: bool, shortcut: Tensor | None) -> Tensor:
    """Apply the operations that follow a norm.

    Args:
        out: The norm's result, which is modified in place.
        relu: Whether to apply ReLU first.
        shortcut: A map to add, followed by ReLU.
    """
    if relu:
        out = out.relu_()
    return out if shortcut is None else (out + shortcut).relu_()
