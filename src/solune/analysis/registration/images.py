"""The grayscale images on which motion is estimated. They never reach the output."""

from typing import NamedTuple

import cv2
import numpy as np

from solune.analysis.registration.motion import Motion, average_cells
from solune.errors import SoluneError
from solune.footage import apply_mask, compute_intensity_range, missing_pixels, normalize_intensity

MAX_SIDE = 16383  # px: OpenCV's remap addresses the upsampled frame with 16-bit integers
_LINEAR_RANGE = 2  # times the distance from the dark level to the median: brighter values are compressed
_MIN_LINEAR_RANGE = 0.003  # of the intensity range, for a constant background
_MIN_WEIGHT = 1e-3  # of a template's pixel, in frames, for it to be valid


class MaskedImage(NamedTuple):
    """A grayscale image on the reference's grid."""

    pixels: np.ndarray  # float32 H×W, finite everywhere
    validity: np.ndarray  # float32 H×W: 1 where `pixels` has data, and 0 where it is filled in


class FrameSampler:
    """A checked `frame` of any type, ready to be warped many times. The bool H×W `mask` is true where it is ignored."""

    def __init__(self, frame: np.ndarray, mask: np.ndarray | None) -> None:
        self.size = frame.shape[0], frame.shape[1]
        if max(self.size) > MAX_SIDE:
            raise SoluneError(f"registration takes frames of up to {MAX_SIDE} px a side, got {max(self.size)}")
        frame = apply_mask(frame, mask)
        low, high = compute_intensity_range(frame, frame)
        # The range is widened so that only extreme outliers are clipped: a clipped peak changes shape as it moves.
        rgb = normalize_intensity(frame, (2 * low - high, 2 * high - low))
        gray = cv2.transform(rgb, np.full((1, 3), 1 / 3))
        # Compression keeps the brightest structures, whose shot noise is largest too, from outweighing all others.
        dark, median = np.quantile(gray[::3, ::3], (0.02, 0.5)).tolist()
        gray = np.arcsinh((gray - dark) / (_LINEAR_RANGE * (median - dark) + _MIN_LINEAR_RANGE))
        # Bilinear samples of this approximate a cubic B-spline, which has hardly any bias toward whole pixels.
        self._upsampled = cv2.pyrUp(gray)
        missing = missing_pixels(frame)
        self._validity = np.ones(frame.shape[:2], np.float32) if missing is None else (~missing).astype(np.float32)

    def warp(self, motion: Motion) -> MaskedImage:
        """Return the frame on the reference's grid, given the `motion` from the reference to it."""
        positions = compute_positions(motion.compute_flow())
        pixels = cv2.remap(self._upsampled, 2 * positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return MaskedImage(pixels, cv2.remap(self._validity, positions, None, cv2.INTER_NEAREST))


class Template:
    """The weighted mean of aligned images, beginning with `image`. It has less noise than any one of them."""

    def __init__(self, image: MaskedImage) -> None:
        self.image = image
        self._weights = image.validity

    def add_image(self, image: MaskedImage, weight: float = 1.0, decay: float = 1.0) -> None:
        """Add the aligned `image` with `weight`, or remove it with −1. Where it is valid, older weights `decay`."""
        mean, validity = self.image
        # Equalize gain and offset, or bleaching would leave a seam along the image's border.
        overlap = (average_cells(validity * image.validity) > 0.99).astype(np.uint8)
        (offset, spread), (image_offset, image_spread) = (
            map(np.ndarray.item, cv2.meanStdDev(average_cells(pixels), mask=overlap)) for pixels in (mean, image.pixels)
        )
        pixels = (image.pixels - image_offset) * (spread / image_spread if image_spread else 1) + offset
        self._weights = self._weights * (1 - (1 - decay) * image.validity) + weight * image.validity
        is_valid = self._weights > _MIN_WEIGHT
        fraction = np.divide(weight * image.validity, self._weights, out=np.zeros_like(mean), where=is_valid)
        self.image = MaskedImage(mean + fraction * (pixels - mean), is_valid.astype(np.float32))


def compute_positions(flow: np.ndarray) -> np.ndarray:
    """Return the (x, y) to which the float32 H×W×2 `flow` moves each pixel."""
    height, width = flow.shape[:2]
    positions = flow.copy()
    positions[..., 0] += np.arange(width, dtype=np.float32)
    positions[..., 1] += np.arange(height, dtype=np.float32)[:, None]
    return positions
