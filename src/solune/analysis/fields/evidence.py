"""The local match between two frames under a flow, and where it is no evidence of that flow."""

from dataclasses import dataclass

import cv2
import numpy as np

from solune.analysis.fields.blocks import average_blocks, interpolate_blocks, make_pixel_grid
from solune.analysis.fields.strain import compute_eigenvalues
from solune.footage.missing import inpaint_missing, missing_pixels

MAX_UNCERTAINTY = 0.6  # px: beyond this, errors of over 1 px become frequent
MIN_CORRELATION = 0.2
# Where the frames match well, a vector may be less certain: by `MAX_UNCERTAINTY` plus this fraction of its magnitude.
_MIN_STRONG_CORRELATION = 0.6
_MIN_WIDE_CORRELATION = 0.35
_MAX_RELATIVE_UNCERTAINTY = 0.2
# On an edge, the component across it is measured however uncertain the vector is.
_MIN_EDGE_CORRELATION = 0.9
_MAX_EDGE_EIGENVALUE_RATIO = 0.02  # of the structure tensor

_MIN_CLOSE_CORRELATION = 0.85
_MAX_LIMITED_UNCERTAINTY = 3.0  # px: a larger one may stand for a false match, as on a periodic pattern
_UNCERTAINTY_PER_RESIDUAL_SHIFT = 0.28
_MIN_UNCERTAINTY_LIMIT = 0.01  # px

_MAX_BLANK_ENERGY = 0.02  # of the upper quartile of the squared gradient

_NOISE_SIGMA = 1.0  # px
# Both windows are truncated at 5×5 blocks, since the tail of a strong edge would outweigh the noise in a hole.
_KERNEL_SIZE = (5, 5)
_BRIGHTNESS_SIGMA = 1.0  # blocks
_WINDOW_SIGMA = 1.5  # blocks
_WIDE_WINDOW_SIZE = 9  # blocks


@dataclass(frozen=True, eq=False)
class FrameComparison:
    """The result of `compare_frames`. The R×C arrays are per block, and are means over a Gaussian window."""

    correlation: np.ndarray  # R×C: normalized cross-correlation after warping; 0 where a frame is constant
    wide_correlation: np.ndarray  # R×C: its mean over about 40 px, in which chance matches cancel
    residual_shift: np.ndarray  # R×C: the shift in px, in the least textured direction, that would cause the residual
    is_edge: np.ndarray  # bool R×C: the gradients have one direction
    has_target: np.ndarray  # bool H×W: the vector ends on data of the second frame
    difference: float  # mean squared difference of the frames without warping
    residual: float  # the same after warping


