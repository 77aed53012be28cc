"""The displacement and strain of one frame relative to a reference frame, at the reference's coordinates.

The frame is first warped back by a prediction, which is the result of the frame before. The estimator then has only
the increment to find, however large the deformation has grown, and errors do not accumulate, since every frame is
matched with the reference itself.
"""

from collections.abc import Callable

import cv2
import numpy as np
from scipy import ndimage

from solune.analysis.fields.blocks import (
    average_blocks,
    interpolate_blocks,
    make_pixel_grid,
    repeat_blocks,
    sample_image,
)
from solune.analysis.fields.dense import DenseField, flag_vectors
from solune.analysis.fields.evidence import compare_frames, find_blank_blocks
from solune.analysis.fields.outliers import Flag
from solune.analysis.fields.strain import STRAIN_COMPONENTS, compute_strain, find_cracks
from solune.analysis.fields.subsets import fit_subsets

MAX_PASSES = 3  # of the estimator for one frame
_MAX_INCREMENT_GRADIENT = 0.02  # a pass that finds more rotation or strain than this is followed by another
_MIN_VALID_FRACTION = 0.01  # of the blocks; with fewer, the prediction stays as it was
_MIN_WEIGHT_UNCERTAINTY = 0.001  # px: keeps the weights of the strain fit finite

FlowFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def measure_displacement(
    reference: np.ndarray, frame: np.ndarray, prediction: np.ndarray, estimate_flow: FlowFunction
) -> tuple[DenseField, np.ndarray]:
    """Return the displacement of a frame from the reference, and the prediction for the next frame.

    Args:
        reference: float32 H×W, with NaN where it has no data.
        frame: The same, of the deformed frame.
        prediction: The expected displacement of the blocks, R×C×2 in px with y down.
        estimate_flow: Returns the H×W×2 flow between two such images, and its H×W uncertainty.
    """
    pixels = make_pixel_grid(reference.shape)
    is_blank = repeat_blocks(find_blank_blocks(reference), reference.shape)
    for _ in range(MAX_PASSES):
        predicted_flow, warped = np.ascontiguousarray(interpolate_blocks(prediction, reference.shape)), frame
        if prediction.any():
            warped = cv2.remap(frame, pixels + predicted_flow, None, cv2.INTER_CUBIC, borderValue=np.nan)
        increment, uncertainty = estimate_flow(reference, warped)
        field = flag_vectors(increment, uncertainty, compare_frames(reference, warped, increment))
        field.flags[is_blank] |= int(Flag.LOW_EVIDENCE)
        flow = increment + sample_image(predicted_flow, pixels + np.nan_to_num(increment))
        is_valid = _find_valid_blocks(field)
        if is_valid.mean() < _MIN_VALID_FRACTION:
            break
        update = _extrapolate_blocks(average_blocks(flow) - prediction, is_valid)
        prediction = _smooth_blocks(prediction + update, is_valid)
        if _compute_typical_gradient(increment, is_valid) < _MAX_INCREMENT_GRADIENT:
            break
    return DenseField(flow, field.flags, field.scalars), prediction


def add_strain(
    field: DenseField, frames: tuple[np.ndarray, np.ndarray] | None, window_size: float, aspect: float = 1.0
) -> DenseField:
    """Return a displacement field with the scalars `STRAIN_COMPONENTS`, after refining it with `fit_subsets`.

    Args:
        field: The result of `measure_displacement`.
        frames: The reference and the deformed frame, or None to skip the refinement.
        window_size: The side of the strain window, in px.
        aspect: The width of a pixel divided by its height.
    """
    size, flow, pixel_uncertainty = field.flags.shape, field.flow, field.scalars["uncertainty"]
    displacement, uncertainty = average_blocks(flow), average_blocks(pixel_uncertainty)
    is_valid = _find_valid_blocks(field)
    is_continuous = is_valid & ~find_cracks(displacement, is_valid)
    if frames is not None and is_continuous.any():
        displacement, fit_uncertainty = fit_subsets(*frames, _extrapolate_blocks(displacement, is_valid), is_continuous)
        is_fitted = ~np.isnan(fit_uncertainty)
        uncertainty = np.where(is_fitted, fit_uncertainty, uncertainty).astype(np.float32)
        is_fitted_pixel = repeat_blocks(is_fitted, size)
        flow = np.where(is_fitted_pixel[..., None], interpolate_blocks(displacement, size), flow)
        pixel_uncertainty = np.where(is_fitted_pixel, repeat_blocks(uncertainty, size), pixel_uncertainty)
    strain = compute_strain(displacement, uncertainty.clip(_MIN_WEIGHT_UNCERTAINTY), is_continuous, window_size, aspect)
    scalars = {name: repeat_blocks(values, size) for name, values in strain.items()}
    return DenseField(flow, field.flags, field.scalars | scalars | {"uncertainty": pixel_uncertainty})


def create_reference_field(reference: np.ndarray) -> DenseField:
    """Return the field of the reference frame itself, which is zero by definition.

    Args:
        reference: float32 H×W, with NaN where it has no data.
    """
    is_missing = np.isnan(reference)
    zeros = np.where(is_missing, np.nan, np.float32(0))
    scalars = dict.fromkeys(("uncertainty", *STRAIN_COMPONENTS), zeros) | {"correlation": zeros + 1}
    return DenseField(np.dstack([zeros, zeros]), np.multiply(is_missing, Flag.NO_DATA, dtype=np.int8), scalars)


def _find_valid_blocks(field: DenseField) -> np.ndarray:
    return average_blocks(field.flags != 0) == 0


def _compute_typical_gradient(flow: np.ndarray, is_valid: np.ndarray) -> float:
    """Return the median norm of the gradient of H×W×2 `flow` over the blocks in `is_valid`."""
    derivatives = [average_blocks(cv2.Sobel(flow, -1, *order, ksize=1, scale=0.5)) for order in ((1, 0), (0, 1))]
    return float(np.median(np.linalg.norm(np.nan_to_num(np.dstack(derivatives)[is_valid]), axis=-1)))


def _fit_affine_trend(vectors: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the affine field that fits R×C×2 `vectors` best where `is_valid`."""
    basis = np.dstack([np.ones(is_valid.shape), *np.indices(is_valid.shape)])
    return basis @ np.linalg.lstsq(basis[is_valid], vectors[is_valid])[0]


def _extrapolate_blocks(vectors: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Fill R×C×2 `vectors` outside `is_valid` with the affine trend plus the nearest valid deviation from it."""
    trend = _fit_affine_trend(vectors, is_valid)
    rows, columns = ndimage.distance_transform_edt(~is_valid, return_distances=False, return_indices=True)
    return trend + (vectors - trend)[rows, columns]


def _smooth_blocks(vectors: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Remove detail from R×C×2 `vectors` that the estimator could not undo, but keep their affine trend and cracks."""
    trend = _fit_affine_trend(vectors, is_valid)
    deviations = [cv2.medianBlur(component, 5) for component in cv2.split((vectors - trend).astype(np.float32))]
    return (trend + cv2.GaussianBlur(cv2.merge(deviations), (0, 0), 1)).astype(np.float32)
