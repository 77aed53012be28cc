"""A Lucas-Kanade step on small patches, for the sub-pixel accuracy that correlation at 1/4 resolution lacks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.dispatch import select_backend
from solune.ops.sampling import warp

CELL_SIZE = 4  # side of a patch in pixels
ALIGNMENT_CHANNELS = 2 + 3 + 1
DAMPING = 0.01  # relative to the mean squared gradient of an image with unit contrast
ERROR_DAMPING = 0.1  # per squared residual, so that a wrong match gives a small step


def align_patches(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """Compute a damped Lucas-Kanade step for each 4×4 patch of `first`.

    Args:
        first: Contrast images of the first frames, B×1×4H×4W.
        second: The same for the second frames, which may have another size.
        flow: One vector per patch, B×2×H×W, in units of patches.

    Returns:
        B×6×H×W, without gradient: the least-squares correction (x, y) in pixels, the structure tensor (xx, xy, yy)
        divided by its damped trace, and the RMS residual.

    >>> ramp = torch.arange(12.0).expand(1, 1, 12, 12)
    >>> u, v = align_patches(ramp, ramp - 0.25, torch.zeros(1, 2, 3, 3))[0, :2, 1, 1]
    >>> f"{u:.2f}, {abs(v):.2f}"
    '0.25, 0.00'
    """
    first, second, flow = first.detach(), second.detach(), flow.detach()
    if select_backend(flow) == "numba":
        from solune.ops.cpu import alignment as kernels

        return kernels.align_patches(first, second, flow)
    xx, xy, yy, xe, ye, ee = _compute_patch_moments(first, second, flow).unbind(1)
    damping = DAMPING + ERROR_DAMPING * ee
    damped_xx, damped_yy = xx + damping, yy + damping
    determinant = damped_xx * damped_yy - xy * xy
    trace = damped_xx + damped_yy
    u = (damped_yy * xe - xy * ye) / determinant
    v = (damped_xx * ye - xy * xe) / determinant
    return torch.stack([u, v, xx / trace, xy / trace, yy / trace, ee.sqrt()], dim=1)


def _compute_patch_moments(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """Return each patch's means of the products xx, xy, yy, xe, ye, ee of the gradients (x, y) and the residual (e)."""
    error = first - warp(second, F.interpolate(CELL_SIZE * flow, scale_factor=CELL_SIZE))
    padded = F.pad(first, (1, 1, 1, 1), mode="replicate")
    dx = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
    dy = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
    products = (dx * dx, dx * dy, dy * dy, dx * error, dy * error, error * error)
    return torch.cat([F.avg_pool2d(product, CELL_SIZE) for product in products], dim=1)
