"""The correlation lookup on a GPU: a program takes a block of points, and reads their windows from the features."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

TILE = 1024  # points × channels that a program holds at a time


@triton.jit(do_not_specialize=["total", "pixels", "count", "height", "width"])  # or each size would compile again
def _lookup(  # type: ignore[no-untyped-def]
    first, second, points, products, grad_first, grad_second, total, pixels, count, height, width,  # noqa: ANN001
    CHANNELS: tl.constexpr, PADDED: tl.constexpr, POINTS: tl.constexpr, RADIUS: tl.constexpr, BACKWARD: tl.constexpr,
) -> None:  # fmt: skip
    """Write the products at the windows' integer positions or, given their gradient, add that of both features.

    There are `total` points: `count` for each of the `pixels` of each map in `first`. `products` is cells × points.
    """
    point = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    is_valid = point < total
    pixel = point // count
    channel = tl.arange(0, PADDED)[None, :]
    query_mask = is_valid[:, None] & (channel < CHANNELS)
    query_offset = pixel[:, None] * CHANNELS + channel
    query = tl.load(first + query_offset, mask=query_mask, other=0.0)

    # Far outside, and NaN, become a number that fits an integer and is still outside.
    x = tl.load(points + 2 * point, mask=is_valid, other=0.0)
    y = tl.load(points + 2 * point + 1, mask=is_valid, other=0.0)
    left = tl.floor(tl.where(tl.abs(x) < 1e6, x, -1e6)).to(tl.int32) - RADIUS
    top = tl.floor(tl.where(tl.abs(y) < 1e6, y, -1e6)).to(tl.int32) - RADIUS

    side: tl.constexpr = 2 * RADIUS + 2
    first_row = pixel // pixels * height
    results = products + point
    grad_query = tl.zeros([POINTS, PADDED], tl.float32)
    for cell in range(side * side):
        column = left + cell // side
        row = top + cell % side
        in_bounds = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        target_mask = query_mask & in_bounds[:, None]
        target_offset = ((first_row + row) * width + column)[:, None] * CHANNELS + channel
        gathered = tl.load(second + target_offset, mask=target_mask, other=0.0)
        if BACKWARD:
            gradient = tl.load(results, mask=is_valid, other=0.0)[:, None]
            grad_query += gradient * gathered
            tl.atomic_add(grad_second + target_offset, gradient * query, mask=target_mask, sem="relaxed")
        else:
            tl.store(results, tl.sum(gathered * query, axis=1), mask=is_valid)
        results += total
    if BACKWARD:
        tl.atomic_add(grad_first + query_offset, grad_query, mask=query_mask, sem="relaxed")


def _launch(first: Tensor, second: Tensor, points: Tensor, products: Tensor, *gradients: Tensor) -> None:
    total, channels = points.shape[:4].numel(), first.shape[3]
    padded = triton.next_power_of_2(channels)
    block_size = max(1, TILE // padded)
    sizes = (total, first.shape[1:3].numel(), points.shape[3], *second.shape[1:3])
    constants = (channels, padded, block_size, len(products) // 2 - 1, bool(gradients))
    with torch.cuda.device_of(first):
        _lookup[(triton.cdiv(total, block_size),)](
            first, second, points, products, *(gradients or (first, second)), *sizes, *constants
        )


class WindowProducts(torch.autograd.Function):
    """The kernel for `solune.ops.correlation._compute_window_products`."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, points: Tensor, radius: int) -> Tensor:
        first, second = (features.permute(0, 2, 3, 1).contiguous() for features in (first, second))
        points = points.contiguous()
        ctx.save_for_backward(first, second, points)
        side = 2 * radius + 2
        products = first.new_empty(side, side, *points.shape[:4])  # so that a program writes neighboring addresses
        _launch(first, second, points, products)
        return products.movedim((0, 1), (4, 5))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        first, second, points = ctx.saved_tensors
        grad_first, grad_second = torch.zeros_like(first), torch.zeros_like(second)
        _launch(first, second, points, gradient.movedim((4, 5), (0, 1)).contiguous(), grad_first, grad_second)
        return grad_first.permute(0, 3, 1, 2), grad_second.permute(0, 3, 1, 2), None, None
