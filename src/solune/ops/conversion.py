"""Conversion of frames to the networks' input format."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.dispatch import select_backend
from solune.ops.sampling import to_grayscale


def convert_frames(frames: Tensor, padding: Sequence[int] = (0, 0, 0, 0)) -> Tensor:
    """Return frames as float32 RGB in [0, 1], B×3×H×W. Unpadded float32 frames are not copied.

    Args:
        frames: B×1×H×W or B×3×H×W, as uint8 or as floats in [0, 1].
        padding: The replicate padding (left, right, top, bottom).

    >>> convert_frames(torch.tensor([0, 255], dtype=torch.uint8).view(1, 1, 1, 2), (1, 0, 0, 0))[0, :, 0]
    tensor([[0., 0., 1.],
            [0., 0., 1.],
            [0., 0., 1.]])
    """
    if frames.dtype == torch.uint8 and select_backend(frames, torch.uint8) == "numba":
        from solune.ops.cpu import conversion as kernels

        images = kernels.convert_frames(frames, padding, grayscale=False)
    else:
        images = _pad(frames.float().div_(255) if frames.dtype == torch.uint8 else frames.float(), padding)
    return images.expand(-1, 3, -1, -1)


def convert_to_grayscale(frames: Tensor, padding: Sequence[int] = (0, 0, 0, 0)) -> Tensor:
    """Return the luminance of `convert_frames(frames, padding)`, B×1×H×W."""
    if frames.dtype == torch.uint8 and select_backend(frames, torch.uint8) == "numba":
        from solune.ops.cpu import conversion as kernels

        return kernels.convert_frames(frames, padding, grayscale=True)
    return _pad(to_grayscale(convert_frames(frames)), padding)


def _pad(images: Tensor, padding: Sequence[int]) -> Tensor:
    is_needed = any(isinstance(side, Tensor) or side for side in padding)  # In a trace, sizes are tensors.
    return F.pad(images, padding, mode="replicate") if is_needed else images
