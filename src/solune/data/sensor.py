"""Sensor effects: underexposure, defocus, temporal decorrelation of the texture, and noise."""

import cv2
import numpy as np
from numpy.random import Generator

from solune.data.motions import draw_log_uniform

EXPOSURE_RANGE = (0.15, 0.7)  # of the brightness
GAIN_CHANGE = 0.35  # between the frames, in natural logarithms
DEFOCUS_SIGMA = (0.5, 2.0)  # px
TEXTURE_SIGMA = 4  # px: finer detail is texture, which may change between the frames
DECORRELATION_GRAIN = (0.6, 2.5)  # px
DECORRELATION_STRENGTH = (0.2, 1.2)  # of the texture's amplitude
PHOTON_COUNT_RANGE = (1.5, 400)  # expected in the brightest pixel
READ_NOISE = (0.01, 0.3)  # of the frames' intensity range


def degrade_signal(frames: np.ndarray, probability: float, rng: Generator) -> np.ndarray:
    """Apply each of five independent effects with the same probability.

    Args:
        frames: Float32 N×H×W×3, about in [0, 1].
        probability: Of each effect.
        rng: The random generator.

    Returns:
        The degraded frames, which are not clipped.
    """
    for effect in (_underexpose, _defocus_one_frame, _decorrelate, _add_photon_noise, _add_read_noise):
        if rng.uniform() < probability:
            frames = effect(frames, rng)
    return frames


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return `image` after a Gaussian blur of `sigma` px."""
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _underexpose(frames: np.ndarray, rng: Generator) -> np.ndarray:
    change = rng.uniform() ** 2 * GAIN_CHANGE * rng.uniform(-1, 1, (len(frames), 1, 1, 1))
    return frames * (rng.uniform(*EXPOSURE_RANGE) * np.exp(change)).astype(np.float32)


def _defocus_one_frame(frames: np.ndarray, rng: Generator) -> np.ndarray:
    frames, index = frames.copy(), rng.integers(len(frames))
    frames[index] = blur_image(frames[index], draw_log_uniform(rng, *DEFOCUS_SIGMA))
    return frames


def _decorrelate(frames: np.ndarray, rng: Generator) -> np.ndarray:
    """Add to each frame a texture of its own, as strong as the frame's texture either locally or on average."""
    grain, strength = draw_log_uniform(rng, *DECORRELATION_GRAIN), draw_log_uniform(rng, *DECORRELATION_STRENGTH)
    is_local = rng.uniform() < 0.5
    changes = []
    for gray in frames[..., 1].copy():
        energy = (gray - blur_image(gray, TEXTURE_SIGMA)) ** 2
        amplitude = np.sqrt(blur_image(energy, TEXTURE_SIGMA) if is_local else energy.mean())
        texture = blur_image(rng.standard_normal(gray.shape, dtype=np.float32), grain)
        changes.append(strength * amplitude * texture / texture.std())
    return frames + np.stack(changes)[..., None]


def _add_photon_noise(frames: np.ndarray, rng: Generator) -> np.ndarray:
    light = frames[..., 1:2] - frames[..., 1].min()  # The darkest level is the camera's offset.
    photon = (float(light.max()) + 1e-3) / draw_log_uniform(rng, *PHOTON_COUNT_RANGE)
    return frames + (photon * rng.poisson(light / photon) - light).astype(np.float32)


def _add_read_noise(frames: np.ndarray, rng: Generator) -> np.ndarray:
    sigma = draw_log_uniform(rng, *READ_NOISE) * float(np.ptp(frames[..., 1]))
    return frames + sigma * rng.standard_normal((*frames.shape[:3], 1), dtype=np.float32)
