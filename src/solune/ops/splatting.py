"""Forward splatting along a flow."""

from torch import Tensor

from solune.ops.dispatch import select_backend


def compute_range_map(points: Tensor) -> Tensor:
    """Splat a 1 bilinearly at each of the B×2×H×W `points`, and return the sums as B×1×H×W, without gradient.

    >>> import torch
    >>> x, y = [0.5, 1.0], [0.0, 0.0]
    >>> compute_range_map(torch.tensor([x, y]).view(1, 2, 1, 2))
    tensor([[[[0.5000, 1.5000]]]])
    """
    points = points.detach()
    batch, _, height, width = points.shape
    # A border of 1 pixel at the top and left, and 2 at the bottom and right, receives the out-of-bounds points.
    accumulator = points.new_zeros(batch, height + 3, width + 3)
    if select_backend(points) == "numba":
        from solune.ops.cpu.splatting import splat_ones

        splat_ones(batch, points.contiguous(), accumulator)
    else:
        _splat_ones(points, accumulator)
    return accumulator[:, None, 1:-2, 1:-2]


def _splat_ones(points: Tensor, accumulator: Tensor) -> None:
    """Add a 1 at each point to `accumulator`, whose pixel (1, 1) is the origin."""
    _, rows, columns = accumulator.shape
    x, y = (points.nan_to_num(-1) + 1).flatten(2).unbind(1)
    x, y = x.clamp(0, columns - 2), y.clamp(0, rows - 2)
    fraction_x, fraction_y = x.frac(), y.frac()
    corner = y.long() * columns + x.long()
    for row, vertical in enumerate((1 - fraction_y, fraction_y)):
        for column, horizontal in enumerate((1 - fraction_x, fraction_x)):
            accumulator.flatten(1).scatter_add_(1, corner + (row * columns + column), vertical * horizontal)
