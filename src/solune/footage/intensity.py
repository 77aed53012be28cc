"""Mapping the two frames of a pair, of any dtype, to a common intensity scale from 0 to 1."""

import math

import numpy as np

from solune.footage.missing import FILL_DISTANCE_RATIO, inpaint_missing, missing_pixels

MIN_SAMPLE_SIZE = 2**18  # pixels per frame from which the range is computed
OUTLIER_FRACTION = 0.001  # of the values, at either end
MIN_OUTLIER_COUNT = 64  # trimmed at either end even if they exceed OUTLIER_FRACTION, as in a small frame
MAX_RANGE_IN_SIGMAS = 100  # noise standard deviations to which sparse signal may widen the range
MIN_SIGNAL_FRACTION = 0.05  # of the values that must lie off a plateau for it to be excluded
MIN_SPAN_IN_SIGMAS = 10  # a smaller span may be noise alone
MEDIAN_DIFFERENCE_IN_SIGMAS = 0.954  # median absolute difference of two samples of Gaussian noise


def compute_intensity_range(frame1: np.ndarray, frame2: np.ndarray) -> tuple[float, float]:
    """Return the values that map to 0 and 1: (0, 255) for uint8, otherwise a robust range of both frames.

    Missing data and hot pixels are excluded. Sparse signal, such as a few dim particles on noise, is included.

    Args:
        frame1: The first frame, H×W or H×W×C.
        frame2: The second frame.

    >>> frame = np.array([[-9999, 2.0, 3.0, 5.0]])
    >>> compute_intensity_range(frame, frame)
    (2.0, 5.0)
    """
    if frame1.dtype == frame2.dtype == np.uint8:
        return 0.0, 255.0
    frames = [(np.atleast_3d(np.ma.getdata(frame)), missing_pixels(frame)) for frame in (frame1, frame2)]
    samples = [_sample_pixels(pixels, missing) for pixels, missing in frames]
    values = np.concatenate([sample.ravel() for sample in samples])
    if values.size == 0:
        return 0.0, 1.0
    channels = max(sample.shape[1] for sample in samples)
    low, high = _compute_trimmed_range(values, channels)
    if narrowed := _exclude_plateaus(values, samples, low, high):
        return narrowed
    spot_values = np.concatenate(
        [[low, high], *(_find_spot_values(pixels, missing, low, high) for pixels, missing in frames)]
    )
    if low == high:  # sparse particles on a constant background
        foreground = values[values != low]
        if foreground.size == 0:
            foreground = spot_values[spot_values != low]  # The sample can miss them all.
        if foreground.size == 0:
            return low, low + max(1.0, abs(low))
        darkest, brightest = _compute_trimmed_range(foreground, channels, max_fraction=0.1)
        return min(low, darkest), max(high, brightest)
    # Widen the range to include the spots only to the extent that it contains little but noise.
    margin = max(0.0, MAX_RANGE_IN_SIGMAS * _estimate_noise(samples) - (high - low))
    return max(float(spot_values.min()), low - margin), min(float(spot_values.max()), high + margin)


def normalize_intensity(frame: np.ndarray, limits: tuple[float, float], keep_grayscale: bool = False) -> np.ndarray:
    """Return float32 H×W×3 in [0, 1], with values outside `limits` clipped and missing pixels inpainted.

    Args:
        frame: An H×W or H×W×3 frame.
        limits: The values that map to 0 and 1.
        keep_grayscale: Whether to return an H×W frame as H×W.

    >>> normalize_intensity(np.array([[10, 15, 40]], np.uint16), (10, 20))[..., 0]
    array([[0. , 0.5, 1. ]], dtype=float32)
    """
    low, high = limits
    pixels, missing = np.ma.getdata(frame), missing_pixels(frame)
    if pixels.dtype == np.uint8 and (low, high) == (0, 255):
        normalized = np.divide(pixels, 255, dtype=np.float32)
    else:
        # Subtract before converting to float32, to preserve a small signal on a large offset.
        normalized = pixels.astype(np.result_type(pixels.dtype, np.float32))
        np.clip(normalized, low, high, out=normalized)
        normalized -= low
        normalized /= high - low
        normalized = np.minimum(normalized, 1, out=normalized).astype(np.float32, copy=False)
    if missing is not None:
        normalized = inpaint_missing(normalized, missing).clip(0, 1)
    return normalized if normalized.ndim == 3 or keep_grayscale else np.stack([normalized] * 3, axis=-1)


