"""Concatenation of maps along their channels."""

import torch
from torch import Tensor

from solune.ops.dispatch import KERNEL_DTYPES, LANES, uses_inference_kernels
from solune.ops.sampling import upsample_2x


def concatenate_channels(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate the B×C×H×W maps `first` and `second` along their channels.

    >>> concatenate_channels(torch.zeros(1, 2, 4, 5), torch.ones(1, 3, 4, 5)).shape
    torch.Size([1, 5, 4, 5])
    """
    on_cpu = uses_inference_kernels(first, *KERNEL_DTYPES) and not torch.compiler.is_compiling()
    if on_cpu and first.dtype == second.dtype:
        from solune.ops.cpu.launch import to_nchw
        from solune.ops.cpu.memory import allocate_output

        # With PyTorch's allocator, the page faults of a large result take longer than the copy.
        batch, channels, height, width = first.shape
        out = allocate_output(first, batch, height, width, channels + second.shape[1])
        return torch.cat([first, second], dim=1, out=to_nchw(out))
    return torch.cat([first, second], dim=1)


def upsample_and_concatenate(coarse: Tensor, skip: Tensor) -> Tensor:
    """Upsample `coarse` bilinearly by 2, and concatenate it with `skip` along the channels.

    Args:
        coarse: B×C×H×W.
        skip: B×C'×2H×2W.

    >>> upsample_and_concatenate(torch.zeros(1, 2, 2, 3), torch.ones(1, 3, 4, 6)).shape
    torch.Size([1, 5, 4, 6])
    """
    if uses_inference_kernels(coarse, *KERNEL_DTYPES) and _can_use_kernel(coarse, skip):
        from solune.ops.cpu import concatenation as kernels

        return kernels.upsample_and_concatenate(coarse, skip)
    return torch.cat([upsample_2x(coarse), skip], dim=1)


def _can_use_kernel(coarse: Tensor, skip: Tensor) -> bool:
    batch, channels, height, width = coarse.shape
    skip_channels = skip.shape[1]
    is_twice_as_large = skip.shape == (batch, skip_channels, 2 * height, 2 * width)
    return is_twice_as_large and coarse.dtype == skip.dtype and channels % LANES == 0 and skip_channels % LANES == 0
