"""The Winograd kernels as a differentiable operation."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from solune.ops.convolution import WINOGRAD_SIZES
from solune.ops.cpu import winograd
from solune.ops.cpu.launch import to_nchw, to_nhwc
from solune.ops.cpu.matmul import BLOCK_ROWS
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, pad_to_lanes
from solune.ops.cpu.winograd_transforms import TILE_SIZE, make_weight_matrix

# Large enough to amortize loading the weights, and small enough to stay in the cache.
TILES_PER_BLOCK = 24
TILES_PER_GRADIENT_BLOCK = 96

THREADS_AT_IMPORT = torch.get_num_threads()  # for `torch.compile`, which cannot trace this call


# The weight transform, points × taps, for each kernel size.
WEIGHT_TRANSFORMS = {
    (rows, columns): np.kron(make_weight_matrix(rows), make_weight_matrix(columns)).astype(np.float32)
    for rows, columns in WINOGRAD_SIZES
}


class WinogradWeights:
    """`weight` in the Winograd domain. The kernels' maps are B×H×W×C, with C padded to a multiple of `LANES`."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach()
        self.outputs, self.inputs, *self.size = weight.shape
        self.taps = [tuple(range(-(side // 2), side // 2 + 1)) for side in self.size]
        self.transform = torch.from_numpy(WEIGHT_TRANSFORMS[weight.shape[2], weight.shape[3]])
        self.point_count = len(self.transform)
        self._adjoint: WinogradWeights | None = None

        padded = self.weight.flatten(2)
        if self.inputs % LANES or self.outputs % LANES:
            padded = F.pad(padded, (0, 0, 0, -self.inputs % LANES, 0, -self.outputs % LANES))
        by_tap = padded.unflatten(0, (-1, LANES)).permute(3, 0, 2, 1).flatten(1)
        with torch.autocast("cpu", enabled=False):
            self.transformed = self.transform @ by_tap

    def get_adjoint(self) -> "WinogradWeights":
        """Return the transposed convolution, which propagates a gradient from the output to the input."""
        adjoint = self._adjoint or WinogradWeights(self.weight.transpose(0, 1).flip(2, 3))
        if not torch.compiler.is_compiling():  # which forbids side effects in a backward pass
            self._adjoint = adjoint
        return adjoint

    def apply(self, image: Tensor, bias: Tensor | None, addend: Tensor | None, relu: bool) -> Tensor:
        """Return the convolution of `image` plus `bias` and `addend`, rectified if `relu`. Maps are B×C×H×W here."""
        image = pad_to_lanes(to_nhwc(image))
        bias = pad_to_lanes(self.weight.new_zeros(self.outputs) if bias is None else bias)
        addend = image.new_empty(0, 0, 0, 0) if addend is None else pad_to_lanes(to_nhwc(addend))
        out = allocate_output(image, *image.shape[:3], bias.numel())
        scratch = (
            self._get_scratch_size(TILES_PER_BLOCK, image),
            self._get_scratch_size(TILES_PER_BLOCK, out),
            winograd.PATCH_SIZE,
        )
        tile_count = self._count_tiles(image)
        winograd.convolve(
            tile_count, image, self.transformed, *self.taps, bias, addend, relu, out, TILES_PER_BLOCK, *scratch
        )
        return to_nchw(out if self.outputs == bias.numel() else out[..., : self.outputs])

    def compute_weight_gradient(self, image: Tensor, gradient: Tensor) -> Tensor:
        """Return the weight's gradient, given the input `image` and the output's `gradient`."""
        tile_count = self._count_tiles(image)
        threads = THREADS_AT_IMPORT if torch.compiler.is_compiling() else torch.get_num_threads()
        part_count = max(1, min(threads, tile_count // BLOCK_ROWS))
        rows = image.shape[3] + -image.shape[3] % BLOCK_ROWS
        parts = image.new_empty(part_count, self.point_count, gradient.shape[3] // LANES, rows, LANES)
        block = min(TILES_PER_GRADIENT_BLOCK, tile_count)
        scratch = self._get_scratch_size(block, image), self._get_scratch_size(block, gradient), winograd.PATCH_SIZE
        winograd.compute_weight_gradient(part_count, image, gradient, *self.taps, tile_count, parts, block, *scratch)
        by_tap = self.transform.T.repeat(1, part_count) @ parts.flatten(0, 1).flatten(1)  # which also sums the parts
        weight = by_tap.view(*self.size, -1, rows, LANES).permute(2, 4, 0, 1, 3).flatten(0, 1)
        return to_nchw(weight[: self.outputs, :, :, : self.inputs])

    def _count_tiles(self, image: Tensor) -> int:
        batch, height, width, _ = image.shape
        tile_height, tile_width = (TILE_SIZE if taps > 1 else 1 for taps in self.size)
        return batch * math.ceil(height / tile_height) * math.ceil(width / tile_width)

    def _get_scratch_size(self, block: int, image: Tensor) -> int:
        """Return the floats in `block` transformed tiles. Each plane is padded to avoid cache set conflicts."""
        return self.point_count * (block * image.shape[3] + LANES)


class WinogradConvolution(torch.autograd.Function):
    """The kernel for `PackedConvolution`. `weight` is passed only so that it gets its gradient."""

    @staticmethod
    def forward(
        ctx: Any, image: Tensor, weight: Tensor, bias: Tensor | None, addend: Tensor | None, relu: bool,
        packed: WinogradWeights,
    ) -> Tensor:  # fmt: skip
        image = pad_to_lanes(to_nhwc(image))
        # Detached so that it is no view, and callers may modify it in place.
        out = packed.apply(to_nchw(image), bias, addend, relu).detach()
        ctx.packed = packed
        ctx.save_for_backward(image, out if relu else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        image, rectified = ctx.saved_tensors
        if rectified is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        padded = pad_to_lanes(to_nhwc(gradient))
        needs_image, needs_weight, needs_bias, needs_addend, *_ = ctx.needs_input_grad
        return (
            ctx.packed.get_adjoint().apply(to_nchw(padded), None, None, False) if needs_image else None,
            ctx.packed.compute_weight_gradient(image, padded) if needs_weight else None,
            padded.flatten(0, 2).sum(0)[: ctx.packed.outputs] if needs_bias else None,
            gradient if needs_addend else None,
            None,
            None,
        )
