"""`add_symmetric_product` in one pass."""

import numpy as np
from torch import Tensor

from solune.ops.cpu.launch import Array, Output, kernel


@kernel
def _add_product(begin: int, end: int, offset: Array, matrix: Array, vector: Array, gain: float, out: Output) -> None:
    """A job is a row of one component."""
    _, _, height, width = out.shape
    factor = np.float32(gain)
    for flat_row in range(begin, end):
        plane, row = divmod(flat_row, height)
        sample, component = divmod(plane, 2)
        left, right = matrix[sample, component, row], matrix[sample, component + 1, row]
        u, v = vector[sample, 0, row], vector[sample, 1, row]
        base, result = offset[sample, component, row], out[sample, component, row]
        for x in range(width):
            result[x] = base[x] + factor * (left[x] * u[x] + right[x] * v[x])


def add_symmetric_product(offset: Tensor, matrix: Tensor, vector: Tensor, gain: float) -> Tensor:
    """The kernel for `solune.ops.symmetric.add_symmetric_product`."""
    batch, _, height, width = offset.shape
    if (vector.shape, matrix.shape) != ((batch, 2, height, width), (batch, 3, height, width)):
        raise ValueError(f"shapes {offset.shape}, {matrix.shape} and {vector.shape} do not match")
    out = offset.new_empty(vector.shape)
    _add_product(batch * 2 * height, offset.contiguous(), matrix.contiguous(), vector.contiguous(), float(gain), out)
    return out
