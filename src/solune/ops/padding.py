"""Padding frames to a size that a network accepts."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor


@dataclass(init=False, unsafe_hash=True)
class Padding:
    """Replicate padding of frames, split evenly between opposite sides.

    Args:
        size: The frames' (height, width).
        multiple: The padded sides are multiples of this.
        min_size: The minimum padded side.
        bottom: Whether to put all vertical padding below the frame.

    >>> padding = Padding((27, 45), multiple=8, min_size=8)
    >>> padding.left, padding.right, padding.top, padding.bottom
    (1, 2, 2, 3)
    """

    height: int
    width: int
    top: int
    bottom: int
    left: int
    right: int

    def __init__(self, size: tuple[int, int], multiple: int, min_size: int, bottom: bool = False) -> None:
        self.height, self.width = size
        rows = _compute_padded_size(self.height, multiple, min_size) - self.height
        columns = _compute_padded_size(self.width, multiple, min_size) - self.width
        self.top = 0 if bottom else rows // 2
        self.bottom = rows - self.top
        self.left = columns // 2
        self.right = columns - self.left

    @property
    def sides(self) -> tuple[int, int, int, int]:
        """The padding as (left, right, top, bottom)."""
        return self.left, self.right, self.top, self.bottom

    def pad(self, tensor: Tensor) -> Tensor:
        """Return the B×C×H×W `tensor` with the padding."""
        return F.pad(tensor, self.sides, mode="replicate") if any(self.sides) else tensor

    def crop(self, tensor: Tensor) -> Tensor:
        """Return the padded `tensor` without the padding."""
        return tensor[..., self.top : self.top + self.height, self.left : self.left + self.width]


def _compute_padded_size(side: int, multiple: int, min_size: int) -> int:
    rounded_up = (side + multiple - 1) // multiple * multiple
    # Arithmetic, because a trace for ONNX would keep only the branch of `max` that its example took.
    return rounded_up + (rounded_up < min_size) * (min_size - rounded_up)
