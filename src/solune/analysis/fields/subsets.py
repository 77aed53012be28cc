"""Subset-based digital image correlation: Gauss-Newton fits of an affine displacement around each block.

Each iteration warps the whole deformed frame once. The linearized equations are summed per block and then per subset,
so the cost is independent of the subsets' overlap.
"""

import cv2
import numpy as np
from scipy import ndimage

from solune.analysis.fields.blocks import BLOCK_SIZE, average_blocks, interpolate_blocks, make_pixel_grid
from solune.analysis.fields.local_fit import NORMAL_MATRIX_INDICES, sum_moments

SUBSET_SIZE = 28  # px
MAX_ITERATIONS = 6
TOLERANCE = 0.002  # px: the iterations end when 90 % of the updates are smaller

_PREFILTER_SIGMA = 0.7  # px: removes aliased detail, which biases the displacement towards whole pixels
_SPLINE_ORDER = 5  # cubic interpolation triples the bias on fine speckle
_BRIGHTNESS_SIGMA = 4.0  # px: variations slower than this are illumination
_BORDER_WIDTH = 2  # px along the frame's border, where the filters read extrapolated values
_DERIVATIVE_KERNEL = np.array([[1, -8, 0, 8, -1]], np.float32) / 12
_NOISE_CORRELATION_AREA = 5.0  # px²: the prefilter correlates the noise of this many pixels
_MIN_UNCERTAINTY = 0.001  # px: about the bias of the interpolation
_MAX_UNCERTAINTY = 0.2  # px: a less certain fit does not replace the initial displacement
_DAMPING = 1e-6  # of the normal matrix's diagonal, so that it is always invertible
_TENSOR_INDICES = np.array([[0, 1], [1, 2]])  # of (xx, xy, yy) in a symmetric 2×2 matrix


