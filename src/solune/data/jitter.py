"""Photometric augmentation. Frames are float32 N×H×W×3 in [0, 1]; all frames of one call get the same parameters."""

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveInt

from solune.data.sensor import degrade_signal
from solune.data.textures import SHAPE_MASK_SIZE, draw_smooth_noise, get_shape_masks
from solune.settings import Range, Settings, UnitInterval

LUMA = np.array([0.2989, 0.587, 0.114])
SHADOW_PROBABILITY, COMPRESSION_PROBABILITY, MOTION_BLUR_PROBABILITY = 0.2, 0.15, 0.35
BLUR_PROBABILITY, HAZE_PROBABILITY, FLICKER_PROBABILITY, NOISE_PROBABILITY = 0.3, 0.25, 0.4, 0.6
COLOR_ADJUSTMENTS = ("brightness", "contrast", "saturation", "hue")
MAX_NOISE_CELLS = 6  # of haze or flicker, along each side of a frame
SHADOW_MOTION = 0.04  # of the frame's shorter side
JPEG_QUALITY = (40, 95)


class JitterSettings(Settings):
    """A recipe's `data.jitter` table."""

    brightness: UnitInterval = 0.4
    contrast: UnitInterval = 0.4
    saturation: UnitInterval = 0.4
    hue: UnitInterval = 0.16  # fraction of the hue circle
    shuffle_channels: bool = False  # put R, G and B in a random order
    box_chance: UnitInterval = 0.5
    box_size: Range[PositiveInt] = (50, 100)
    # Camera effects, which are not in the paper. Each value is a maximum strength, for a random subset of pairs.
    blur: NonNegativeFloat = 0  # σ in px
    haze: UnitInterval = 0  # fraction of the contrast that haze removes
    noise: NonNegativeFloat = 0  # σ
    flicker: UnitInterval = 0  # relative brightness change between the frames
    shadow: UnitInterval = 0  # fraction of the light that a moving shadow removes
    shutter: UnitInterval = 0  # exposure as a fraction of the frame interval; needs the slow-motion teacher's flow
    # The probability of each of underexposure, defocus of one frame, changing texture, photon noise and read noise.
    sensor: UnitInterval = 0
    specimen_sensor: UnitInterval = 0  # the same for generated specimens
    eight_bits: bool = False  # round to 256 levels, and compress some pairs as JPEG


def jitter_colors(frames: np.ndarray, settings: JitterSettings, rng: Generator) -> np.ndarray:
    """Change brightness, contrast, saturation and hue, in a random order.

    Args:
        frames: The frames to augment.
        settings: The maximum of each change.
        rng: The random generator.
    """
    if settings.shuffle_channels:
        frames = shuffle_channels(frames, rng)
    image = frames.reshape(-1, *frames.shape[2:])  # stacked vertically, so that they have one mean gray level
    for index in rng.permutation(len(COLOR_ADJUSTMENTS)):
        adjustment = COLOR_ADJUSTMENTS[index]
        change = rng.uniform(-1, 1) * getattr(settings, adjustment)
        if change:
            image = _rotate_hue(image, change) if adjustment == "hue" else _scale_colors(image, adjustment, change)
    return image.reshape(frames.shape)


def shuffle_channels(frames: np.ndarray, rng: Generator) -> np.ndarray:
    """Permute the color channels of `frames` with a permutation drawn from `rng`."""
    return frames.take(rng.permutation(3), axis=-1)


def _rotate_hue(image: np.ndarray, turns: float) -> np.ndarray:
    hsv: np.ndarray = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 0] += 360 * (turns % 1)
    hsv[..., 0] -= 360 * (hsv[..., 0] >= 360)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _scale_colors(image: np.ndarray, adjustment: str, change: float) -> np.ndarray:
    """Scale `image` by 1 + `change` about black (brightness), its mean gray (contrast) or each pixel's gray."""
    anchor = np.zeros((3, 4))  # as an affine map of the color
    if adjustment == "contrast":
        anchor[:, 3] = LUMA @ cv2.mean(image)[:3]
    elif adjustment == "saturation":
        anchor[:, :3] = LUMA
    return cv2.transform(image, (1 + change) * np.eye(3, 4) - change * anchor).clip(0, 1)


def erase_boxes(frame: np.ndarray, settings: JitterSettings, rng: Generator) -> np.ndarray:
    """Randomly fill one or two boxes with the frame's mean color, which simulates occlusions.

    Args:
        frame: One H×W×3 frame, which is not modified.
        settings: The probability and the size of the boxes.
        rng: The random generator.
    """
    if rng.uniform() >= settings.box_chance:
        return frame
    color = cv2.mean(frame)[:3]
    frame = frame.copy()
    for _ in range(rng.integers(1, 3)):
        top, left = rng.integers(frame.shape[:2])
        height, width = rng.integers(*settings.box_size, 2, endpoint=True)
        frame[top : top + height, left : left + width] = color
    return frame


