"""Edge-aware refinement of a teacher's flow.

Self-training preserves the network's errors: blurred motion boundaries, thin objects merged with the background, and
wrong flow at occluded pixels. A Lucas-Kanade step and a local affine fit remove much of them on speckled scenes, where
every motion boundary is a color edge. Both use only the frames.
"""

import torch
from torch import Tensor

from solune.losses.masks import compute_in_bounds_mask
from solune.ops.filters import X_DIM, Y_DIM, compute_window_mean, correlate
from solune.ops.guided import compute_guided_sum
from solune.ops.resampling import resample
from solune.ops.sampling import make_pixel_grid

EDGE_COLOR_DISTANCE = 0.2  # the color distance above which two pixels belong to different objects
EDGE_GRADIENT = 0.06  # the gradient magnitude above which a pixel lies on an edge
CENTRAL_DIFFERENCE = (-0.5, 0, 0.5)

# The level of `compute_guided_sum`'s window, and the residual at which a pixel's weight is 1/4.
STEP_LEVEL, STEP_RESIDUAL_SCALE = 2, 0.01
FIT_LEVEL, FIT_RESIDUAL_SCALE = 4, 0.001
STEP_DAMPING = 1e-6 * 9**STEP_LEVEL  # added to the diagonal of the structure tensor
FIT_DAMPING = 4  # px², added to the variance of the positions: a small cluster of inliers does not determine a slope
MIN_CONFIDENCE = 1e-6  # keeps the fit defined in a window without inliers


@torch.no_grad()
def refine_within_edges(frame1: Tensor, frame2: Tensor, flow: Tensor) -> Tensor:
    """Refine flow without mixing vectors across color edges.

    Args:
        frame1: B×3×H×W in [0, 1]. It is also the guide image.
        frame2: B×3×H×W in [0, 1].
        flow: B×2×H×W, the initial estimate from `frame1` to `frame2`.

    Returns:
        The refined flow, B×2×H×W.
    """
    updated = flow + _compute_lucas_kanade_step(frame1, frame1 - resample(frame2, flow), compute_in_bounds_mask(flow))
    residual = compute_window_mean(_compute_residual(frame1 - resample(frame2, updated)), 1)
    confidence = compute_in_bounds_mask(updated) * _compute_robust_weight(residual, FIT_RESIDUAL_SCALE) + MIN_CONFIDENCE
    return _fit_local_affine_flow(updated, confidence, frame1)


def _compute_lucas_kanade_step(image: Tensor, difference: Tensor, in_bounds: Tensor) -> Tensor:
    """Return the flow update that explains `difference`, from non-edge pixels of similar color in `image`."""
    gradients = [correlate(image, CENTRAL_DIFFERENCE, dim) for dim in (X_DIM, Y_DIM)]
    non_edge = torch.cat(gradients, dim=1).square().sum(dim=1, keepdim=True) < EDGE_GRADIENT**2
    weight = in_bounds * non_edge * _compute_robust_weight(_compute_residual(difference), STEP_RESIDUAL_SCALE)
    dx, dy, error = (channels.mean(dim=1, keepdim=True) for channels in (*gradients, difference))
    products = torch.cat([dx * dx, dx * dy, dy * dy, dx * error, dy * error], dim=1)
    xx, xy, yy, xe, ye = compute_guided_sum(weight * products, image, STEP_LEVEL, EDGE_COLOR_DISTANCE).split(1, dim=1)
    return torch.cat(_solve_2x2(xx + STEP_DAMPING, xy, yy + STEP_DAMPING, xe, ye), dim=1)


def _fit_local_affine_flow(flow: Tensor, confidence: Tensor, guide: Tensor) -> Tensor:
    """Fit an affine model to `flow` at each pixel, weighted by `confidence` and by color similarity in `guide`.

    This follows EpicFlow's interpolation (Revaud et al. 2015).
    """
    grid = make_pixel_grid(flow)
    x, y = (grid - grid.mean(dim=(2, 3), keepdim=True)).split(1, dim=1)  # centered, to limit fp32 cancellation
    monomials = torch.cat([torch.ones_like(x), x, y, x * x, x * y, y * y], dim=1)
    weighted = confidence * flow
    moments = torch.cat([confidence * monomials, weighted, weighted * x, weighted * y], 1)
    sums = compute_guided_sum(moments, guide, FIT_LEVEL, EDGE_COLOR_DISTANCE)
    means = sums[:, 1:] / sums[:, :1]
    mean_x, mean_y, xx, xy, yy, mean_flow, flow_x, flow_y = means.split([1, 1, 1, 1, 1, 2, 2, 2], dim=1)
    slope_x, slope_y = _solve_2x2(
        xx - mean_x * mean_x + FIT_DAMPING,
        xy - mean_x * mean_y,
        yy - mean_y * mean_y + FIT_DAMPING,
        flow_x - mean_flow * mean_x,
        flow_y - mean_flow * mean_y,
    )
    return mean_flow + slope_x * (x - mean_x) + slope_y * (y - mean_y)


def _solve_2x2(xx: Tensor, xy: Tensor, yy: Tensor, rhs_x: Tensor, rhs_y: Tensor) -> tuple[Tensor, Tensor]:
    """Solve the symmetric system [[xx, xy], [xy, yy]] · s = (rhs_x, rhs_y) at each pixel."""
    determinant = xx * yy - xy * xy
    return (yy * rhs_x - xy * rhs_y) / determinant, (xx * rhs_y - xy * rhs_x) / determinant


def _compute_residual(difference: Tensor) -> Tensor:
    return difference.abs().mean(dim=1, keepdim=True)


def _compute_robust_weight(residual: Tensor, scale: float) -> Tensor:
    """Return the Geman-McClure weight of `residual`, which is 1/4 at `scale`."""
    return (1 + (residual / scale).square()).square().reciprocal()
