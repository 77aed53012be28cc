"""The census distance on a GPU, in one pass and with no 49-channel images."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from solune.ops.census import RADIUS

BLOCK = 256  # pixels per program


@triton.jit
def _accumulate_census(  # type: ignore[no-untyped-def]
    first, second, gradient, out, size, width,  # noqa: ANN001
    RADIUS: tl.constexpr, BLOCK: tl.constexpr, BACKWARD: tl.constexpr,
) -> None:  # fmt: skip
    """Write the distance or, given its `gradient` (zero in the border), the gradient of `second`.

    The batch is indexed as one flat array. A window that wraps around belongs to a border pixel, which does not count.
    """
    center = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    is_valid = center < size
    image1, image2 = (
        tl.load(first + center, mask=is_valid, other=0.0),
        tl.load(second + center, mask=is_valid, other=0.0),
    )
    total = tl.zeros([BLOCK], tl.float32)
    for row in range(-RADIUS, RADIUS + 1):
        for column in range(-RADIUS, RADIUS + 1):
            neighbor = center + row * width + column
            is_readable = is_valid & (neighbor >= 0) & (neighbor < size)
            d1 = tl.load(first + neighbor, mask=is_readable, other=0.0) - image1
            d2 = tl.load(second + neighbor, mask=is_readable, other=0.0) - image2
            r2 = tl.rsqrt(0.81 + d2 * d2)
            error = d1 * tl.rsqrt(0.81 + d1 * d1) - d2 * r2
            scale = 0.1 + error * error
            if BACKWARD:  # Two pixels add the same term to each other's distance.
                weight = tl.load(gradient + center, mask=is_readable, other=0.0)
                weight += tl.load(gradient + neighbor, mask=is_readable, other=0.0)
                total += weight * (2 * 0.1 * 0.81) * error * r2 * r2 * r2 / (scale * scale)
            else:
                total += error * error / scale
    tl.store(out + center, total, mask=is_valid)


def _launch(first: Tensor, second: Tensor, gradient: Tensor | None) -> Tensor:
    out, backward = torch.empty_like(second), gradient is not None
    with torch.cuda.device_of(out):
        _accumulate_census[(triton.cdiv(out.numel(), BLOCK),)](
            first, second, gradient if backward else out, out, out.numel(), out.shape[-1], RADIUS, BLOCK, backward
        )
    return out


class CensusDistance(torch.autograd.Function):
    """The kernel for `solune.ops.census.compute_census_distance`."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        first, second = first.contiguous(), second.contiguous()
        ctx.save_for_backward(first, second)
        return _launch(first, second, None)[..., RADIUS:-RADIUS, RADIUS:-RADIUS]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        first, second = ctx.saved_tensors
        return None, _launch(first, second, F.pad(gradient, (RADIUS,) * 4).contiguous())
