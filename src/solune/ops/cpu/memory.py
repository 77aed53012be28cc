"""Allocation of the kernels' results.

The page faults of newly mapped memory take about as long as a kernel takes to fill it.
"""

import math

import numpy as np
import torch
from torch import Tensor

CACHE_LINE = 64  # bytes
MIN_HUGE_PAGE_BYTES = 2**22  # bytes, from which NumPy asks for huge pages
MAX_MMAP_THRESHOLD = 2**25 - 2**16  # bytes: just under the largest block that glibc will keep for reuse

# glibc trims free memory above twice the largest block freed so far. Freeing this untouched block raises that
# threshold to 64 MB, so each pair reuses the pages of the previous one.
np.empty(MAX_MMAP_THRESHOLD, np.uint8)


def allocate_output(reference: Tensor, *shape: int) -> Tensor:
    """Return an uninitialized tensor of `shape` with the dtype of `reference`. Large ones use huge pages, via NumPy."""
    size = math.prod(shape) * reference.element_size()
    if torch.compiler.is_compiling() or size < MIN_HUGE_PAGE_BYTES:
        return reference.new_empty(shape)
    memory = np.empty(size + CACHE_LINE, np.uint8)
    padding = -memory.ctypes.data % CACHE_LINE
    return torch.frombuffer(memory[padding : padding + size], dtype=reference.dtype).view(shape)
