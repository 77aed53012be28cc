"""Group normalization, forward and backward: one pass for the statistics, and one for all the rest.

Maps are B×H×W×C, with C a multiple of the vector length. In every kernel a job is a row of the batch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from solune.ops.cpu.launch import Array, Output, kernel, to_nchw, to_nhwc
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, load, maximum, splat, store, where_positive
from solune.ops.normalization import EPSILON


@kernel
def _compute_moments(begin: int, end: int, image: Array, means: Output, squares: Output) -> None:
    """Take each row's and channel's mean, and its sum of squares about that, while the row is in the cache."""
    _, _, width, channels = image.shape
    for row in range(begin, end):
        for channel in range(0, channels, LANES):
            start, mean, squared_deviations = row * width * channels + channel, splat(0), splat(0)
            for column in range(width):
                mean += load(image, start + column * channels)
            mean = mean / splat(width)
            for column in range(width):
                deviation = load(image, start + column * channels) - mean
                squared_deviations += deviation * deviation
            store(means, row * channels + channel, mean)
            store(squares, row * channels + channel, squared_deviations)


@kernel
def _scale_and_shift(
    begin: int, end: int, image: Array, gain: Array, shift: Array, relu: bool, shortcut: Array, out: Output
) -> None:
    """Scale and shift each sample's channels, and add the shortcut if it is not empty."""
    _, height, width, channels = image.shape
    for row in range(begin, end):
        for pixel in range(row * width, (row + 1) * width):
            for channel in range(0, channels, LANES):
                offset, channel_offset = pixel * channels + channel, row // height * channels + channel
                value = load(image, offset) * load(gain, channel_offset) + load(shift, channel_offset)
                if relu:
                    value = maximum(value, splat(0))
                store(out, offset, maximum(value + load(shortcut, offset), splat(0)) if shortcut.size else value)


@kernel
def _sum_gradients(
    begin: int, end: int, gradient: Array, image: Array, gain: Array, shift: Array, relu: bool, mean: Array,
    gradient_sums: Output, weighted_sums: Output,
) -> None:  # fmt: skip
    """Sum each row's and channel's gradient, unweighted and weighted by `image` − `mean`."""
    _, height, width, channels = image.shape
    for row in range(begin, end):
        for channel in range(0, channels, LANES):
            channel_offset, gradient_sum, weighted_sum = row // height * channels + channel, splat(0), splat(0)
            for pixel in range(row * width, (row + 1) * width):
                value, grad_value = load(image, pixel * channels + channel), load(gradient, pixel * channels + channel)
                if relu:
                    grad_value = where_positive(
                        value * load(gain, channel_offset) + load(shift, channel_offset), grad_value
                    )
                gradient_sum += grad_value
                weighted_sum += grad_value * (value - load(mean, channel_offset))
            store(gradient_sums, row * channels + channel, gradient_sum)
            store(weighted_sums, row * channels + channel, weighted_sum)


@kernel
def _compute_image_gradient(
    begin: int, end: int, gradient: Array, image: Array, gain: Array, shift: Array, relu: bool, image_gain: Array,
    constant: Array, out: Output,
) -> None:  # fmt: skip
    """Fill `out` with gain · gradient + image_gain · image + constant."""
    _, height, width, channels = image.shape
    for row in range(begin, end):
        for pixel in range(row * width, (row + 1) * width):
            for channel in range(0, channels, LANES):
                offset, channel_offset = pixel * channels + channel, row // height * channels + channel
                value, grad_value = load(image, offset), load(gradient, offset)
                if relu:
                    grad_value = where_positive(
                        value * load(gain, channel_offset) + load(shift, channel_offset), grad_value
                    )
                store(
                    out,
                    offset,
                    grad_value * load(gain, channel_offset)
                    + value * load(image_gain, channel_offset)
                    + load(constant, channel_offset),
                )


def scale_and_shift(
    image: Tensor, gain: Tensor, shift: Tensor, relu: bool, shortcut: Tensor | None, in_place: bool
) -> Tensor:
    """Return `gain` · `image` + `shift`, per channel or per sample and channel.

    `relu` and `shortcut` are as in `solune.ops.normalization.normalize`. With `in_place`, the result overwrites
    `image`.
    """
    batch, channels, height, width = image.shape
    gain, shift = (part.float().view(-1, channels).expand(batch, -1).contiguous() for part in (gain, shift))
    addend = image.new_empty(0, 0, 0, 0) if shortcut is None else to_nhwc(shortcut.to(image.dtype).expand_as(image))
    source = to_nhwc(image)
    out = source if in_place else allocate_output(image, batch, height, width, channels)
    _scale_and_shift(batch * height, source, gain, shift, relu, addend, out)
    return to_nchw(out)


class Normalize(torch.autograd.Function):
    """The kernel for `solune.ops.normalization.normalize`. Statistics are B×1×groups×(channels in a group, or 1)."""

    @staticmethod
    def forward(
        ctx: Any, image: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, relu: bool,
        shortcut: Tensor | None, in_place: bool,
    ) -> Tensor:  # fmt: skip
        source = to_nhwc(image)
        batch, height, width, _ = source.shape
        means, squares = _allocate_row_statistics(source, groups)
        _compute_moments(batch * height, source, means, squares)
        mean = means.mean(dim=(1, 3), keepdim=True)
        variance = (squares / width + (means - mean).square()).mean(dim=(1, 3), keepdim=True)
        inverse_std = (variance + EPSILON).rsqrt()
        gain = inverse_std * (torch.ones_like(means[0, 0]) if weight is None else weight.view(groups, -1))
        shift = (0 if bias is None else bias.view(groups, -1)) - mean * gain
        result = scale_and_shift(to_nchw(source), gain, shift, relu, shortcut, in_place)
        ctx.relu = relu
        ctx.save_for_backward(source, mean, inverse_std, gain, shift, None if shortcut is None else result)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        source, mean, inverse_std, gain, shift, result = ctx.saved_tensors
        if result is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, result, 0)
        batch, height, width, _ = source.shape
        common = batch * height, to_nhwc(gradient), source, gain, shift, ctx.relu
        rows = _allocate_row_statistics(source, gain.shape[2])
        _sum_gradients(*common, mean.expand_as(gain).contiguous(), *rows)
        gradient_sums, weighted_sums = rows.sum(dim=2, keepdim=True)
        # Every pixel also moves its group's mean and variance, which adds a term that is linear in the image.
        grad_mean, grad_variance = ((gain * sums).mean(dim=3, keepdim=True) for sums in (gradient_sums, weighted_sums))
        count = height * width
        image_gain = (-grad_variance * inverse_std.square() / count).expand_as(gain).contiguous()
        out = allocate_output(source, *source.shape)
        _compute_image_gradient(*common, image_gain, -grad_mean / count - image_gain * mean, out)
        grad_weight = (weighted_sums * inverse_std).sum(dim=0).flatten()
        grad_bias = gradient_sums.sum(dim=0).flatten()
        gradients = to_nchw(out), None, grad_weight, grad_bias, None, gradient, None
        return tuple(value if needed else None for value, needed in zip(gradients, ctx.needs_input_grad, strict=True))


def _allocate_row_statistics(image: Tensor, groups: int) -> Tensor:
    """Return an uninitialized 2×B×H×groups×(C/groups) tensor for two statistics of `image`."""
    batch, height, _, channels = image.shape
    return torch.empty(2, batch, height, groups, channels // groups, dtype=torch.float32, device="cpu")
