"""Small clips with known motion."""

import cv2
import numpy as np

SIZE = HEIGHT, WIDTH = 48, 64


def make_texture(seed, size=(160, 240)):
    rng = np.random.default_rng(seed)
    layers = [cv2.GaussianBlur(rng.normal(0, blur, size), (0, 0), blur) for blur in (1.2, 3)]
    return (128 + 110 * sum(layers)).clip(0, 255).astype(np.uint8)


def make_panning_clip(shifts, seed=0):
    """Frames whose content lies to the right of the first's by these whole numbers of pixels."""
    scene = make_texture(seed)
    return [scene[40 : 40 + HEIGHT, 100 - shift : 100 - shift + WIDTH].copy() for shift in shifts]
