"""Gray textures of scientific footage: beads, cells, fibers, speckle, marks, lattices and plates with holes."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from solune.data.motions import draw_log_uniform
from solune.data.sensor import blur_image
from solune.data.textures import TEXTURE_SIZE, draw_smooth_noise

TEXTURES_PER_KIND = 24
PEAK_PERCENTILE = 99.9  # of a texture's values, which is scaled to 1
HOLE_PROBABILITY = 0.2
INVERSION_PROBABILITY = 0.25  # dark features on a bright background, as in bright-field microscopy
CONTRAST = (0.04, 1.0)  # of the intensity range


@cache
def get_specimen_textures() -> list[np.ndarray]:
    """Return the float32 square textures, with a background of 0 and peaks of about 1."""
    rng = np.random.default_rng(4)
    renderers: list[Callable[[Generator], np.ndarray]] = [
        *(_render_beads, _render_beads, _render_cells, _render_cells, _render_speckle, _render_speckle),
        *(_render_fibers, _render_shapes, _render_lattice),
    ]
    textures = []
    for render in renderers * TEXTURES_PER_KIND:
        texture = render(rng).astype(np.float32)
        if rng.uniform() < HOLE_PROBABILITY:
            texture *= draw_smooth_noise(rng, (TEXTURE_SIZE, TEXTURE_SIZE), int(rng.integers(3, 9)))[
                ..., 0
            ] < rng.uniform(-0.3, 1)
        peak = max(float(np.percentile(texture, PEAK_PERCENTILE)), float(texture.max()) / 2, 1e-6)
        textures.append(texture / np.float32(peak))
    return textures


def draw_specimen_material(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw from `rng` a texture and the 3×2 affine map from its values to gray RGB."""
    textures = get_specimen_textures()
    contrast = draw_log_uniform(rng, *CONTRAST)
    background = rng.uniform() ** 2 * (1 - contrast)
    if rng.uniform() < INVERSION_PROBABILITY:
        contrast, background = -contrast, 1 - background
    return textures[rng.integers(len(textures))], np.tile([contrast, background], (3, 1))


def _scatter_points(rng: Generator, count: int) -> np.ndarray:
    """Return an image with `count` nonzero pixels of random brightness."""
    image = np.zeros((TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
    image.flat[rng.integers(image.size, size=count)] = rng.uniform(rng.uniform(0.2, 1), 1, count)
    return image


def _render_beads(rng: Generator) -> np.ndarray:
    """Return point sources, from a few in the frame to as many as in a particle image."""
    count = draw_log_uniform(rng, 12, 8000)
    return blur_image(_scatter_points(rng, round(count)), draw_log_uniform(rng, 0.7, 3 if count < 1000 else 1.6))


def _render_cells(rng: Generator) -> np.ndarray:
    """Return soft ellipses, some with granules inside."""
    image = np.zeros((TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
    radius = draw_log_uniform(rng, 3, 16)
    for _ in range(round(draw_log_uniform(rng, 12, 12 + 8000 / radius**2))):
        axes = 2 * radius * rng.uniform(0.6, 1.4, 2)
        ellipse = (rng.uniform(0, TEXTURE_SIZE, 2).tolist(), axes.tolist(), rng.uniform(0, 180))
        cv2.ellipse(image, ellipse, (rng.uniform(0.3, 1),), cv2.FILLED)
    granules = (
        rng.uniform() ** 3 * 0.4 * draw_smooth_noise(rng, (TEXTURE_SIZE, TEXTURE_SIZE), TEXTURE_SIZE // 4)[..., 0]
    )
    return blur_image(image, radius * rng.uniform(0.1, 0.8)) * (1 + granules)


def _render_speckle(rng: Generator) -> np.ndarray:
    """Return noise of one grain size, either smooth or thresholded like sprayed paint."""
    noise = draw_smooth_noise(rng, (TEXTURE_SIZE, TEXTURE_SIZE), round(TEXTURE_SIZE / draw_log_uniform(rng, 2, 14)))[
        ..., 0
    ]
    return blur_image(1 + np.tanh(noise * draw_log_uniform(rng, 0.3, 2)), 0.6)


def _render_fibers(rng: Generator) -> np.ndarray:
    """Return thin random curves, from short strokes like print to long filaments."""
    image = np.zeros((TEXTURE_SIZE, TEXTURE_SIZE), np.uint8)
    step = draw_log_uniform(rng, 3, 30)
    for _ in range(round(draw_log_uniform(rng, 60, 2000) / step) + 3):
        angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.standard_normal(8)) * 5 / step
        points = rng.uniform(0, TEXTURE_SIZE, 2) + step * np.cumsum(np.stack([np.cos(angles), np.sin(angles)], 1), 0)
        cv2.polylines(image, [points.astype(np.int32)], False, (int(rng.integers(120, 256)),), 1, cv2.LINE_AA)
    return blur_image(image.astype(np.float32), draw_log_uniform(rng, 0.5, 1.5))


def _render_shapes(rng: Generator) -> np.ndarray:
    """Return flat discs and long bars, as in label images and silhouettes: only their edges show motion."""
    image = np.zeros((TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
    bar_probability = rng.choice([0, 0.3, 1])
    for _ in range(round(draw_log_uniform(rng, 3, 30))):
        (x, y), size = rng.integers(TEXTURE_SIZE, size=2).tolist(), round(draw_log_uniform(rng, 6, 30))
        level = (rng.uniform(0.3, 1),)
        if rng.uniform() < bar_probability:
            cv2.rectangle(image, (0, y), (TEXTURE_SIZE, y + size), level, cv2.FILLED)
        else:
            cv2.circle(image, (x, y), size, level, cv2.FILLED)
    return blur_image(image, draw_log_uniform(rng, 0.4, 1.5))


def _render_lattice(rng: Generator) -> np.ndarray:
    """Return a periodic pattern with faint irregular marks, which are the only difference between periods."""
    wave = np.sin(np.arange(TEXTURE_SIZE) * 2 * np.pi / draw_log_uniform(rng, 8, 40))
    split_labels = draw_smooth_noise(rng, (TEXTURE_SIZE, TEXTURE_SIZE), int(rng.integers(30, 100)))[..., 0]
    return (2.5 + wave + wave[:, None] + draw_log_uniform(rng, 0.05, 0.5) * split_labels).clip(0)
