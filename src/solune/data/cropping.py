"""Geometric augmentation of a training pair: scaling, stretching, flipping and cropping."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from solune.footage import compute_intensity_range, missing_pixels, normalize_intensity
from solune.settings import Range, Settings, UnitInterval

# These three are RAFT's.
STRETCH_PROBABILITY = 0.8  # given a zoom
FLIP_PROBABILITIES = (0.1, 0.5)  # vertical, horizontal
MIN_ZOOM_MARGIN = 8  # px by which a zoomed frame must exceed the crop

ALIASING_ZOOM = 0.75  # below which bilinear interpolation skips pixels


class ZoomSettings(Settings):
    """A recipe's `zoom` table: a random scale with an independent stretch of each axis."""

    chance: UnitInterval = 0.8  # the probability of a zoom
    scale: Range[float] = (0, 1)  # log2
    stretch: NonNegativeFloat = 0.2  # log2, of each axis, in 80 % of the zooms

    def draw(self, rng: Generator) -> np.ndarray | None:
        """Draw the scale factors for (height, width) from `rng`, or None for no zoom."""
        if rng.uniform() >= self.chance:
            return None
        stretch = self.stretch if rng.uniform() < STRETCH_PROBABILITY else 0
        return 2 ** (rng.uniform(*self.scale) + rng.uniform(-stretch, stretch, 2))


class CropSettings(Settings):
    """A recipe's `data.crop` table."""

    size: tuple[PositiveInt, PositiveInt] = (352, 448)
    zoom: ZoomSettings = ZoomSettings(scale=(0, 0.6))
    whole: bool = False  # resize the whole frame to `size`, instead of zooming and cropping
    # Take the crop from a random crop of this size, as DDFlow does, so that it touches the frame's border less often.
    within: tuple[PositiveInt, PositiveInt] | None = None
    flips: bool = True
    flip_chances: tuple[UnitInterval, UnitInterval] = FLIP_PROBABILITIES
    # Full-image warping: the vertical and horizontal distance beyond the crop within which census samples.
    margin: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)


class Crop(NamedTuple):
    """The result of `crop_frames`."""

    window: np.ndarray  # float32 N×H×W×3 in [0, 1]: the crop with its margin, padded by edge replication
    bounds: np.ndarray  # its first and last pixel that is not padding: left, top, right, bottom
    missing: np.ndarray | None  # float32 N×H×W×1: 1 where the window has no data, with `find_missing`
    labels: np.ndarray | None  # float32 N×H×W×3, if there are any: u and v in the window's pixels, and 1 where valid


def draw_flips(settings: CropSettings, rng: Generator) -> np.ndarray:
    """Draw −1 for each flipped axis and 1 otherwise from `rng`, as (vertical, horizontal), by `settings`."""
    return np.where((rng.uniform(size=2) < settings.flip_chances) & settings.flips, -1, 1)


