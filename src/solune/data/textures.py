"""The textures and shapes of generated scenes."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from solune.errors import require_extra

# Photographs that ship with scikit-image and are in the public domain, CC0, or without known restrictions.
PHOTOGRAPHS = [
    *("astronaut", "camera", "chelsea", "coffee", "rocket", "immunohistochemistry"),
    *("brick", "grass", "gravel", "coins", "text", "hubble_deep_field"),
]
CREDIT = f"generated scenes, textured with scikit-image's photographs {', '.join(PHOTOGRAPHS)} (CC0 or public domain)"
TEXTURE_SIZE = 384  # side of a procedural texture
SHAPE_MASK_SIZE = 96  # side of a shape's mask
PYRAMID_LEVELS = 4
PHOTOGRAPH_REPEATS = 3  # in the list, so that there are as many as procedural textures
MASKS_PER_SHAPE = 200


def draw_smooth_noise(rng: Generator, size: tuple[int, int], cells: int, channels: int = 1) -> np.ndarray:
    """Return H×W×C noise with a standard deviation of about 1, upsampled bicubically from a coarse grid.

    Args:
        rng: The random generator.
        size: H and W.
        cells: The side of the coarse grid.
        channels: C.
    """
    coarse = rng.standard_normal((cells, cells, channels), dtype=np.float32)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC).reshape(*size, channels)


@cache
def get_texture_pyramids(with_photographs: bool) -> list[list[np.ndarray]]:
    """Return each texture as a pyramid of float32 RGB images. `with_photographs` makes half of them photographs."""
    photographs = []
    if with_photographs:
        with require_extra("train"):
            import skimage.data

        photographs = [np.atleast_3d(getattr(skimage.data, name)()) * np.full(3, 1 / 255) for name in PHOTOGRAPHS]
    rng = np.random.default_rng(0)
    procedural = [
        render(rng)
        for render in [_render_dead_leaves] * 18
        + [_render_fractal_noise] * 8
        + [_render_stripes] * 6
        + [_render_particles] * 4
    ]
    pyramids = [[image.clip(0, 1).astype(np.float32)] for image in photographs + procedural]
    for levels in pyramids:
        for _ in range(PYRAMID_LEVELS - 1):
            levels.append(cv2.pyrDown(levels[-1]))
    return pyramids[: len(photographs)] * PHOTOGRAPH_REPEATS + pyramids[len(photographs) :]


def _render_fractal_noise(rng: Generator) -> np.ndarray:
    """Return fractal noise."""
    falloff = rng.uniform(0.2, 0.9)
    octaves = [
        draw_smooth_noise(rng, (TEXTURE_SIZE, TEXTURE_SIZE), cells, 3) * cells**-falloff
        for cells in (6, 12, 24, 48, 96, 192)
    ]
    noise = np.sum(octaves, 0)
    noise = noise[..., :1] + 0.3 * noise  # mostly gray
    return 0.5 + 0.15 * noise / noise.std()


def _render_dead_leaves(rng: Generator) -> np.ndarray:
    """Return a dead-leaves image: overlapping flat shapes of all sizes, with the edge statistics of photographs."""
    canvas = np.full((2 * TEXTURE_SIZE, 2 * TEXTURE_SIZE, 3), 128, np.uint8)
    color_transform = rng.uniform(0.05, 0.5)
    min_radius = rng.uniform(4, 16)
    count = int(4e5 / min_radius**2)  # enough to cover the canvas
    radii = min_radius / np.sqrt(rng.uniform(size=count))  # a power law: each size covers as much as any other
    for radius in np.minimum(radii, 200):
        color = 255 * (rng.uniform(0.1, 0.9) + color_transform * rng.uniform(-0.5, 0.5, 3))
        corners = rng.uniform(0, 2 * TEXTURE_SIZE, 2) + radius * rng.standard_normal((4, 2))
        cv2.fillConvexPoly(canvas, cv2.convexHull(corners.astype(np.int32)), color.tolist())
    return cv2.pyrDown(canvas) / 255 + rng.uniform(0.05, 0.4) * (_render_fractal_noise(rng) - 0.5)


def _render_stripes(rng: Generator) -> np.ndarray:
    """Return stripes or tiles as on buildings and roads, which have the aperture problem."""
    rows, columns = (
        np.repeat(rng.uniform(size=TEXTURE_SIZE), rng.integers(2, 20, TEXTURE_SIZE))[:TEXTURE_SIZE] for _ in range(2)
    )
    pattern = cv2.GaussianBlur(rows[:, None] * (1 - rng.uniform() * columns), (0, 0), 0.7)
    return 0.15 + 0.8 * pattern[..., None] + 0.2 * (_render_fractal_noise(rng) - 0.5)


def _render_particles(rng: Generator) -> np.ndarray:
    """Return bright particles on black."""
    is_particle = rng.uniform(size=(TEXTURE_SIZE, TEXTURE_SIZE)) < rng.uniform(0.01, 0.08)
    peaks = is_particle * rng.uniform(0.4, 1, (TEXTURE_SIZE, TEXTURE_SIZE))
    width = rng.uniform(0.7, 1.3)
    return np.dstack([cv2.GaussianBlur(peaks, (0, 0), width) * 6 * width**2] * 3)


@cache
def get_shape_masks() -> list[np.ndarray]:
    """Return float32 alpha masks with an empty border: polygons, blobs with holes, and bodies with thin limbs."""
    return _render_masks([_render_polygon, _render_blob, _render_limbs], np.random.default_rng(1))


@cache
def get_thin_shape_masks() -> list[np.ndarray]:
    """Return masks like `get_shape_masks` with thin structures: bars as of furniture and fences, and foliage."""
    return _render_masks([_render_bars, _render_foliage], np.random.default_rng(3))


def _render_masks(renderers: list[Callable[[Generator], np.ndarray]], rng: Generator) -> list[np.ndarray]:
    masks = [render(rng) for render in renderers * MASKS_PER_SHAPE]
    return [np.pad(cv2.pyrDown(mask)[1:-1, 1:-1], 1) / np.float32(255) for mask in masks]


def _render_polygon(rng: Generator) -> np.ndarray:
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 12)))
    radii = rng.uniform(0.4, 0.97, len(angles))
    corners = SHAPE_MASK_SIZE * (1 + radii * np.stack([np.cos(angles), np.sin(angles)])).T
    return cv2.fillPoly(
        np.zeros((2 * SHAPE_MASK_SIZE, 2 * SHAPE_MASK_SIZE), np.uint8), [corners.astype(np.int32)], (255,)
    )


def _render_blob(rng: Generator) -> np.ndarray:
    squares = np.linspace(-1, 1, 2 * SHAPE_MASK_SIZE) ** 2
    squared_radius = squares + squares[:, None]
    noise = draw_smooth_noise(rng, (2 * SHAPE_MASK_SIZE, 2 * SHAPE_MASK_SIZE), int(rng.integers(4, 12)))[..., 0]
    return np.uint8(255) * (np.minimum(noise, 1.5) + 1.3 > 3 * squared_radius)


def _render_limbs(rng: Generator) -> np.ndarray:
    mask = np.zeros((2 * SHAPE_MASK_SIZE, 2 * SHAPE_MASK_SIZE), np.uint8)
    joints = [(SHAPE_MASK_SIZE, SHAPE_MASK_SIZE)]
    for limb in range(rng.integers(2, 8)):
        x, y = rng.integers(SHAPE_MASK_SIZE // 5, 9 * SHAPE_MASK_SIZE // 5, 2).tolist()
        joint = joints[rng.integers(len(joints))]
        thickness = int(rng.integers(4, 20 if limb else 38))  # the first is the body
        cv2.line(mask, joint, (x, y), (255,), thickness)
        joints.append((x, y))
    return mask


def _render_bars(rng: Generator) -> np.ndarray:
    """Return a few convex polygons with thin, mostly parallel bars at their corners."""
    mask = np.zeros((2 * SHAPE_MASK_SIZE, 2 * SHAPE_MASK_SIZE), np.uint8)
    margin = SHAPE_MASK_SIZE // 3
    direction = rng.standard_normal(2)
    for _ in range(rng.integers(1, 4)):
        corners = rng.uniform(0.7, 1.3, 2) * SHAPE_MASK_SIZE + rng.uniform(8, 30) * rng.standard_normal((5, 2))
        corners = corners.clip(margin, 2 * SHAPE_MASK_SIZE - margin).astype(np.int32)
        cv2.fillConvexPoly(mask, cv2.convexHull(corners), (255,))
        for corner in corners:
            bar_direction = direction * rng.choice([-1, 1]) + 0.3 * rng.standard_normal(2)
            end = (
                (corner + SHAPE_MASK_SIZE / 2 * bar_direction)
                .clip(margin, 2 * SHAPE_MASK_SIZE - margin)
                .astype(np.int32)
            )
            cv2.line(mask, corner.tolist(), end.tolist(), (255,), int(rng.integers(3, 9)))
    return mask


def _render_foliage(rng: Generator) -> np.ndarray:
    """Return a blob with an irregular boundary and many small holes."""
    size = (2 * SHAPE_MASK_SIZE, 2 * SHAPE_MASK_SIZE)
    body = cv2.GaussianBlur(_render_blob(rng), (0, 0), SHAPE_MASK_SIZE / 12) / 255
    leaves = draw_smooth_noise(rng, size, int(rng.integers(16, 40)))[..., 0].clip(-2, 1.5)
    return np.uint8(255) * (body + 0.3 * leaves > rng.uniform(0.55, 0.8))