def _sample_pixels(pixels: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    """Return the N×C valid pixels on a regular grid over H×W×C `pixels`, in row-major order."""
    height, width, channels = pixels.shape
    valid_count = height * width - (0 if missing is None else np.count_nonzero(missing))
    step = max(1, math.isqrt(valid_count // MIN_SAMPLE_SIZE))
    if step % 2 == 0:
        step -= 1  # An odd step samples every position of a 2×2 Bayer pattern.
    grid = pixels[::step, ::step]
    return grid.reshape(-1, channels) if missing is None else grid[~missing[::step, ::step]]


def _compute_trimmed_range(values: np.ndarray, channels: int, max_fraction: float = 0.01) -> tuple[float, float]:
    """Return the minimum and maximum of `values`, after trimming at most `max_fraction` at either end."""
    outlier_count = max(int(values.size * OUTLIER_FRACTION), MIN_OUTLIER_COUNT * channels)
    trim_count = min(outlier_count, int(values.size * max_fraction))
    bounds = [trim_count, values.size - 1 - trim_count]
    low, high = np.partition(values, bounds)[bounds]
    return float(low), float(high)


def _exclude_plateaus(
    values: np.ndarray, samples: list[np.ndarray], low: float, high: float
) -> tuple[float, float] | None:
    """Return a narrower range if a constant region at `low` or `high`, such as a black border, compresses the rest."""
    if low != values.min() and high != values.max():
        return None
    interior_values = values[(low < values) & (values < high)]
    if interior_values.size < MIN_SIGNAL_FRACTION * values.size:
        return None
    darkest, brightest = _compute_trimmed_range(interior_values, channels=1)
    span = brightest - darkest
    if span == 0 or high - low < (1 + FILL_DISTANCE_RATIO) * span:
        return None
    if span < MIN_SPAN_IN_SIGMAS * _estimate_noise(samples):  # The rest is noise, so the plateau is the signal.
        return None
    # The plateau may be a moving object, so a margin preserves its edge.
    return max(low, darkest - span), min(high, brightest + span)


def _find_spot_values(pixels: np.ndarray, missing: np.ndarray | None, low: float, high: float) -> np.ndarray:
    """Return the values outside [`low`, `high`] that are signal and not sensor defects.

    Optical blur spreads a point over at least 2×2 pixels, unlike a hot pixel, row or column. Blocks of dead or
    saturated pixels are excluded by their value, which is the minimum or maximum of the dtype.
    """
    out_of_range = (pixels < low) | (pixels > high)
    if missing is not None:
        out_of_range[missing] = False
    blocks = out_of_range[:-1, :-1] & out_of_range[:-1, 1:] & out_of_range[1:, :-1] & out_of_range[1:, 1:]
    rows, columns, channels = np.unravel_index(np.flatnonzero(blocks), blocks.shape)
    values = np.concatenate(
        [pixels[rows + row_offset, columns + column_offset, channels] for row_offset, column_offset in np.ndindex(2, 2)]
    )
    if pixels.dtype.kind == "f":
        return values
    bounds = np.iinfo(pixels.dtype)
    return values[(bounds.min < values) & (values < bounds.max)]


def _estimate_noise(samples: list[np.ndarray]) -> float:
    """Estimate the noise standard deviation from the differences of adjacent pixels in N×C `samples`."""
    differences = np.concatenate([np.diff(sample[:, 0].astype(np.float64)) for sample in samples])
    return (
        float(np.median(np.abs(differences[::7]))) / MEDIAN_DIFFERENCE_IN_SIGMAS if differences.size else 0.0
    )  # subsampled
