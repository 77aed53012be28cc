"""A quick check that the kernels compile and give correct results with the installed Numba."""

import torch
import torch.nn.functional as F

from solune.ops.cpu import pointwise
from solune.ops.cpu.convolution import WinogradWeights
from solune.ops.dispatch import LANES

IMAGE_SHAPE = (1, LANES, 64, 64)  # large enough for two threads
TOLERANCE = 1e-2  # for results of magnitude 10


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def run_self_test() -> None:
    """Compare the 1×1 and the Winograd convolution with PyTorch's.

    They use every part that depends on Numba's internals: the compiler pipeline, the disk cache, the calling
    convention and the SIMD intrinsics. Inference needs both anyway, so the test adds no compile time.

    Raises:
        ArithmeticError: If a result is wrong. An incompatible Numba can raise any other exception.
    """
    generator = torch.Generator().manual_seed(0)
    shapes = IMAGE_SHAPE, (LANES, LANES, 3, 3), (LANES, LANES, 1, 1), (LANES,)
    image, weight, pointwise_weight, bias = (
        torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu") for shape in shapes
    )
    hidden = WinogradWeights(weight).apply(image, bias, None, relu=True)
    actual = pointwise.convolve(hidden, pointwise.pack_weight(pointwise_weight), bias, None, False, block_size=1)
    expected = F.conv2d(F.conv2d(image, weight, bias, padding=1).relu(), pointwise_weight, bias)
    error = (actual - expected).abs().max().item()
    if not error <= TOLERANCE:  # also for NaN
        raise ArithmeticError(f"the self-test's error is {error:.3g}, above the tolerance {TOLERANCE}")
