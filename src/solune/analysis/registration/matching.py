"""Comparison of a template with a frame that is already warped onto it approximately.

Each frequency band is weighted by its coherence between the two images, which is the maximum-likelihood weighting of
Knapp and Carter (1976). It suppresses photon noise, changes of lighting and changes of the specimen alike, and it
gives the constraints their scale in 1/px².
"""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

from solune.analysis.registration.images import MaskedImage
from solune.analysis.registration.motion import CELL_SIZE, Constraints, Motion, Size, average_cells, multiply_symmetric

_TAPER_WIDTH = 6  # px over which the images fade out toward their borders and missing data
_BANDS_PER_OCTAVE = 2
_BAND_COUNT = 14
_MAX_COHERENCE = 0.999
_COHERENCE_MARGIN = 2  # standard errors that are subtracted from a band's coherence
_SEARCH_SIGMAS = (1.5, 3, 6)  # px: the smoothings of the phase correlation that are tried
_SEARCH_PRIOR_RADIUS = 4  # px: the scale of the Cauchy prior on the shift
_LOCAL_SIGMA = 3  # cells: the window in which the local gain and noise are estimated
_BAND_FREQUENCIES = math.pi / 2 ** (np.arange(_BAND_COUNT) / _BANDS_PER_OCTAVE)  # radians per px
# Toward the Nyquist frequency, aliasing is coherent but does not move with the scene.
_LOW_PASS = 1 / (1 + (_BAND_FREQUENCIES / 1.1) ** 8)
_ANGLE_COUNT = 360
_POLAR_FLAGS = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
_EPSILON = 1e-20


class _FrequencyGrid(NamedTuple):
    shape: Size  # of the padded images
    x: np.ndarray  # radians per px, for each column of a real FFT
    y: np.ndarray  # and for each row
    position: np.ndarray  # of each frequency on the axis of bands
    band: np.ndarray  # `position` rounded, and flattened
    band_sizes: np.ndarray


class Match:
    """The spectra of `template` and `warped` over their common area, and the coherence between them."""

    def __init__(self, template: MaskedImage, warped: MaskedImage) -> None:
        self._size: Size = template.pixels.shape
        self._grid = grid = _build_frequency_grid(self._size)
        self._taper = _build_taper(template.validity * warped.validity)
        first, second = self._spectra = [self._transform(image.pixels) for image in (template, warped)]

        area = float(np.sum(self._taper**2)) + _EPSILON
        products = (first * first.conj()).real, (second * second.conj()).real, (first * second.conj()).real
        first_power, second_power, cross_power = (
            np.bincount(grid.band, product.ravel(), _BAND_COUNT) / (grid.band_sizes * area) for product in products
        )
        power = np.sqrt(first_power * second_power) + _EPSILON
        sample_counts = grid.band_sizes * (area / first.size) + _EPSILON
        fisher_z = np.arctanh((cross_power / power).clip(0, _MAX_COHERENCE))
        coherence = np.tanh(fisher_z - _COHERENCE_MARGIN / np.sqrt(sample_counts)).clip(min=0)
        self._band_weights = _LOW_PASS * coherence / (power * (1 - coherence**2))
        # Gradients emphasize high frequencies, so more of their power is noise than of the images' own.
        weighted_powers = grid.band_sizes * self._band_weights * np.array([cross_power, first_power]) + _EPSILON
        signal_bandwidth, total_bandwidth = weighted_powers @ _BAND_FREQUENCIES**2 / weighted_powers.sum(axis=1)
        self._gradient_gain = float(signal_bandwidth / total_bandwidth)
        self.information = float(-0.5 * (_LOW_PASS * sample_counts) @ np.log1p(-(coherence**2)))  # in nats

    def find_shifts(self) -> list[np.ndarray]:
        """Return the plausible whole-pixel shifts (dx, dy) of the warped frame, by phase correlation, best first."""
        grid = self._grid
        cross_spectrum = self._spectra[1] * self._spectra[0].conj()
        phases = cross_spectrum / (np.abs(cross_spectrum) + _EPSILON)
        dy, dx = (fft.fftfreq(side, 1 / side).astype(np.float32) for side in grid.shape)
        # The prior picks the nearest of equal peaks, as on a lattice, and keeps noise from winning at a distance.
        log_prior = -1.5 * np.log1p((dx**2 + dy[:, None] ** 2) / _SEARCH_PRIOR_RADIUS**2)
        peaks = []
        for sigma in _SEARCH_SIGMAS:
            low_pass = np.exp(-0.5 * (sigma * grid.x) ** 2) * np.exp(-0.5 * (sigma * grid.y) ** 2)
            correlation = fft.irfft2(phases * low_pass, grid.shape)
            z_scores = correlation.clip(min=0) / (correlation.std() + _EPSILON)
            _, log_posterior, _, (column, row) = cv2.minMaxLoc(z_scores**2 / 2 + log_prior)
            peaks.append((log_posterior, np.array([dx[column], dy[row]])))
        shifts: list[np.ndarray] = []
        for _, shift in sorted(peaks, key=lambda peak: -peak[0]):
            if all(np.abs(shift - other).max() > 1 for other in shifts):
                shifts.append(shift)
        return shifts

    def compute_local_coherence(self) -> np.ndarray:
        """Return the coherence of the filtered images around each cell, h×w×1."""
        template, warped = map(self._invert, self._filter_spectra())
        return _compute_local_statistics(template, warped)[1]

    def compute_constraints(self, motion: Motion) -> Constraints:
        """Linearize the match about `motion`, with which the frame was warped."""
        grid = self._grid
        template_spectrum, warped_spectrum = self._filter_spectra()
        template, warped = self._invert(template_spectrum), self._invert(warped_spectrum)
        # The flow is measured in the frame, whose axes may be rotated against the reference's.
        dx, dy = (
            self._invert(template_spectrum * (1j * (float(x_factor) * grid.x + float(y_factor) * grid.y)))
            for x_factor, y_factor in np.linalg.pinv(motion.transform[:, :2]).T
        )
        gain, _, weight = _compute_local_statistics(template, warped)
        weight *= average_cells(self._taper)[..., None] * CELL_SIZE**2
        precision = weight * gain * self._gradient_gain * _average_products((dx, dx), (dx, dy), (dy, dy))
        slope = gain * _average_products((dx, template), (dy, template)) - _average_products((dx, warped), (dy, warped))
        return Constraints(precision, multiply_symmetric(precision, motion.compute_cell_flow()) + weight * slope)

    def _filter_spectra(self) -> list[np.ndarray]:
        response = np.interp(self._grid.position, range(_BAND_COUNT), np.sqrt(self._band_weights)).astype(np.float32)
        return [response * spectrum for spectrum in self._spectra]

    def _transform(self, pixels: np.ndarray) -> np.ndarray:
        mean = np.sum(self._taper * pixels) / (np.sum(self._taper) + _EPSILON)
        return fft.rfft2((pixels - mean) * self._taper, self._grid.shape)

    def _invert(self, spectrum: np.ndarray) -> np.ndarray:
        return fft.irfft2(spectrum, self._grid.shape)[: self._size[0], : self._size[1]]


