"""Simulated microscope stacks with known motion."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import skimage.data
from scipy.ndimage import gaussian_filter, map_coordinates, spline_filter
from skimage.color import rgb2gray

SCENE_SIDE = 512  # px
CAMERA_OFFSET = 100  # counts


class Stack(NamedTuple):
    frames: np.ndarray  # uint16 T×H×W
    flow: np.ndarray  # T×H×W×2, from the first frame


def load_tissue(rng: np.random.Generator) -> np.ndarray:
    return 1 - rgb2gray(skimage.data.immunohistochemistry())


def render_nuclei(rng: np.random.Generator) -> np.ndarray:
    """Return blurred spots on a dim background."""
    shape = (SCENE_SIDE, SCENE_SIDE)
    spots = gaussian_filter((rng.random(shape) < 0.008) * rng.uniform(0.4, 1, shape), 2.2)
    return 0.05 + spots / spots.max()


def load_gravel(rng: np.random.Generator) -> np.ndarray:
    return skimage.data.gravel() / 255


SCENES = {"tissue": load_tissue, "nuclei": render_nuclei, "gravel": load_gravel}


@dataclass(frozen=True)
class Simulation:
    """The parameters of a stack."""

    make_scene: Callable[[np.random.Generator], np.ndarray]
    photons: float  # per pixel, on average, in the first frame
    drift: float = 0.5  # px per frame, on average and as the standard deviation of a random walk
    rotation: float = 0  # radians per frame
    strain: float = 0  # per frame: a stretch along x and a shear
    bending: float = 0  # px: the amplitude of each of four waves of deformation
    bleaching: float = 0.2  # the fraction of the light that is lost by the last frame

    def render(self, seed: int | list[int], frame_count: int, side: int) -> Stack:
        """Return `frame_count` frames of `side` × `side` px with Poisson noise, drawn with `seed`."""
        rng = np.random.default_rng(seed)
        scene = self.make_scene(rng)
        coefficients = spline_filter(scene / scene.mean(), order=5, mode="mirror")
        wave_vectors, phases = rng.normal(0, 0.03, (4, 2)), rng.uniform(0, 2 * math.pi, (4, 2))
        amplitudes = rng.normal(0, self.bending, (4, 2))
        shifts = np.cumsum(self.drift * rng.normal((0.8, -0.6), 1, (frame_count, 2)), axis=0)

        def map_to_scene(points: np.ndarray, index: int) -> np.ndarray:
            """Return the scene coordinates of `points` in frame `index`."""
            cos, sin, strain = math.cos(self.rotation * index), math.sin(self.rotation * index), self.strain * index
            matrix = np.array([[cos, sin], [-sin, cos]]) @ [[1 + strain, 0], [strain, 1]]
            waves = np.sin(points @ wave_vectors.T + phases[:, 0]) * np.sin(0.3 * index + phases[:, 1])
            return (points - side / 2) @ matrix + waves @ amplitudes + shifts[index] + SCENE_SIDE / 2

        pixels = make_pixel_grid(side)
        targets, points, frames, flows = map_to_scene(pixels, 0), pixels, [], []
        for index in range(frame_count):
            while np.abs(residual := targets - map_to_scene(points, index)).max() > 1e-4:
                points = points + 0.8 * residual
            x, y = map_to_scene(pixels, index).transpose(2, 0, 1)
            intensity = map_coordinates(coefficients, [y, x], order=5, mode="mirror", prefilter=False).clip(min=0)
            photons = self.photons * (1 - self.bleaching * index / frame_count)
            frames.append(CAMERA_OFFSET + rng.poisson(photons * intensity))
            flows.append(points - pixels)
        return Stack(np.array(frames, np.uint16), np.array(flows, np.float32))


def make_pixel_grid(side: int) -> np.ndarray:
    """Return the (x, y) of each pixel in a frame of `side` × `side` px."""
    return np.indices((side, side), float)[::-1].transpose(1, 2, 0)
