"""Exhaustive search for weighted templates, with a prior on their position."""

import numpy as np
from scipy import fft

from solune.tracking.matching import MIN_CONTRAST, Gaussians

BRIGHTNESS_INVARIANCE = 0.95  # the fraction of a difference in mean brightness that is ignored
ERROR_FLOOR = 0.02  # of a template's variance: errors below this are equally good, so the prior picks a repetition
LIKELIHOOD_WEIGHT = 1.5  # of the log squared error, against the prior
POSTERIOR_SHARPNESS = 4.0
MIN_AMBIGUITY = 0.3  # px²


def search_templates(templates: np.ndarray, weights: np.ndarray, regions: np.ndarray, priors: np.ndarray) -> Gaussians:
    """Return each template's most probable whole-pixel offset, and the variance of the posterior around it.

    Args:
        templates: float32 N×C×T×T.
        weights: float32 N×T×T, which sum to 1 for each template.
        regions: float32 N×C×S×S, in which to search. S − T is even.
        priors: The N variances of the offsets from the centers of `regions`, in px².
    """
    errors = compute_error_maps(templates, weights, regions)
    count, side, _ = errors.shape
    offsets = np.arange(side, dtype=np.float32) - side // 2
    floor = MIN_CONTRAST / 4 + ERROR_FLOOR * compute_contrast(templates, weights)
    costs = LIKELIHOOD_WEIGHT * np.log(errors + floor[:, None, None])
    costs += np.log1p((offsets[:, None] ** 2 + offsets**2) / (2 * priors[:, None, None]))  # Student's t: heavy tails

    rows, columns = np.divmod(costs.reshape(count, -1).argmin(axis=1), side)
    best = np.column_stack([offsets[columns], offsets[rows]])
    posterior = np.exp(POSTERIOR_SHARPNESS * (costs.min(axis=(1, 2), keepdims=True) - costs))
    squared_x, squared_y = (offsets - best.T[..., None]) ** 2
    moments = (posterior.sum(axis=1) * squared_x + posterior.sum(axis=2) * squared_y).sum(axis=1)
    return Gaussians(best, MIN_AMBIGUITY + moments / posterior.sum(axis=(1, 2)))


def compute_contrast(patches: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the variance of each of the N×C×T×T `patches` under its T×T `weights`, averaged over the channels."""
    deviations = patches - np.einsum("nchw,nhw->nc", patches, weights)[..., None, None]
    return np.asarray(np.einsum("nchw,nhw->n", deviations**2, weights) / patches.shape[1])


def compute_squared_error(differences: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the error that the search minimizes, given N×C×T×T `differences` of patches and N×T×T `weights`."""
    mean, mean_square = (np.einsum("nhw,nhw->n", (differences**power).mean(axis=1), weights) for power in (1, 2))
    return np.asarray(mean_square - BRIGHTNESS_INVARIANCE * mean**2)


def compute_error_maps(templates: np.ndarray, weights: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return `compute_squared_error` for each position of `templates` in `regions`, through Fourier transforms."""
    region_size = regions.shape[-1]
    side = region_size - templates.shape[-1] + 1

    def transform_kernel(kernel: np.ndarray) -> np.ndarray:
        # One axis at a time, so that the rows of zero padding are not transformed.
        return np.asarray(fft.fft(fft.rfft(kernel, region_size), region_size, axis=-2).conj())

    def transform_back(spectrum: np.ndarray) -> np.ndarray:
        return np.asarray(fft.irfft(fft.ifft(spectrum, axis=-2)[:, :side], region_size)[..., :side])

    weighted = templates * weights[:, None]
    weight_spectra, region_spectra = transform_kernel(weights), fft.rfft2(regions)
    cross_terms = (region_spectra * transform_kernel(weighted)).mean(axis=1)
    mean_squares = transform_back(fft.rfft2((regions**2).mean(axis=1)) * weight_spectra - 2 * cross_terms)
    mean_squares += (weighted * templates).mean(axis=1).sum(axis=(1, 2), keepdims=True)
    means = transform_back(region_spectra.mean(axis=1) * weight_spectra)
    means -= weighted.mean(axis=1).sum(axis=(1, 2), keepdims=True)
    return np.asarray(np.maximum(mean_squares - BRIGHTNESS_INVARIANCE * means**2, 0))
