"""Small synthetic frames, in gray levels from 0 to 255."""

import cv2
import numpy as np


def make_texture(size, seed=0):
    blurred = cv2.GaussianBlur(np.random.default_rng(seed).random(size, np.float32), (0, 0), 2)
    return cv2.normalize(blurred, None, 0, 255, cv2.NORM_MINMAX)


def render_particles(size, count, shift, sigma=0.9, seed=0):
    """Return two exposures of Gaussian spots with a peak of about 1, displaced by `shift`."""
    points = np.random.default_rng(seed).uniform(4, size - 4, (count, 2))

    def render_spots(centers):
        return np.exp(-((np.arange(size) - centers[:, None]) ** 2) / (2 * sigma**2))

    return np.stack(
        [render_spots(positions[:, 1]).T @ render_spots(positions[:, 0]) for positions in (points, points + shift)]
    )


def add_noise(frames, sigma, seed=0):
    return frames + np.random.default_rng(seed).normal(0, sigma, np.shape(frames))


def quantize_to_uint8(frames):
    return np.clip(frames, 0, 255).round().astype(np.uint8)