def find_rotation(template: np.ndarray, warped: np.ndarray) -> float:
    """Return the angle in radians, modulo π, by which `warped` is rotated against `template`, whatever their shift.

    This correlates their magnitude spectra along the angle, as in the Fourier-Mellin method.
    """
    side = min(template.shape)
    top, left = ((length - side) // 2 for length in template.shape)
    radii = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, side)] * 2))
    window = (1 - radii**4).clip(min=0) ** 2  # circular, since a square one would not rotate with the image
    profiles = []
    for image in (template, warped):
        square = image[top : top + side, left : left + side]
        magnitude = np.abs(fft.fftshift(fft.fft2(window * (square - square.mean())))).astype(np.float32)
        polar = cv2.warpPolar(magnitude, (side // 4 + 1, _ANGLE_COUNT), (side // 2,) * 2, side / 4, _POLAR_FLAGS)
        profiles.append(fft.rfft(polar / (polar.mean(axis=0) + _EPSILON) - 1, axis=0))
    correlation = fft.irfft(np.sum(profiles[1] * profiles[0].conj(), axis=1))
    return 2 * math.pi * int(np.argmax(correlation)) / _ANGLE_COUNT


def _average_products(*factors: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return each cell's mean of the product of each pair of `factors`, h×w×N."""
    return np.dstack([average_cells(first * second) for first, second in factors])


def _compute_local_statistics(template: np.ndarray, warped: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gain of `warped` against `template`, their coherence, and a weight around each cell, each h×w×1.

    The weight is that of the frequency bands again, relative to its value for the whole frame. It is near zero on
    outliers, such as an object that moves.
    """

    def compute_terms(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        template_power, warped_power, cross_power = np.split(moments, 3, axis=-1)
        power = np.sqrt(template_power * warped_power) + _EPSILON
        coherence = (cross_power / power).clip(0, _MAX_COHERENCE)
        return coherence * power / (template_power + _EPSILON), coherence, power * (1 - coherence**2)

    moments = _average_products((template, template), (warped, warped), (template, warped))
    gain, coherence, noise = compute_terms(cv2.GaussianBlur(moments, (0, 0), _LOCAL_SIGMA))
    _, mean_coherence, mean_noise = compute_terms(moments.mean(axis=(0, 1)))
    noise_floor = np.median(noise) + 0.01 * mean_noise  # or a noise-free patch would dominate
    return gain, coherence, coherence / (mean_coherence + _EPSILON) * mean_noise / np.maximum(noise, noise_floor)


def _build_taper(validity: np.ndarray) -> np.ndarray:
    window = (2 * _TAPER_WIDTH + 1,) * 2
    ramp = (2 * cv2.blur(validity, window, borderType=cv2.BORDER_CONSTANT) - 1).clip(min=0)
    return ramp**2 * (3 - 2 * ramp)


@lru_cache(maxsize=1)
def _build_frequency_grid(size: Size) -> _FrequencyGrid:
    height, width = (fft.next_fast_len(side, real=True) for side in size)
    x = 2 * math.pi * fft.rfftfreq(width).astype(np.float32)
    y = 2 * math.pi * fft.fftfreq(height).astype(np.float32)[:, None]
    octaves_below_nyquist = np.log2(math.pi / (np.hypot(x, y) + _EPSILON))
    position = (_BANDS_PER_OCTAVE * octaves_below_nyquist).clip(0, _BAND_COUNT - 1)
    band = np.rint(position).astype(np.intp).ravel()
    return _FrequencyGrid((height, width), x, y, position, band, np.bincount(band, minlength=_BAND_COUNT).clip(min=1))
