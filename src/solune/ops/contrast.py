"""The input of the encoder of `lite`: RGB and normalized local contrast."""

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.alignment import CELL_SIZE
from solune.ops.convolution import space_to_depth
from solune.ops.dispatch import LANES, uses_forward_only_kernels
from solune.ops.sampling import resize

NOISE_FLOOR = 0.015  # added to the local deviation, so that noise in a flat region is not amplified to unit contrast
PACKED_CHANNELS = 2 * 2 * (3 + 1)  # 2×2 pixels of RGB and contrast


def normalize_contrast(image: Tensor) -> Tensor:
    """Subtract the local mean and divide by the local mean absolute deviation, for invariance to illumination.

    Args:
        image: Grayscale images in [0, 1], B×1×H×W, with sides that are multiples of 4.

    Returns:
        B×1×H×W, within about ±1.

    >>> image = torch.rand(1, 1, 16, 16)
    >>> torch.allclose(normalize_contrast(image + 0.25), normalize_contrast(image), atol=1e-4)
    True
    """
    if (
        uses_forward_only_kernels(image)
        and image.shape[3] >= LANES
        and image.shape[2] % CELL_SIZE == image.shape[3] % CELL_SIZE == 0
    ):
        from solune.ops.cpu import contrast as kernels

        return kernels.normalize_contrast(image)
    detail = image - _compute_local_mean(image)
    deviation = _compute_local_mean(detail.abs())
    return detail / (2 * deviation + NOISE_FLOOR)


def _compute_local_mean(image: Tensor) -> Tensor:
    """Average the 8×8 pixels of `image` around each 4×4 cell, and interpolate between the cells."""
    padded = F.pad(image, (CELL_SIZE // 2,) * 4, mode="replicate")
    cells = F.avg_pool2d(padded, 2 * CELL_SIZE, stride=CELL_SIZE)
    return resize(cells, image.shape[2:])


def pack_encoder_input(frames: Tensor, contrast: Tensor) -> Tensor:
    """Scale frames and their contrast, and move 2×2 blocks of pixels into the channels.

    Args:
        frames: RGB in [0, 1], B×3×H×W, which is mapped to [−1, 1].
        contrast: The result of `normalize_contrast`, which is doubled.

    Returns:
        B×16×(H/2)×(W/2).
    """
    if uses_forward_only_kernels(frames, contrast):
        from solune.ops.cpu import contrast as kernels

        return kernels.pack_encoder_input(frames, contrast)
    return space_to_depth(torch.cat([2 * frames - 1, 2 * contrast], dim=1))
