"""A generator of layered moving scenes. Flow training uses only the frames, never their ground truth."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from solune.data import particles
from solune.data.motions import (
    Motion,
    compute_remaining_flows,
    draw_forward_motion,
    draw_log_uniform,
    draw_planar_motion,
)
from solune.data.surfaces import (
    Material,
    draw_opacities,
    draw_specimen,
    draw_speckles,
    draw_surface,
    draw_varied_material,
    render_material,
)
from solune.data.textures import get_texture_pyramids
from solune.settings import Range, Settings, UnitInterval

LAYER_RADIUS, LAYER_SPEED = (0.1, 0.7), (0.2, 1.5)  # of the frame's shorter side, and of the scene's speed
SMALL_RADIUS, SMALL_SPEED = (0.03, 0.12), (0.5, 2.5)
CAMERA_SPEED = (0.1, 1.3)  # of the scene's speed
CAMERA_DEFORMATION, LAYER_DEFORMATION = 0.5, 0.3  # of their speed
SPECIMEN_MOTION = (0.3, 14)  # px
SPECIMEN_LAYERED_PROBABILITY = 0.3  # The other specimens move as a whole.


class SceneSettings(Settings):
    """A recipe's `data.scenes` table."""

    size: tuple[PositiveInt, PositiveInt] = (128, 160)
    layers: Range[NonNegativeInt] = (1, 7)  # in front of the background
    small_layers: Range[NonNegativeInt] = (0, 0)  # small, fast objects in front of those
    detailed: bool = False  # sharp boundaries, and some layers with thin bars or foliage
    motion: Range[PositiveFloat] = (0.7, 14)  # a scene's typical displacement in px, drawn log-uniformly
    driving: UnitInterval = 0.2  # the probability of a camera that moves forward
    tripod: UnitInterval = 0.08  # the probability of a static camera
    blank_background: bool = False  # a uniform backdrop, as behind a cut-out
    fluid: UnitInterval = 0  # the probability of particles in turbulence instead of layers
    turbulence: PositiveFloat = 1  # the factor on the speed of a fluid's eddies
    specimens: UnitInterval = 0  # the probability that another scene shows gray beads, cells, fibers or speckle
    varied: bool = False  # some layers are defocused, and some have the texture of a layer behind them
    slow_motion: PositiveFloat = 3  # px: the typical displacement of a fast scene over the short interval
    speckled: bool = False  # render slow motion with speckle textures, which have no textureless regions
    photographs: bool = True  # among the textures; they need scikit-image
    warm_up: UnitInterval = 0.05  # fraction of the stage over which motion grows from 0.3 to its full size


class LabeledScene(NamedTuple):
    """A pair with its ground truth."""

    first: np.ndarray  # float32 H×W×3 in [0, 1]
    second: np.ndarray
    flow: np.ndarray  # H×W×2
    occluded: np.ndarray  # bool H×W


class SceneFrames(NamedTuple):
    """The result of `generate_frames`."""

    frames: np.ndarray  # float32 N×H×W×3 in [0, 1]
    interval: float = 1  # of the slow-motion frames, as a fraction of the interval between the first two
    speckled: bool = False  # whether the slow-motion frames have speckle textures
    is_specimen: bool = False


def generate_frames(
    settings: SceneSettings, rng: Generator, progress: float = 1.0, slow_motion: bool = False
) -> SceneFrames:
    """Render the two frames of a random scene.

    Args:
        settings: The distribution of the scenes.
        rng: The random generator.
        progress: The completed fraction of the stage, for the motion warm-up.
        slow_motion: Whether to append four frames: the first and the second again, one shortly after the first, and one
            shortly before the second. That interval is shorter in a faster scene.

    >>> generate_frames(SceneSettings(size=(32, 48), photographs=False), np.random.default_rng(0)).frames.shape
    (2, 32, 48, 3)
    """
    growth = min(1, 0.3 + 0.7 * progress / settings.warm_up) if settings.warm_up else 1
    is_fluid = _draw_is_fluid(settings, rng)
    settings = settings if is_fluid else _draw_scene_type(settings, rng)
    is_specimen = settings.specimens == 1
    speed = growth * draw_log_uniform(rng, *(particles.SPEED_RANGE if is_fluid else settings.motion))
    interval = 1 / (1 + speed / settings.slow_motion) if slow_motion else 1
    times = (0, 1, interval, 1 - interval) if slow_motion else (0, 1)
    if is_fluid:
        frames, _ = particles.render_particle_frames(rng, settings.size, speed, times, settings.turbulence)
    elif slow_motion and settings.speckled:
        frames, _ = _render_layers(settings, rng, speed, (0, 1), speckled_times=times)
        return SceneFrames(frames, interval, speckled=True, is_specimen=is_specimen)
    else:
        frames, _ = _render_layers(settings, rng, speed, times)
    return SceneFrames(
        np.concatenate([frames[:2], frames]) if slow_motion else frames, interval, is_specimen=is_specimen
    )


