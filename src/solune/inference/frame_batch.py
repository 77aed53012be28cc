"""Conversion of validated frames of any dtype to a predictor's input."""

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from solune import footage as footage_io
from solune.errors import SoluneError
from solune.formats.pixels import check_size
from solune.inference.predictor import Encoding, Predictor
from solune.ops.conversion import convert_frames

IntensityRange = tuple[float, float]  # the intensities that map to 0 and 1


class FrameBatch:
    """A batch of frames of one size, with their cached encoding.

    Args:
        frames: Validated H×W or H×W×3 frames.
        limits: Each frame's intensity range.
        mask: bool H×W, true at pixels to treat as missing, or None.
        scale: The resize factor for the network's input.
        predictor: The predictor that encodes the frames.
    """

    def __init__(
        self,
        frames: Sequence[np.ndarray],
        limits: Sequence[IntensityRange],
        mask: np.ndarray | None,
        scale: float,
        predictor: Predictor,
    ) -> None:
        self.size = frames[0].shape[:2]
        self.scaled_size = compute_scaled_size(self.size, scale)
        self._frames = frames
        self._masked = [footage_io.apply_mask(frame, mask) for frame in frames]
        self._limits = limits
        self._predictor = predictor
        self._encoding: Encoding | None = None

    def has_frames(self, frames: Sequence[np.ndarray], limits: Sequence[IntensityRange]) -> bool:
        """Return whether this batch was built from the same array objects and intensity ranges.

        Args:
            frames: The arrays, compared by identity.
            limits: Each frame's intensity range.
        """
        return list(map(id, frames)) == list(map(id, self._frames)) and limits == self._limits

    def encode(self, context: bool) -> Encoding:
        """Return the encoding of the frames, computing it on first use.

        Args:
            context: Whether the encoding must include the context features, which first frames need.
        """
        if self._encoding is None or (context and not self._encoding.has_context):
            self._encoding = self._predictor.encode(self._convert(self.scaled_size), context=context, copy=False)
        return self._encoding

    def drop_context(self) -> None:
        """Free the context features, which take most of an encoding's memory."""
        if self._encoding is not None:
            self._encoding = self._encoding.without_context()

    def get_frames(self) -> Tensor:
        """Return the frames at their full size in their most compact form: 1 or 3 channels, of uint8 or floats."""
        if self._encoding is not None and self.scaled_size == self.size:
            return self._encoding.frames
        return self._convert(self.size).to(self._predictor.device)

    def get_images(self) -> Tensor:
        """Return the frames at their full size, B×3×H×W in [0, 1]."""
        return convert_frames(self.get_frames())

    @cached_property
    def missing(self) -> Tensor | None:
        """A bool B×1×H×W mask of missing or masked pixels, or None if there are none."""
        frame_masks = [footage_io.missing_pixels(frame) for frame in self._masked]
        if all(missing is None for missing in frame_masks):
            return None
        stacked = np.stack([np.zeros(self.size, bool) if missing is None else missing for missing in frame_masks])
        return torch.from_numpy(stacked).to(self._predictor.device)[:, None]

    def _convert(self, size: tuple[int, int]) -> Tensor:
        """Return the predictor's input of `size`. uint8 frames that need no resizing or inpainting stay uint8."""
        is_uint8 = all(frame.dtype == np.uint8 for frame in self._frames) and set(self._limits) == {(0, 255)}
        if is_uint8 and size == self.size and self.missing is None:
            arrays = [np.ma.getdata(frame) for frame in self._frames]
        else:
            arrays = [_normalize(frame, limits, size) for frame, limits in zip(self._masked, self._limits, strict=True)]
        arrays = [np.atleast_3d(array) for array in arrays]
        batch = arrays[0][None] if len(arrays) == 1 else np.stack(np.broadcast_arrays(*arrays))
        return torch.from_numpy(np.require(batch, requirements=["C", "W"])).permute(0, 3, 1, 2)


def convert_to_tensor(frame: np.ndarray, limits: IntensityRange, size: tuple[int, int] | None = None) -> Tensor:
    """Convert a validated frame to a 1×3×H×W tensor in [0, 1].

    Args:
        frame: An H×W or H×W×3 array.
        limits: The intensities that map to 0 and 1.
        size: The output (H, W), or None for the frame's size.

    >>> convert_to_tensor(np.zeros((20, 30), np.uint16), (0, 4095), (10, 15)).shape
    torch.Size([1, 3, 10, 15])
    """
    image = torch.from_numpy(np.atleast_3d(_normalize(frame, limits, size)))
    return image.permute(2, 0, 1)[None].expand(-1, 3, -1, -1).contiguous()


def _normalize(frame: np.ndarray, limits: IntensityRange, size: tuple[int, int] | None) -> np.ndarray:
    """Return `frame` as float32 in [0, 1], with its own channels, resized to `size`."""
    image = footage_io.normalize_intensity(frame, limits, keep_grayscale=True)
    if size is not None and size != image.shape[:2]:
        height, width = size
        interpolation = cv2.INTER_AREA if width <= image.shape[1] else cv2.INTER_LINEAR
        image = cv2.resize(image, (width, height), interpolation=interpolation)
    return image


def compute_scaled_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    """Return the (H, W) of the network's input.

    Args:
        size: The frames' (H, W).
        scale: The resize factor.

    Raises:
        SoluneError: If `scale` is not positive, or the result exceeds the size limit.
    """
    if not (math.isfinite(scale) and scale > 0):
        raise SoluneError(f"scale: expected a positive number, got {scale}")
    height, width = (max(1, round(side * scale)) for side in size)
    check_size(height, width, f"scale {scale:g}")
    return height, width