def crop_frames(
    frames: Sequence[np.ndarray],
    intensity_range: tuple[float, float] | None,
    settings: CropSettings,
    rng: Generator,
    find_missing: bool = False,
    labels: Sequence[np.ndarray] = (),
) -> Crop:
    """Apply the same random geometry to each frame. Only the crop is resized, so large frames cost no more.

    Args:
        frames: H×W or H×W×3 frames of one size.
        intensity_range: The intensities that map to 0 and 1. None selects the range of the first two frames.
        settings: The crop size and the augmentation.
        rng: The random generator.
        find_missing: Whether to compute the mask of pixels without data.
        labels: H×W×2 flows with NaN where invalid, which get the same geometry.

    >>> frame = np.zeros((480, 640), np.uint8)
    >>> crop_frames([frame, frame], None, CropSettings(size=(32, 48)), np.random.default_rng(0)).window.shape
    (2, 32, 48, 3)
    """
    # Sizes and positions are (y, x), in pixels of the zoomed frame.
    size, crop, margin = np.array(frames[0].shape[:2]), np.array(settings.size), np.array(settings.margin)
    zoom = crop / size if settings.whole else _draw_zoom(size, crop, settings.zoom, rng)
    zoomed = np.maximum((size * zoom).round().astype(int), crop)
    corner = _draw_corner(zoomed, crop, settings.within, rng)
    start = np.maximum(corner - margin, 0)
    stop = np.minimum(corner + crop + margin, zoomed)
    flip_y, flip_x = draw_flips(settings, rng)

    # How far the margin extends beyond the frame, before and after, on each axis of the flipped window.
    overhang = np.column_stack([start - (corner - margin), corner + crop + margin - stop])
    padding = np.stack([overhang[0, ::flip_y], overhang[1, ::flip_x]])
    first_valid = padding[:, 0]
    last_valid = crop + 2 * margin - 1 - padding[:, 1]
    bounds = np.array([*first_valid[::-1], *last_valid[::-1]], np.float32)

    def resample_to_window(images: list[np.ndarray]) -> np.ndarray:
        method = cv2.INTER_AREA if zoom.max() < ALIASING_ZOOM else cv2.INTER_LINEAR
        width_and_height = (stop - start)[::-1].tolist()
        if list(images[0].shape[1::-1]) != width_and_height:
            images = [cv2.resize(image, width_and_height, interpolation=method) for image in images]
        flipped = np.stack([np.atleast_3d(image)[::flip_y, ::flip_x] for image in images])
        return np.pad(flipped, [(0, 0), *padding, (0, 0)], mode="edge") if padding.any() else flipped

    top, left = np.floor(start / zoom).astype(int)
    bottom, right = np.ceil(stop / zoom).astype(int)
    regions = [frame[top:bottom, left:right] for frame in frames]
    intensity_range = intensity_range or compute_intensity_range(*frames[:2])
    window = resample_to_window([normalize_intensity(region, intensity_range) for region in regions])
    missing = (
        resample_to_window([get_missing_mask(region).astype(np.float32) for region in regions]).clip(0, 1)
        if find_missing
        else None
    )
    if not labels:
        return Crop(window, bounds, missing, None)
    sums = resample_to_window([_premultiply_label(label[top:bottom, left:right]) for label in labels])
    stretch = (stop - start) / regions[0].shape[:2] * (flip_y, flip_x)
    return Crop(window, bounds, missing, _unpremultiply_labels(sums, stretch))


def _premultiply_label(label: np.ndarray) -> np.ndarray:
    """Return `label` · valid and valid, which can be resized without invalid vectors affecting their neighbors."""
    return np.dstack([np.nan_to_num(label), np.isfinite(label[..., 0])]).astype(np.float32)


def _unpremultiply_labels(sums: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """Invert `_premultiply_label` on `sums`, and scale the vectors by the factors `stretch` for (y, x)."""
    valid = sums[..., 2:] > 0
    flow = sums[..., :2] / np.where(valid, sums[..., 2:], 1) * stretch[::-1]
    return np.concatenate([flow, valid], axis=-1, dtype=np.float32)


def get_missing_mask(frame: np.ndarray) -> np.ndarray:
    """Return the pixels of `frame` without data as bool H×W, which is all false if there are none."""
    missing = missing_pixels(frame)
    return np.zeros(frame.shape[:2], bool) if missing is None else missing


def _draw_corner(size: np.ndarray, crop: np.ndarray, within: tuple[int, int] | None, rng: Generator) -> np.ndarray:
    if within is None:
        return rng.integers(size - crop + 1)
    outer = np.clip(within, crop, size)
    return rng.integers(size - outer + 1) + rng.integers(outer - crop + 1)


def _draw_zoom(size: np.ndarray, crop: np.ndarray, settings: ZoomSettings, rng: Generator) -> np.ndarray:
    """Draw scale factors for (height, width) with which a frame of `size` is at least as large as `crop`."""
    zoom = settings.draw(rng)
    if zoom is None:
        return np.full(2, max(1, *(crop / size)))
    return np.maximum(zoom, max((crop + MIN_ZOOM_MARGIN) / size))