def degrade_frames(
    frames: np.ndarray, settings: JitterSettings, rng: Generator, is_specimen: bool = False
) -> np.ndarray:
    """Randomly apply shadows, blur, haze, flicker, noise and 8-bit quantization.

    Args:
        frames: The frames to augment.
        settings: The maximum strength of each effect.
        rng: The random generator.
        is_specimen: Whether `settings.specimen_sensor` applies instead of `settings.sensor`.
    """
    size = (frames.shape[1], frames.shape[2])
    if settings.shadow and rng.uniform() < SHADOW_PROBABILITY:
        frames = _add_shadow(frames, rng.uniform(0.3, 1) * settings.shadow, rng)
    if settings.blur and rng.uniform() < BLUR_PROBABILITY:
        sigma_x, sigma_y = rng.uniform(0.1, 1, 2) * settings.blur
        frames = np.stack([cv2.GaussianBlur(frame, (0, 0), sigma_x, sigmaY=sigma_y) for frame in frames])
    if settings.haze and rng.uniform() < HAZE_PROBABILITY:
        density = settings.haze * (0.6 * _draw_low_frequency_noise(rng, size, min_cells=3) + 0.5).clip(0, 1)
        haze_level = rng.uniform(0.1, 0.9)
        frames = frames + density * (haze_level - frames)
    if settings.flicker and rng.uniform() < FLICKER_PROBABILITY:
        light = np.stack([_draw_low_frequency_noise(rng, size, min_cells=2) for _ in frames])
        frames = frames * (1 + rng.uniform() * settings.flicker * light)
    if probability := settings.specimen_sensor if is_specimen else settings.sensor:
        frames = degrade_signal(frames, probability, rng)
    if settings.noise and rng.uniform() < NOISE_PROBABILITY:
        noise = rng.standard_normal((*frames.shape[:3], 1), dtype=np.float32)
        frames = frames + rng.uniform() ** 2 * settings.noise * noise
    frames = frames.clip(0, 1)
    return quantize_frames(frames, rng, COMPRESSION_PROBABILITY) if settings.eight_bits else frames


def _draw_low_frequency_noise(rng: Generator, size: tuple[int, int], min_cells: int) -> np.ndarray:
    """Return gray H×W×3 noise of `size`, with at least `min_cells` cells along each side."""
    cells = int(rng.integers(min_cells, MAX_NOISE_CELLS + 1))
    return np.repeat(draw_smooth_noise(rng, size, cells), 3, axis=2)


def draw_shutter(settings: JitterSettings, rng: Generator) -> float:
    """Draw from `rng` an exposure time of up to `settings.shutter`, as a fraction of the frame interval."""
    if settings.shutter and rng.uniform() < MOTION_BLUR_PROBABILITY:
        return rng.uniform(0, settings.shutter)
    return 0


def _add_shadow(frames: np.ndarray, darkness: float, rng: Generator) -> np.ndarray:
    """Add to `frames` a soft shadow of this `darkness`, which moves independently of the scene."""
    height, width = frames.shape[1:3]
    shape_mask = get_shape_masks()[rng.integers(len(get_shape_masks()))]
    shadow = cv2.GaussianBlur(shape_mask, (0, 0), rng.uniform(0.5, 4))
    side = rng.uniform(0.3, 1.2) * min(height, width)
    corner = rng.uniform(0, (width, height)) - side / 2
    step = rng.uniform() * SHADOW_MOTION * min(height, width) * rng.standard_normal(2)
    shaded = []
    for time, frame in enumerate(frames):
        rotation = np.column_stack([np.eye(2) * side / SHAPE_MASK_SIZE, corner + time * step])
        light = 1 - darkness * cv2.warpAffine(shadow, rotation, (width, height))
        shaded.append(frame * cv2.merge([light] * 3))
    return np.stack(shaded)


def quantize_frames(frames: np.ndarray, rng: Generator, compression_probability: float) -> np.ndarray:
    """Return frames after a round trip through 8-bit files.

    Args:
        frames: The frames to quantize.
        rng: The random generator.
        compression_probability: The probability that the files are JPEG.
    """
    quantized = [cv2.convertScaleAbs(frame, alpha=255) for frame in frames]
    if rng.uniform() < compression_probability:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*JPEG_QUALITY))]
        files = [cv2.imencode(".jpg", frame, quality)[1] for frame in quantized]
        quantized = [np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR)) for file in files]
    return np.divide(quantized, 255, dtype=np.float32)
