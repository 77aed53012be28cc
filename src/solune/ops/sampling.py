"""Sampling and resizing. Flow is B×2×H×W in pixels, u to the right and v down; pixel centers lie on integers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.dispatch import uses_forward_only_kernels

LUMA = (0.2989, 0.587, 0.114)  # of red, green and blue, from ITU-R BT.601


def make_pixel_grid(reference: Tensor) -> Tensor:
    """Return each pixel's (x, y) as 1×2×H×W, with the size, dtype and device of `reference`.

    >>> make_pixel_grid(torch.zeros(1, 1, 2, 3))[0, :, 1, 2]
    tensor([2., 1.])
    """
    y, x = (torch.arange(side, device=reference.device, dtype=reference.dtype) for side in reference.shape[-2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def compute_target_points(flow: Tensor) -> Tensor:
    """Return the (x, y) that `flow` moves each pixel to."""
    return flow + make_pixel_grid(flow)


def is_in_bounds(points: Tensor, size: Sequence[int]) -> Tensor:
    """Return whether points lie within a map, as bool B×1×H×W.

    Args:
        points: (x, y), B×2×H×W.
        size: The map's (height, width).
    """
    x, y = points.split(1, dim=1)
    return (x >= 0) & (x <= size[1] - 1) & (y >= 0) & (y <= size[0] - 1)


def sample(image: Tensor, points: Tensor, padding_mode: str = "border") -> Tensor:
    """Sample images bilinearly.

    Args:
        image: B×C×H'×W'.
        points: (x, y) in pixels of `image`, B×2×H×W.
        padding_mode: The values outside the image: "border" or "zeros".
    """
    height, width = image.shape[-2:]
    x, y = points.unbind(1)
    # grid_sample's coordinates run from −1 to 1 between the image's outer edges.
    grid = torch.stack([x * (2 / width) + (1 / width - 1), y * (2 / height) + (1 / height - 1)], dim=-1)
    if torch.is_grad_enabled():  # On the CPU, grid_sample's backward pass reads out of bounds at a NaN point.
        grid = grid.nan_to_num()
    return F.grid_sample(image, grid, padding_mode=padding_mode, align_corners=False)


def warp(image: Tensor, flow: Tensor, padding_mode: str = "border") -> Tensor:
    """Warp images backward, from the second frame onto the first frame's grid.

    Args:
        image: Maps of the second frames, B×C×H×W.
        flow: The flow from the first frames to the second, B×2×H×W.
        padding_mode: The values outside the image: "border" or "zeros".

    >>> image = torch.tensor([10.0, 20.0, 30.0, 40.0]).view(1, 1, 1, 4)
    >>> one_right = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).expand(1, 2, 1, 4)
    >>> warp(image, one_right)
    tensor([[[[20., 30., 40., 40.]]]])
    """
    return sample(image, compute_target_points(flow), padding_mode)


def resize(image: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Resize bilinearly, without antialiasing.

    Args:
        image: B×C×H×W.
        size: The result's (height, width).
        align_corners: As for `torch.nn.functional.interpolate`.
    """
    if not align_corners and uses_forward_only_kernels(image) and image.is_contiguous() and image.numel():
        from solune.ops.cpu import resampling as kernels

        return kernels.resize(image, *size)
    return F.interpolate(image, size=tuple(size), mode="bilinear", align_corners=align_corners)


def upsample_2x(image: Tensor, align_corners: bool = False) -> Tensor:
    """Resize `image` bilinearly to twice its size, with `align_corners` as in `resize`."""
    return resize(image, [2 * side for side in image.shape[-2:]], align_corners)


def upsample_bicubic_2x(image: Tensor) -> Tensor:
    """Resize `image` bicubically to twice its size."""
    if uses_forward_only_kernels(image):
        from solune.ops.cpu import resampling as kernels

        return kernels.upsample_bicubic_2x(image)
    return F.interpolate(image, scale_factor=2, mode="bicubic")


def average_pool_2x(image: Tensor) -> Tensor:
    """Average 2×2 blocks of `image`, dropping an odd last row or column."""
    return F.avg_pool2d(image, 2)


def downsample_2x(image: Tensor, padding: tuple[int, int] = (0, 0)) -> Tensor:
    """Downsample by 2 with the filter (1, 3, 3, 1) / 8, which aliases far less than `average_pool_2x`.

    Args:
        image: B×C×H×W.
        padding: How often the last row and the last column are replicated first. The padded sides must be even.

    >>> downsample_2x(torch.tensor([0.0, 0.0, 8.0, 8.0]).expand(1, 1, 2, 4))
    tensor([[[[1., 7.]]]])
    """
    if uses_forward_only_kernels(image):
        from solune.ops.cpu import pooling as kernels

        return kernels.downsample_2x(image, padding)
    rows, columns = padding
    image = F.pad(image, (1, 1 + columns, 1, 1 + rows), mode="replicate")
    outer = image[..., :-3:2, :] + image[..., 3::2, :]
    inner = image[..., 1:-2:2, :] + image[..., 2:-1:2, :]
    image = outer.add(inner, alpha=3)
    outer = image[..., :-3:2] + image[..., 3::2]
    inner = image[..., 1:-2:2] + image[..., 2:-1:2]
    return outer.add(inner, alpha=3) / 8**2


def count_octaves(full: Tensor, smaller: Tensor) -> int:
    """Return how often `full` must be halved to have the size of `smaller`.

    >>> count_octaves(torch.zeros(1, 2, 32, 64), torch.zeros(1, 2, 8, 16))
    2
    """
    return (full.shape[-1] // smaller.shape[-1]).bit_length() - 1


def resize_flow(flow: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Resize flow and scale its vectors to the new grid's pixels.

    Args:
        flow: B×2×H×W.
        size: The result's (height, width).
        align_corners: As for `torch.nn.functional.interpolate`.

    >>> resize_flow(torch.ones(1, 2, 4, 4), (2, 8))[0, :, 0, 0]
    tensor([2.0000, 0.5000])
    """
    if tuple(size) == flow.shape[-2:]:
        return flow
    u, v = flow.unbind(1)
    scaled = torch.stack([u * (size[1] / flow.shape[-1]), v * (size[0] / flow.shape[-2])], dim=1)
    return resize(scaled, size, align_corners)


def to_grayscale(image: Tensor) -> Tensor:
    """Return the luminance, B×1×H×W, of the RGB `image`, B×3×H×W."""
    if uses_forward_only_kernels(image) and image.shape[1] == 3 and image.is_contiguous():
        from solune.ops.cpu import conversion as kernels

        return kernels.to_grayscale(image)
    red, green, blue = image.split(1, dim=1)
    return (LUMA[0] * red).add(green, alpha=LUMA[1]).add(blue, alpha=LUMA[2])


def swap_directions(both: Tensor) -> Tensor:
    """Swap the halves of the batch `both`, which holds all forward pairs and then all backward pairs.

    >>> swap_directions(torch.arange(4))
    tensor([2, 3, 0, 1])
    """
    return both.roll(both.shape[0] // 2, dims=0)
