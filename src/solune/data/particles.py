"""Synthetic particle images: tracers in a turbulent fluid, as in particle image velocimetry."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from solune.data.motions import draw_log_uniform
from solune.data.textures import draw_smooth_noise

SPEED_RANGE = (0.7, 8.0)  # px: experiments are timed to keep displacements in this range
DENSITY_RANGE = (0.015, 0.12)  # particles per pixel
SIGMA_RANGE = (0.4, 1.2)  # px: the σ of a particle's image
EDDY_SIZES = (128, 64, 32, 16, 8)  # px: the size of each octave of the turbulence
SPOT_RADIUS = 3  # px; the support of a particle's image
MARGIN = 16  # px beyond the frame that also contain particles, so that some enter the frame


def render_particle_frames(
    rng: Generator, size: tuple[int, int], speed: float, times: Sequence[float], turbulence: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Render tracer particles in a random turbulent flow.

    Args:
        rng: The random generator.
        size: The frames' height and width.
        speed: The typical displacement in px.
        times: The time of each frame, in [0, 1].
        turbulence: The factor on the eddies' speed.

    Returns:
        The gray frames, float32 N×H×W×3, and the flow from time 0 to 1, H×W×2.
    """
    height, width = (side + 2 * MARGIN for side in size)
    flow = speed * _draw_turbulence(rng, (height, width), turbulence)
    count = round(height * width * draw_log_uniform(rng, *DENSITY_RANGE))
    starts = rng.uniform(0, (width - 1, height - 1), (count, 2))
    columns, rows = starts.round().astype(int).T
    velocities = flow[rows, columns]
    sigmas = draw_log_uniform(rng, *SIGMA_RANGE) * rng.uniform(0.8, 1.25, count)
    peaks = rng.uniform(0.4, 1) * rng.uniform(rng.uniform(0.1, 0.9), 1, count)
    frames = np.stack([render_spots(starts + time * velocities, sigmas, peaks, (height, width)) for time in times])
    visible = np.s_[MARGIN:-MARGIN]
    gray = frames[:, visible, visible, None].clip(0, 1)
    return gray.repeat(3, axis=3), flow[visible, visible]


def _draw_turbulence(rng: Generator, size: tuple[int, int], turbulence: float) -> np.ndarray:
    """Return H×W×2 flow of `size` and about unit speed: a uniform drift plus the curl of a random stream function."""
    spectral_slope = rng.uniform(1.4, 2.6)  # Kolmogorov's cascade has 4/3
    stream = np.zeros(size, np.float32)
    side = max(size)
    for eddy in EDDY_SIZES:
        noise = draw_smooth_noise(rng, (side, side), side // eddy + 2)[: size[0], : size[1], 0]
        stream += noise * (eddy / EDDY_SIZES[0]) ** spectral_slope
    gradient_y, gradient_x = np.gradient(stream)
    eddies = np.dstack([gradient_y, -gradient_x])
    drift = 0.5 * rng.standard_normal(2, dtype=np.float32)
    return drift + turbulence * rng.uniform(0.1, 0.7) * eddies / eddies.std()


def render_spots(centers: np.ndarray, sigmas: np.ndarray, peaks: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Render Gaussian spots. Light from outside the image accumulates at its border, so crop off `MARGIN`.

    Args:
        centers: N×2 positions (x, y).
        sigmas: N standard deviations in px.
        peaks: N peak intensities.
        size: The image's height and width.
    """
    height, width = size
    neighborhoods = centers.round().astype(int)[:, :, None] + np.arange(
        -SPOT_RADIUS, SPOT_RADIUS + 1
    )  # N × (x, y) × offset
    profiles = np.exp(-0.5 * ((neighborhoods - centers[:, :, None]) / sigmas[:, None, None]) ** 2)
    intensities = peaks[:, None, None] * profiles[:, 1, :, None] * profiles[:, 0, None, :]
    pixels = neighborhoods[:, 1, :, None].clip(0, height - 1) * width + neighborhoods[:, 0, None, :].clip(0, width - 1)
    return np.bincount(pixels.ravel(), intensities.ravel(), height * width).reshape(size).astype(np.float32)