def generate_labeled_scene(settings: SceneSettings, rng: Generator) -> LabeledScene:
    """Render a scene from the distribution `settings` with its ground truth, drawing from `rng`."""
    if _draw_is_fluid(settings, rng):
        frames, flow = particles.render_particle_frames(
            rng, settings.size, draw_log_uniform(rng, *particles.SPEED_RANGE), (0, 1), settings.turbulence
        )
        return LabeledScene(frames[0], frames[1], flow, np.zeros(settings.size, bool))
    settings = _draw_scene_type(settings, rng)
    frames, layers = _render_layers(settings, rng, draw_log_uniform(rng, *settings.motion), (0, 1))
    flow = np.zeros((*settings.size, 2), np.float32)
    layer_indices = np.zeros((2, *settings.size), np.float32)  # in each frame, the index of each pixel's top layer
    for index, layer in enumerate(layers, 1):
        is_opaque = [opacity > 0.5 for opacity in layer.opacities]
        flow[layer.box][is_opaque[0]] = layer.flow[is_opaque[0]]
        for frame_indices, pixels in zip(layer_indices, is_opaque, strict=True):
            frame_indices[layer.box][pixels] = index
    x, y = cv2.split(flow + get_pixel_grid(settings.size))
    occluded = cv2.remap(layer_indices[1], x, y, cv2.INTER_NEAREST) != layer_indices[0]
    return LabeledScene(frames[0], frames[1], flow, occluded)


Box = tuple[slice, slice]


class RenderedLayer(NamedTuple):
    """The ground truth of one layer."""

    box: Box  # the region that it covers
    flow: np.ndarray  # within the box, as are the opacities
    opacities: list[np.ndarray]  # in each frame


class MovingObject(NamedTuple):
    """The geometry of one foreground layer."""

    center: complex  # at time 1
    radius: float
    motion: Motion
    small: bool


def _draw_is_fluid(settings: SceneSettings, rng: Generator) -> bool:
    # A disabled setting consumes no random number, so it does not change the scenes of other recipes.
    return settings.fluid > 0 and rng.uniform() < settings.fluid


def _draw_scene_type(settings: SceneSettings, rng: Generator) -> SceneSettings:
    """Return `settings` for one scene: with `specimens` = 1 if it shows a specimen, which has few, slow layers."""
    if not settings.specimens or rng.uniform() >= settings.specimens:
        return settings
    layered = rng.uniform() < SPECIMEN_LAYERED_PROBABILITY
    layers = {"layers": (0, 2 * layered), "small_layers": (0, 4 * layered)}
    return settings.model_copy(update={"specimens": 1, "motion": SPECIMEN_MOTION, "driving": 0, **layers})


@cache
def get_pixel_grid(size: tuple[int, int]) -> np.ndarray:
    """Return the coordinates (x, y) of each pixel of a frame of `size`, H×W×2. It is cached: do not modify it."""
    return np.ascontiguousarray(np.indices(size, np.float32)[::-1].transpose(1, 2, 0))


