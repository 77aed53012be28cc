"""Generated scenes of three frames with accelerating layers, and the ground truth from the middle frame to the last."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from solune.data.motions import Motion, compute_remaining_flows, draw_log_uniform
from solune.data.scenes import SceneSettings, draw_camera_motion, draw_objects, get_pixel_grid
from solune.data.surfaces import draw_opacities, draw_surface
from solune.data.textures import get_texture_pyramids

ACCELERATION = 0.25
TIMES = (-1, 0, 1)


class Triplet(NamedTuple):
    """Three frames with their ground truth."""

    previous: np.ndarray  # uint8 H×W×3
    first: np.ndarray
    second: np.ndarray
    flow: np.ndarray  # float32 H×W×2, from `first` to `second`
    occluded: np.ndarray  # bool H×W: this pixel of `first` is occluded or out of bounds in `second`


def generate_triplet(settings: SceneSettings, rng: Generator, acceleration: float = ACCELERATION) -> Triplet:
    """Render a layered scene like those of `scenes`, with one more frame. It never shows a fluid.

    Args:
        settings: The distribution of the scenes.
        rng: The random generator. The same seed gives the same last two frames at any `acceleration`.
        acceleration: The RMS of each layer's velocity change between the two pairs, relative to its velocity.

    >>> triplet = generate_triplet(SceneSettings(size=(32, 48), photographs=False), np.random.default_rng(0))
    >>> triplet.previous.shape, triplet.flow.shape, triplet.occluded.shape
    ((32, 48, 3), (32, 48, 2), (32, 48))
    """
    height, width = settings.size
    pyramids = get_texture_pyramids(settings.photographs)
    speed = draw_log_uniform(rng, *settings.motion)
    camera = draw_camera_motion(settings, rng, speed)
    coordinate_maps, flow = _compute_coordinate_maps(camera, settings.size, rng, acceleration)
    frames = draw_surface(rng, pyramids, *coordinate_maps)
    layer_indices = np.ones((len(TIMES), height, width), np.float32)  # the index of each pixel's top layer

    for index, moving_object in enumerate(draw_objects(settings, rng, speed, camera), start=2):
        coordinate_maps, layer_flow = _compute_coordinate_maps(moving_object.motion, settings.size, rng, acceleration)
        opacities = draw_opacities(
            rng, coordinate_maps, moving_object.center, moving_object.radius, moving_object.small, settings.detailed
        )
        surfaces = draw_surface(rng, pyramids, *coordinate_maps)
        for time, opacity in enumerate(opacities):
            frames[time] = cv2.blendLinear(surfaces[time], frames[time], opacity, 1 - opacity)
            layer_indices[time][opacity > 0.5] = index
        flow = np.where(layer_indices[1, ..., None] == index, layer_flow, flow)

    x, y = cv2.split(flow + get_pixel_grid(settings.size))
    occluded = cv2.remap(layer_indices[2], x, y, cv2.INTER_NEAREST) != layer_indices[1]
    previous, first, second = ((255 * frame.clip(0, 1)).round().astype(np.uint8) for frame in frames)
    return Triplet(previous, first, second, flow, occluded)


def _compute_coordinate_maps(
    motion: Motion, size: tuple[int, int], rng: Generator, acceleration: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return a layer's coordinate map in each frame, and its flow from the middle frame to the last."""
    from_previous, flow, from_last = compute_remaining_flows(motion, np.s_[0 : size[0], 0 : size[1]], TIMES)
    velocity = from_previous / 2
    tangential, normal = acceleration * rng.standard_normal(2) / np.sqrt(2)
    change = cv2.transform(velocity, np.array([[tangential, -normal], [normal, tangential]]))
    grid = get_pixel_grid(size)
    return [grid + from_previous + change, grid + flow, grid + from_last], flow
