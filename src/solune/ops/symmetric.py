"""Products of a symmetric 2×2 matrix and a vector at each pixel, as in Lucas-Kanade steps."""

from torch import Tensor

from solune.ops.dispatch import uses_inference_kernels


def add_symmetric_product(offset: Tensor, matrix: Tensor, vector: Tensor, gain: float = 1) -> Tensor:
    """Return `offset` + `gain` · `matrix` · `vector`.

    Args:
        offset: B×2×H×W.
        matrix: B×3×H×W, as the elements xx, xy and yy.
        vector: B×2×H×W.
        gain: The factor that multiplies the product.

    >>> import torch
    >>> ones = torch.ones(1, 2, 1, 1)
    >>> add_symmetric_product(ones, torch.tensor([1.0, 2, 4]).view(1, 3, 1, 1), ones, gain=-1).flatten()
    tensor([-2., -5.])
    """
    if uses_inference_kernels(offset):
        from solune.ops.cpu import symmetric as kernels

        return kernels.add_symmetric_product(offset, matrix, vector, gain)
    return offset.addcmul(matrix[:, :2], vector[:, :1], value=gain).addcmul(matrix[:, 1:], vector[:, 1:], value=gain)