def fit_subsets(
    reference: np.ndarray, deformed: np.ndarray, initial: np.ndarray, is_valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refine a displacement field to about a thousandth of a pixel, where the noise permits.

    Args:
        reference: float32 H×W, with NaN where it has no data.
        deformed: The same, of the deformed frame.
        initial: The R×C×2 displacement of the blocks, in px with y down. It is finite, and within about 0.5 px.
        is_valid: bool R×C. No subset extends across an invalid block.

    Returns:
        The R×C×2 displacement, and its R×C uncertainty in px. Where no subset could be fitted, the displacement is
        `initial` and the uncertainty is NaN.
    """
    template, target = _prefilter_frame(reference), _prefilter_frame(deformed)
    coefficients = ndimage.spline_filter(np.nan_to_num(target), _SPLINE_ORDER, output=np.float32)
    pixels = make_pixel_grid(reference.shape)
    displacement, uncertainty = initial.astype(np.float64), np.full(is_valid.shape, np.nan)
    for _ in range(MAX_ITERATIONS if is_valid.any() else 0):
        points = pixels + interpolate_blocks(displacement, reference.shape)
        warped = ndimage.map_coordinates(
            coefficients, points.transpose(2, 0, 1)[::-1], order=_SPLINE_ORDER, prefilter=False, mode="mirror"
        )
        warped[np.isnan(cv2.remap(target, points, None, cv2.INTER_LINEAR, borderValue=np.nan))] = np.nan
        fitted, uncertainty[is_valid] = _solve_subsets(_linearize_match(template, warped, displacement), is_valid)

        fitted = np.where(uncertainty[is_valid, None] < _MAX_UNCERTAINTY, fitted, initial[is_valid])
        updates = np.linalg.norm(fitted - displacement[is_valid], axis=-1)
        displacement[is_valid] = fitted
        if np.percentile(updates, 90) < TOLERANCE:
            break
    is_fitted = uncertainty < _MAX_UNCERTAINTY
    uncertainty = np.hypot(uncertainty, _estimate_curvature_bias(displacement, is_fitted))
    return displacement, np.where(is_fitted, np.hypot(uncertainty, _MIN_UNCERTAINTY), np.nan)


def _prefilter_frame(frame: np.ndarray) -> np.ndarray:
    """Return `frame` blurred and with zero mean, and NaN along its border and around missing pixels."""
    is_finite = np.isfinite(frame)
    blurred = cv2.GaussianBlur(frame - (frame[is_finite].mean() if is_finite.any() else 0), (5, 5), _PREFILTER_SIGMA)
    blurred[:_BORDER_WIDTH] = blurred[-_BORDER_WIDTH:] = np.nan
    blurred[:, :_BORDER_WIDTH] = blurred[:, -_BORDER_WIDTH:] = np.nan
    return blurred


def _linearize_match(template: np.ndarray, warped: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    """Return 7×R×C: S (xx, xy, yy) and b (x, y) of each block's equation S·u = b, its residual energy and coverage."""
    has_data = np.isfinite(template + warped)
    coverage = cv2.GaussianBlur(has_data.astype(np.float32), (0, 0), _BRIGHTNESS_SIGMA).clip(min=1e-3)

    def subtract_brightness(image: np.ndarray) -> np.ndarray:
        return image - cv2.GaussianBlur(np.where(has_data, image, 0), (0, 0), _BRIGHTNESS_SIGMA) / coverage

    template, warped = subtract_brightness(template), subtract_brightness(warped)
    gradient_x, gradient_y = (cv2.filter2D(template, -1, k) for k in (_DERIVATIVE_KERNEL, _DERIVATIVE_KERNEL.T))
    has_data &= np.isfinite(gradient_x + gradient_y)
    template, warped, gradient_x, gradient_y = (
        np.where(has_data, image, 0) for image in (template, warped, gradient_x, gradient_y)
    )
    template_energy, warped_energy = (
        cv2.GaussianBlur(average_blocks(image**2), (0, 0), SUBSET_SIZE / BLOCK_SIZE / 2) for image in (template, warped)
    )
    gain = np.sqrt(template_energy / np.where(warped_energy > 0, warped_energy, np.inf))
    residual = warped * interpolate_blocks(gain, template.shape) - template

    gradients = (gradient_x, gradient_y)
    products = [average_blocks(gradients[i] * gradients[j]) for i, j in ((0, 0), (0, 1), (1, 1))]
    structure = np.stack(products, axis=-1)[..., _TENSOR_INDICES]
    slope = np.stack([average_blocks(gradient * residual) for gradient in gradients], axis=-1)[..., None]
    # The gradients are in reference coordinates, and the displacement is in those of the deformed frame.
    inverse = _invert_deformation_gradient(displacement)
    structure = inverse.mT @ structure @ inverse
    right_side = (structure @ displacement[..., None] - inverse.mT @ slope)[..., 0]
    return np.stack(
        [
            *(structure[..., 0, 0], structure[..., 0, 1], structure[..., 1, 1]),
            *(right_side[..., 0], right_side[..., 1]),
            *(average_blocks(residual**2), average_blocks(has_data)),
        ]
    )


def _invert_deformation_gradient(displacement: np.ndarray) -> np.ndarray:
    """Return R×C×2×2: the inverse of I + ∇`displacement`, kept finite where the field folds over."""
    padded = np.pad(displacement, ((1, 1), (1, 1), (0, 0)), mode="reflect", reflect_type="odd")
    (du_dy, dv_dy), (du_dx, dv_dx) = np.moveaxis(np.gradient(padded, BLOCK_SIZE, axis=(0, 1)), -1, 1)[..., 1:-1, 1:-1]
    determinant = np.maximum((1 + du_dx) * (1 + dv_dy) - du_dy * dv_dx, 0.05)
    return np.moveaxis(np.array([[1 + dv_dy, -du_dy], [-dv_dx, 1 + du_dx]]) / determinant, (0, 1), (2, 3))


def _solve_subsets(equations: np.ndarray, is_valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the N×2 displacement and the N standard errors at the valid blocks, from `_linearize_match`'s result."""
    moments = sum_moments(equations, is_valid, SUBSET_SIZE)
    # The unknowns are u, ∂u/∂x, ∂u/∂y, v, ∂v/∂x and ∂v/∂y.
    matrix = moments[_TENSOR_INDICES][..., NORMAL_MATRIX_INDICES].transpose(2, 0, 3, 1, 4).reshape(-1, 6, 6)
    diagonal = np.einsum("nii->ni", matrix)
    diagonal += _DAMPING * diagonal * [0, 1, 1, 0, 1, 1] + 1e-12 * diagonal.sum(axis=1, keepdims=True) + 1e-30
    right_sides = np.zeros((len(matrix), 6, 3))
    right_sides[..., 0] = moments[3:5, :, :3].swapaxes(0, 1).reshape(-1, 6)
    right_sides[:, 0, 1] = right_sides[:, 3, 2] = 1  # selects the variances of u and v from the inverse
    solution = np.linalg.solve(matrix, right_sides)

    block_count = moments[6, :, 0]
    noise_variance = moments[5, :, 0] / np.where(block_count > 2, block_count, np.nan)
    variance = noise_variance * _NOISE_CORRELATION_AREA / BLOCK_SIZE**2 * (solution[:, 0, 1] + solution[:, 3, 2])
    return solution[:, ::3, 0], np.sqrt(np.abs(variance))


def _estimate_curvature_bias(displacement: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
    """Return the R×C error, in px, of describing a curved field by affine subsets; 0 beside blocks without a fit."""
    side = SUBSET_SIZE // BLOCK_SIZE
    is_interior = cv2.erode(is_fitted.view(np.uint8), np.ones((side, side), np.uint8), borderValue=0)
    return is_interior * np.linalg.norm(cv2.blur(displacement, (side, side)) - displacement, axis=-1)
