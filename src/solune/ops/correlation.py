"""Correlation lookup without an all-pairs volume, so time and memory are linear in the pixel count."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from solune.ops.dispatch import select_backend
from solune.ops.sampling import average_pool_2x, compute_target_points

PYRAMID_RADIUS = 4  # RAFT's


def correlate(first: Tensor, second: Tensor, points: Tensor, radius: int) -> Tensor:
    """Correlate each feature of `first` with `second` in windows around K points.

    Args:
        first: Query features, B×C×H×W.
        second: Target features, B×C×H'×W', treated as zero outside.
        points: Window centers (x, y) in `second`, B×K×2×H×W. They get no gradient.
        radius: The window's radius; its side is n = 2·radius + 1.

    Returns:
        B×(K·n²)×H×W: the dot products with the bilinear samples at point + (dx, dy), ordered by point, dx, dy.

    >>> first, second = torch.ones(1, 1, 1, 1), torch.tensor([10.0, 20.0]).view(1, 1, 1, 2)
    >>> point = torch.tensor([0.25, 0.0]).view(1, 1, 2, 1, 1)
    >>> correlate(first, second, point, radius=0).item()
    12.5
    """
    points = points.detach()
    if select_backend(first) == "numba":
        from solune.ops.cpu.correlation import Correlate

        return Correlate.apply(first, second, points, radius)
    # A window's samples share one fractional offset, so they are interpolated from products at integer positions.
    if select_backend(first) == "triton":
        from solune.ops.cuda.correlation import WindowProducts

        products = WindowProducts.apply(first, second, points.permute(0, 3, 4, 1, 2), radius)
        products = products.flatten(1, 2).permute(0, 2, 3, 4, 1)
    elif torch.is_grad_enabled():  # Recomputation is cheaper than storing 100 features per pixel.
        arguments = (first, second, points, radius)
        products = checkpoint(_compute_window_products, *arguments, use_reentrant=False, preserve_rng_state=False)
    else:
        products = _compute_window_products(first, second, points, radius)
    fraction_x, fraction_y = (points - points.floor()).flatten(3).unsqueeze(3).split(1, dim=2)
    # `torch.lerp` would be exported as several times more operations.
    left, right = products[:, :, :-1], products[:, :, 1:]
    products = torch.addcmul(left, fraction_x, right - left)
    top, bottom = products[:, :, :, :-1], products[:, :, :, 1:]
    products = torch.addcmul(top, fraction_y, bottom - top)
    return products.reshape(first.shape[0], -1, *first.shape[2:])


def _compute_window_products(first: Tensor, second: Tensor, points: Tensor, radius: int) -> Tensor:
    """Return the dot products at the integer positions around `points`, as B×K×columns×rows×(H·W)."""
    batch, channels, height, width = second.shape
    span = 2 * radius + 2
    # With `span` zeros on each side, clamping a window's corner keeps it in bounds and needs no mask.
    padded = F.pad(second, (span, span, span, span)).permute(0, 2, 3, 1)
    table_height, table_width = height + span + 1, width + 2 * span
    # An entry of the table holds the features of one column of a window.
    table = torch.cat([padded[:, row : row + table_height] for row in range(span)], dim=3).reshape(-1, span * channels)
    x, y = (points.floor().long() + (span - radius)).flatten(3).unbind(2)
    sample = torch.arange(batch, device=first.device).view(-1, 1, 1)
    corners = (sample * table_height + y.clamp(0, height + span)) * table_width + x.clamp(0, width + span)
    corners = corners.transpose(1, 2).flatten()
    point_count = points.shape[1]
    query = first.permute(0, 2, 3, 1).reshape(-1, channels, 1)
    with torch.autocast(first.device.type, enabled=False):
        columns = [
            table.index_select(0, corners + column).view(-1, point_count * span, channels) @ query
            for column in range(span)
        ]
    products = torch.cat(columns, dim=1).view(batch, -1, span * point_count * span).transpose(1, 2)
    return products.reshape(batch, span, point_count, span, -1).transpose(1, 2)


def count_lookup_channels(levels: int) -> int:
    """Return the channel count of the result of a `CorrelationPyramid` with `levels` levels."""
    return levels * (2 * PYRAMID_RADIUS + 1) ** 2


class CorrelationPyramid:
    """RAFT's lookup: correlation windows around each pixel's target in a pyramid of the second frame's features.

    Args:
        first: Features of the first frames, B×C×H×W.
        second: Features of the second frames.
        levels: The number of pyramid levels, each a 2×2 average of the previous one.
        radius: The window's radius on every level.

    >>> first, second = torch.rand(2, 1, 32, 8, 8)
    >>> CorrelationPyramid(first, second, levels=2)(torch.zeros(1, 2, 8, 8)).shape
    torch.Size([1, 162, 8, 8])
    """

    def __init__(self, first: Tensor, second: Tensor, levels: int, radius: int = PYRAMID_RADIUS) -> None:
        self.first = first.float() * first.shape[1] ** -0.5
        self.radius = radius
        self.levels = [second.float()]
        while len(self.levels) < levels:
            self.levels.append(average_pool_2x(self.levels[-1]))

    def __call__(self, flow: Tensor) -> Tensor:
        """Return the windows of all levels around the targets of `flow`, B×2×H×W."""
        points = compute_target_points(flow)[:, None]
        windows = [
            correlate(self.first, level, points / 2**index, self.radius) for index, level in enumerate(self.levels)
        ]
        return torch.cat(windows, dim=1)