def convert_to_gray(frame: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Return a new float32 H×W image of a frame's intensity, with NaN where it has no data.

    Args:
        frame: H×W or H×W×3.
        mask: bool H×W, true at further pixels to set to NaN.
    """
    pixels = np.ma.getdata(frame).astype(np.float32)
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    for is_missing in (missing_pixels(frame), mask):
        if is_missing is not None:
            gray[is_missing] = np.nan
    return gray


def compare_frames(first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> FrameComparison:
    """Compare the textures of two frames under a flow.

    Args:
        first: float32 H×W, with NaN where it has no data.
        second: The same, of the second frame.
        flow: float32 H×W×2, in px with y down. It may be NaN.
    """
    texture, second_texture = _extract_texture(first), _extract_texture(second)
    points = cv2.patchNaNs(make_pixel_grid(first.shape) + flow, -1e4)
    # The replicated border keeps vectors that end on the outer half of a border pixel.
    warped = cv2.remap(second_texture, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    is_inside = cv2.inRange(points, (-0.5, -0.5), (first.shape[1] - 0.5, first.shape[0] - 0.5)) > 0
    has_target = is_inside & ~np.isnan(warped)
    difference = cv2.norm(cv2.patchNaNs(texture - second_texture, 0), cv2.NORM_L2SQR) / first.size

    gradient_x, gradient_y = (
        cv2.patchNaNs(cv2.Sobel(texture, -1, *order, ksize=1, scale=0.5), 0) for order in ((1, 0), (0, 1))
    )
    is_ignored = ~has_target | np.isnan(texture)
    texture[is_ignored] = warped[is_ignored] = 0
    energy, warped_energy, covariance, xx, yy, xy = (
        cv2.GaussianBlur(average_blocks(left * right), _KERNEL_SIZE, _WINDOW_SIGMA)
        for left, right in (
            *((texture, texture), (warped, warped), (texture, warped)),
            *((gradient_x, gradient_x), (gradient_y, gradient_y), (gradient_x, gradient_y)),
        )
    )
    norm = np.sqrt(energy) * np.sqrt(warped_energy)
    major, minor = compute_eigenvalues(xx, yy, xy)
    correlation = covariance / np.where(norm > 0, norm, np.inf)
    return FrameComparison(
        correlation=correlation,
        wide_correlation=cv2.blur(correlation, (_WIDE_WINDOW_SIZE, _WIDE_WINDOW_SIZE)),
        residual_shift=np.sqrt(2 * np.abs(1 - correlation) * energy / np.where(minor > 0, minor, np.nan)),
        is_edge=minor < _MAX_EDGE_EIGENVALUE_RATIO * major,
        has_target=has_target,
        difference=difference,
        residual=cv2.norm(texture, warped, cv2.NORM_L2SQR) / first.size,
    )


def compute_uncertainty_limit(comparison: FrameComparison, uncertainty: np.ndarray) -> np.ndarray:
    """Return the R×C upper limit that a close match sets on the uncertainty, in px; infinite elsewhere.

    The uncertainty model must allow for motion edges wherever the flow varies quickly, as turbulence does. A small
    residual on texture in both directions rules out a large error.

    Args:
        comparison: Of the two frames under the flow.
        uncertainty: The model's, R×C in px.
    """
    is_close = (comparison.wide_correlation > _MIN_CLOSE_CORRELATION) & (uncertainty < _MAX_LIMITED_UNCERTAINTY)
    limit = np.hypot(_UNCERTAINTY_PER_RESIDUAL_SHIFT * comparison.residual_shift, _MIN_UNCERTAINTY_LIMIT)
    return np.where(is_close & ~np.isnan(limit), limit, np.inf)


def find_low_evidence(comparison: FrameComparison, vectors: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
    """Return bool R×C, true at the blocks where no component of the flow is measured.

    Args:
        comparison: Of the two frames under the flow.
        vectors: The flow of the blocks, R×C×2 in px.
        uncertainty: R×C, in px.
    """
    is_reliable = (uncertainty < MAX_UNCERTAINTY) & (comparison.correlation > MIN_CORRELATION)
    relaxed_limit = MAX_UNCERTAINTY + _MAX_RELATIVE_UNCERTAINTY * np.hypot(vectors[..., 0], vectors[..., 1])
    is_consistent = np.minimum(comparison.wide_correlation, comparison.correlation) > _MIN_WIDE_CORRELATION
    is_reliable |= (uncertainty < relaxed_limit) & ((comparison.correlation > _MIN_STRONG_CORRELATION) | is_consistent)
    is_matched_edge = comparison.is_edge & (comparison.correlation > _MIN_EDGE_CORRELATION)
    return ~(is_reliable | is_matched_edge)


def find_blank_blocks(image: np.ndarray) -> np.ndarray:
    """Return bool R×C, true in areas of at least 3×3 blocks that have far less detail than most of an image.

    This outlines a hole in a speckled specimen more closely than the correlation's window can.

    Args:
        image: float32 H×W, with NaN where it has no data.
    """
    blurred = cv2.GaussianBlur(image, (3, 3), 0)
    slope_x, slope_y = (cv2.Sobel(blurred, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
    energy = average_blocks(slope_x**2 + slope_y**2)
    is_blank = energy <= _MAX_BLANK_ENERGY * np.percentile(np.nan_to_num(energy), 75)
    return cv2.morphologyEx(is_blank.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(bool)


def _extract_texture(image: np.ndarray) -> np.ndarray:
    """Return `image` band-pass filtered. It stays NaN where it is, and a constant image gives exactly zero."""
    is_missing = np.isnan(image)
    filled = inpaint_missing(image, is_missing) if is_missing.any() else image
    filled = filled - filled.flat[0]
    brightness = cv2.GaussianBlur(average_blocks(filled), _KERNEL_SIZE, _BRIGHTNESS_SIGMA)
    texture = cv2.GaussianBlur(filled, (5, 5), _NOISE_SIGMA) - interpolate_blocks(brightness, image.shape)
    texture[is_missing] = np.nan
    return texture
