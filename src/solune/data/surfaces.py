"""The appearance of a scene's layers.

A coordinate map is H×W×2, and holds the layer coordinates of each pixel of one frame.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from solune.data.motions import draw_log_uniform
from solune.data.specimens import draw_specimen_material
from solune.data.textures import SHAPE_MASK_SIZE, TEXTURE_SIZE, draw_smooth_noise, get_shape_masks, get_thin_shape_masks

LEVEL_PROBABILITIES = (0.45, 0.35, 0.15, 0.05)  # of a texture's pyramid, finest first
TEXELS_PER_PIXEL = (0.4, 1.1)
SPECIMEN_TEXELS_PER_PIXEL = (0.7, 1.2)
DEFOCUSED_PROBABILITY, DEFOCUSED_TEXELS_PER_PIXEL = 0.15, (0.08, 0.4)
CAMOUFLAGE_PROBABILITY = 0.25  # of a layer that has the material of one behind it, as a limb has its body's
OBLIQUE_PROBABILITY = 0.7
TEXTURE_MEAN = 0.45  # a typical texture's mean
CONTRAST, LOW_CONTRAST = (0.25, 1.6), (0.04, 0.3)
LOW_CONTRAST_PROBABILITY = 0.15
CLIPPED_PROBABILITY = 0.2  # of a surface that is under- or overexposed, so that parts have no texture at all
THIN_SHAPE_PROBABILITY = 0.3
SHARP_RADIUS = 32  # px, up to which a shape's boundary is as sharp as a camera's

SPECKLE_CELLS = (160, 80, 40, 20)  # across the texture, in each octave
SPECKLE_CONTRAST = 0.025  # low, so that the boundaries of layers are the strongest edges
# Gray for the background, then the corners of the color cube.
SPECKLE_COLORS = 0.15 + 0.7 * np.array([(0.5, 0.5, 0.5), *np.ndindex(2, 2, 2)])


class Material(NamedTuple):
    """A texture with its colors."""

    texture: np.ndarray  # H×W×3, or H×W
    color_transform: np.ndarray  # the affine map from the texture's channels to RGB
    texels_per_pixel: float


def draw_varied_material(rng: Generator, pyramids: list[list[np.ndarray]], lower_materials: list[Material]) -> Material:
    """Return a material that may be defocused, or the same as that of another layer.

    Args:
        rng: The random generator.
        pyramids: The textures to choose from.
        lower_materials: The materials of the layers behind this one.
    """
    if lower_materials and rng.uniform() < CAMOUFLAGE_PROBABILITY:
        material = lower_materials[rng.integers(len(lower_materials))]
        return material._replace(color_transform=material.color_transform * rng.uniform(0.7, 1.3))
    levels = pyramids[rng.integers(len(pyramids))]
    defocused = rng.uniform() < DEFOCUSED_PROBABILITY
    density = draw_log_uniform(rng, *(DEFOCUSED_TEXELS_PER_PIXEL if defocused else TEXELS_PER_PIXEL))
    return Material(
        levels[rng.choice(len(LEVEL_PROBABILITIES), p=LEVEL_PROBABILITIES)], _draw_color_transform(rng), density
    )


def draw_specimen(rng: Generator) -> Material:
    """Draw a gray material of scientific footage from `rng`."""
    return Material(*draw_specimen_material(rng), draw_log_uniform(rng, *SPECIMEN_TEXELS_PER_PIXEL))


def render_material(rng: Generator, material: Material, coordinate_maps: list[np.ndarray]) -> list[np.ndarray]:
    """Return the H×W×3 image of a randomly placed material in each frame.

    Args:
        rng: The random generator.
        material: The material to render.
        coordinate_maps: One for each frame.
    """
    texture, color_transform, density = material
    rotation, origin = _draw_rotation(rng, density), rng.uniform(0, texture.shape[1::-1])
    images = [
        _sample_texture(texture, coordinates, rotation, (0, 0), origin, cv2.BORDER_REFLECT)
        for coordinates in coordinate_maps
    ]
    return [cv2.transform(image, color_transform) for image in images]


def draw_opacities(
    rng: Generator, coordinate_maps: list[np.ndarray], center: complex, radius: float, small: bool, detailed: bool
) -> list[np.ndarray]:
    """Return the H×W alpha mask of a random, randomly rotated shape in each frame.

    Args:
        rng: The random generator.
        coordinate_maps: One for each frame.
        center: The shape's center in layer coordinates.
        radius: The shape's radius in px.
        small: Whether to low-pass filter the shape against aliasing.
        detailed: Whether the boundary is sharp, and the shape may have thin structures.
    """
    is_thin = detailed and not small and rng.uniform() < THIN_SHAPE_PROBABILITY
    masks = get_thin_shape_masks() if is_thin else get_shape_masks()
    shape_mask = masks[rng.integers(len(masks))]
    rotation = _draw_rotation(rng, SHAPE_MASK_SIZE / 2 / radius)
    if small:  # against aliasing
        shape_mask = cv2.GaussianBlur(shape_mask, (0, 0), 0.2 * SHAPE_MASK_SIZE / radius)
    frame_center, mask_center = (center.real, center.imag), (SHAPE_MASK_SIZE / 2, SHAPE_MASK_SIZE / 2)
    opacities = [
        _sample_texture(shape_mask, coordinates, rotation, frame_center, mask_center, cv2.BORDER_CONSTANT)
        for coordinates in coordinate_maps
    ]
    edge_gain = radius / SHARP_RADIUS
    if not detailed or edge_gain <= 1:
        return opacities
    return [(0.5 + np.float32(edge_gain) * (opacity - 0.5)).clip(0, 1) for opacity in opacities]


def draw_surface(rng: Generator, pyramids: list[list[np.ndarray]], *coordinate_maps: np.ndarray) -> list[np.ndarray]:
    """Return the H×W×3 image of a random texture, with a random position and colors, in each frame.

    Args:
        rng: The random generator.
        pyramids: The textures to choose from.
        *coordinate_maps: One for each frame.
    """
    levels = pyramids[rng.integers(len(pyramids))]
    image = levels[rng.choice(len(LEVEL_PROBABILITIES), p=LEVEL_PROBABILITIES)]
    rotation = _draw_rotation(rng, draw_log_uniform(rng, *TEXELS_PER_PIXEL))
    origin = rng.uniform(0, image.shape[1::-1])
    color_transform = _draw_color_transform(rng)
    return [
        cv2.transform(
            _sample_texture(image, coordinates, rotation, (0, 0), origin, cv2.BORDER_REFLECT), color_transform
        )
        for coordinates in coordinate_maps
    ]


def draw_speckles(rng: Generator, layer_index: int, coordinate_maps: list[np.ndarray]) -> list[np.ndarray]:
    """Return the H×W×3 image of a speckle texture, which is easy to match, in each frame.

    Args:
        rng: The random generator.
        layer_index: Selects the mean color, so that every motion boundary is a color edge.
        coordinate_maps: One for each frame.
    """
    rotation, origin = _draw_rotation(rng, 1), rng.uniform(0, TEXTURE_SIZE, 2)
    color = SPECKLE_COLORS[layer_index % len(SPECKLE_COLORS)]
    color_transform = np.column_stack([np.full(3, SPECKLE_CONTRAST), color])
    grays = [
        _sample_texture(_get_speckle_texture(), coordinates, rotation, (0, 0), origin, cv2.BORDER_REFLECT)
        for coordinates in coordinate_maps
    ]
    return [cv2.transform(gray, color_transform) for gray in grays]


@cache
def _get_speckle_texture() -> np.ndarray:
    rng = np.random.default_rng(2)
    noise = np.sum([draw_smooth_noise(rng, (TEXTURE_SIZE, TEXTURE_SIZE), cells) for cells in SPECKLE_CELLS], axis=0)
    return noise / noise.std()


def _draw_color_transform(rng: Generator) -> np.ndarray:
    """Draw a 3×4 affine color transform from `rng`."""
    is_low_contrast = rng.uniform() < LOW_CONTRAST_PROBABILITY
    contrast = draw_log_uniform(rng, *(LOW_CONTRAST if is_low_contrast else CONTRAST))
    shuffled_channels = np.eye(3)[rng.permutation(3)]
    saturation = rng.uniform()
    mixing = contrast * (shuffled_channels * saturation + (1 - saturation) / 3)
    mean_color = rng.uniform(0.1, 0.7) + 0.07 * rng.standard_normal(3)
    color_transform = np.column_stack([mixing, np.maximum(mean_color - TEXTURE_MEAN * contrast, 0)])
    if rng.uniform() < CLIPPED_PROBABILITY:
        color_transform[:, 3] = rng.choice([-1, 1]) * rng.uniform(0.2, 0.5) * contrast
        if color_transform[0, 3] > 0:  # overexposed, so the offset is relative to white
            color_transform[:, 3] += 1 - contrast
    return color_transform


def _draw_rotation(rng: Generator, scale: float) -> np.ndarray:
    """Draw a 2×2 rotation, multiplied by `scale`. Some are axis-aligned, like the edges of buildings."""
    angle = rng.uniform(0, 2 * np.pi) if rng.uniform() < OBLIQUE_PROBABILITY else np.pi / 2 * rng.integers(4)
    return scale * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def _sample_texture(
    image: np.ndarray, points: np.ndarray, rotation: np.ndarray, center: ArrayLike,
    origin: ArrayLike, border: int,
) -> np.ndarray:  # fmt: skip
    """Sample `image` at `origin` + `rotation` · (`points` − `center`), with OpenCV's `border` mode."""
    mapped = cv2.transform(points, np.column_stack([rotation, np.asarray(origin) - rotation @ np.asarray(center)]))
    x, y = cv2.split(mapped)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=border)
