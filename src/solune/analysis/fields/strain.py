"""Green-Lagrange strain from a displacement field on blocks."""

import cv2
import numpy as np

from solune.analysis.fields.blocks import BLOCK_SIZE
from solune.analysis.fields.local_fit import NORMAL_MATRIX_INDICES, sum_moments

STRAIN_COMPONENTS = ("strain_xx", "strain_yy", "strain_xy")
DEFAULT_STRAIN_WINDOW = 36  # px
MIN_STRAIN_WINDOW = 3 * BLOCK_SIZE  # px
# The points of a fit must spread this fraction of a full window's standard deviation in every direction.
_MIN_RELATIVE_SPREAD = 0.3

# A crack is a second difference of the displacement, over `_CRACK_STEP`, that exceeds both thresholds.
_CRACK_STEP = 2  # blocks
_MIN_CRACK_OPENING = 0.3  # px
_MIN_CRACK_TO_MEDIAN_RATIO = 5  # to the median second difference, which noise and smooth curvature determine


def compute_strain(
    displacement: np.ndarray, uncertainty: np.ndarray, is_valid: np.ndarray, window_size: float, aspect: float = 1.0
) -> dict[str, np.ndarray]:
    """Return the Green-Lagrange tensor E = (FᵀF − I) / 2, with y up, from a weighted linear fit around each block.

    Args:
        displacement: R×C×2, in px with y down, at the blocks of the reference frame.
        uncertainty: R×C, in px. Each block is weighted by its inverse square.
        is_valid: bool R×C. No fit extends across an invalid block.
        window_size: The side of the fit's window, in px.
        aspect: The width of a pixel divided by its height.

    Returns:
        R×C arrays by the names in `STRAIN_COMPONENTS`; NaN at invalid blocks and where too few blocks are visible.

    >>> x = np.tile(4.0 * np.arange(5), (5, 1))
    >>> strain = compute_strain(np.dstack([0.1 * x, 0 * x]), np.ones((5, 5)), np.ones((5, 5), bool), 20)
    >>> round(float(strain["strain_xx"][2, 2]), 6)
    0.105
    """
    weights = 1 / np.square(uncertainty, dtype=np.float64)
    planes = np.stack([weights, weights * displacement[..., 0], weights * displacement[..., 1]])
    moments = sum_moments(planes, is_valid, window_size)
    moments /= moments[0, :, :1].copy()
    centroid = moments[0, :, 1:3]
    covariance = moments[0][:, NORMAL_MATRIX_INDICES[1:, 1:]] - centroid[:, :, None] * centroid[:, None, :]
    cross_covariance = (moments[1:, :, 1:3] - moments[1:, :, :1] * centroid).swapaxes(0, 1)  # N × (u, v) × (x, y)

    _, min_variance = compute_eigenvalues(covariance[:, 0, 0], covariance[:, 1, 1], covariance[:, 0, 1])
    full_spread = min(window_size, DEFAULT_STRAIN_WINDOW) / np.sqrt(12)
    is_determined = min_variance > (_MIN_RELATIVE_SPREAD * full_spread) ** 2
    gradient = np.full(covariance.shape, np.nan)
    gradient[is_determined] = cross_covariance[is_determined] @ np.linalg.inv(covariance[is_determined])

    deformation = np.eye(2) + gradient * [[1, -aspect], [-1 / aspect, 1]]  # to square pixels with y up
    tensor = np.full((*is_valid.shape, 2, 2), np.nan, np.float32)
    tensor[is_valid] = (deformation.mT @ deformation - np.eye(2)) / 2
    return dict(zip(STRAIN_COMPONENTS, (tensor[..., 0, 0], tensor[..., 1, 1], tensor[..., 0, 1]), strict=True))


def compute_principal_strains(xx: np.ndarray, yy: np.ndarray, xy: np.ndarray) -> dict[str, np.ndarray]:
    """Return `strain_major`, `strain_minor` and `strain_angle`, the major axis in degrees counterclockwise from x.

    Args:
        xx: The normal strain along x.
        yy: The normal strain along y.
        xy: The tensor's shear component, which is half the engineering shear strain.
    """
    major, minor = compute_eigenvalues(xx, yy, xy)
    return {"strain_major": major, "strain_minor": minor, "strain_angle": np.degrees(np.arctan2(2 * xy, xx - yy)) / 2}


def compute_eigenvalues(xx: np.ndarray, yy: np.ndarray, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the larger and the smaller eigenvalue of symmetric 2×2 matrices.

    Args:
        xx: The first diagonal element.
        yy: The second diagonal element.
        xy: The off-diagonal element.
    """
    mean, radius = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    return mean + radius, mean - radius


def find_cracks(displacement: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return bool R×C, true in a band around each discontinuity of the displacement.

    Args:
        displacement: R×C×2, in px, of an estimator that preserves motion edges.
        is_valid: bool R×C. Invalid blocks are not compared.
    """
    step = _CRACK_STEP
    padded = np.pad(
        np.where(is_valid[..., None], displacement, np.nan),
        ((step, step), (step, step), (0, 0)),
        constant_values=np.nan,
    )
    inner = np.s_[step:-step]
    vertical = padded[: -2 * step, inner] + padded[2 * step :, inner] - 2 * padded[inner, inner]
    horizontal = padded[inner, : -2 * step] + padded[inner, 2 * step :] - 2 * padded[inner, inner]
    curvature = np.fmax(np.linalg.norm(vertical, axis=-1), np.linalg.norm(horizontal, axis=-1))
    if np.isnan(curvature).all():
        return np.zeros_like(is_valid)
    is_crack = curvature > max(_MIN_CRACK_OPENING, _MIN_CRACK_TO_MEDIAN_RATIO * np.nanmedian(curvature))
    # The second difference changes sign on the crack itself, so close the gap between its two lobes.
    return cv2.morphologyEx(is_crack.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)).view(bool)