def _render_layers(
    settings: SceneSettings, rng: Generator, speed: float, times: Sequence[float], speckled_times: Sequence[float] = ()
) -> tuple[np.ndarray, list[RenderedLayer]]:
    """Composite layers back to front at `times`. Each is undistorted at time 1, and warped for earlier frames."""
    height, width = settings.size
    grid, pyramids = get_pixel_grid(settings.size), get_texture_pyramids(settings.photographs)
    all_times = (*times, *speckled_times)

    materials: list[Material] = []

    def render_textures(index: int, coordinate_maps: list[np.ndarray]) -> list[np.ndarray]:
        if settings.specimens == 1 or settings.varied:
            is_specimen = settings.specimens == 1
            materials.append(draw_specimen(rng) if is_specimen else draw_varied_material(rng, pyramids, materials))
            textured = render_material(rng, materials[-1], coordinate_maps[: len(times)])
        else:
            textured = draw_surface(rng, pyramids, *coordinate_maps[: len(times)])
        return textured + draw_speckles(rng, index, coordinate_maps[len(times) :]) if speckled_times else textured

    camera = draw_camera_motion(settings, rng, speed)
    box = np.s_[0:height, 0:width]
    flows = compute_remaining_flows(camera, box, all_times)
    frames = np.stack(render_textures(0, [grid + flow for flow in flows]))
    if settings.blank_background:
        frames[: len(times)] = rng.uniform(-0.5, 1.3)  # clipped below, so often pure black or white
    layers = [RenderedLayer(box, flows[0], [np.ones(settings.size, np.float32)] * 2)]

    for index, moving_object in enumerate(draw_objects(settings, rng, speed, camera), start=1):
        box = _compute_swept_box(moving_object, settings.size)
        flows = compute_remaining_flows(moving_object.motion, box, all_times)
        coordinate_maps = [grid[box] + flow for flow in flows]
        opacities = draw_opacities(
            rng, coordinate_maps, moving_object.center, moving_object.radius, moving_object.small, settings.detailed
        )
        for frame, surface, opacity in zip(frames, render_textures(index, coordinate_maps), opacities, strict=True):
            frame[box] = cv2.blendLinear(surface, frame[box], opacity, 1 - opacity)
        layers.append(RenderedLayer(box, flows[0], opacities))
    return frames.clip(0, 1, out=frames), layers


def draw_objects(settings: SceneSettings, rng: Generator, speed: float, camera: Motion) -> Iterator[MovingObject]:
    """Yield the foreground layers, back to front.

    Args:
        settings: The number of layers and the frame size.
        rng: The random generator.
        speed: The scene's typical displacement in px.
        camera: The background's motion.
    """
    height, width = settings.size
    kinds = [(LAYER_RADIUS, LAYER_SPEED)] * rng.integers(*settings.layers, endpoint=True)
    kinds += [(SMALL_RADIUS, SMALL_SPEED)] * rng.integers(*settings.small_layers, endpoint=True)
    for radii, speeds in kinds:
        radius = draw_log_uniform(rng, *radii) * min(settings.size)
        center = complex(*rng.uniform(0, (width, height)))
        object_motion = draw_planar_motion(
            rng, center, radius, speed * draw_log_uniform(rng, *speeds), LAYER_DEFORMATION
        )
        yield MovingObject(center, radius, _add_camera_motion(object_motion, camera, rng), small=radii == SMALL_RADIUS)


def draw_camera_motion(settings: SceneSettings, rng: Generator, speed: float) -> Motion:
    """Draw the background's motion: that of a camera that moves forward, pans or is static.

    Args:
        settings: The probability of each kind and the frame size.
        rng: The random generator.
        speed: The scene's typical displacement in px.
    """
    height, width = settings.size
    kind = rng.uniform()
    if kind < settings.driving:
        return draw_forward_motion(rng, settings.size, speed)
    is_moving = kind < 1 - settings.tripod
    pan = speed * draw_log_uniform(rng, *CAMERA_SPEED) * is_moving
    return draw_planar_motion(rng, complex(width, height) / 2, max(width, height) / 2, pan, CAMERA_DEFORMATION)


def _compute_swept_box(moving_object: MovingObject, size: tuple[int, int]) -> Box:
    """Return the region of a frame of `size` that `moving_object` covers at any time."""
    center, radius, motion, _ = moving_object
    end_contour = center + 1.1 * radius * np.exp(1j * np.arange(12) * np.pi / 6)
    start_contour = end_contour - motion(end_contour - motion(end_contour))
    contour = np.concatenate([end_contour, start_contour])
    return _get_bounding_slice(contour.imag, size[0]), _get_bounding_slice(contour.real, size[1])


def _add_camera_motion(motion: Motion, camera: Motion, rng: Generator) -> Motion:
    """Add a random multiple of `camera` to `motion`: above 1 is parallax, and below 1 is a tracking camera."""
    factor = rng.uniform(0, 1.6)
    return lambda points: motion(points) + factor * camera(points)


def _get_bounding_slice(coordinates: np.ndarray, size: int) -> slice:
    return slice(max(0, int(coordinates.min()) - 1), min(size, int(coordinates.max()) + 3))
