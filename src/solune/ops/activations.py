"""Activation functions that have a kernel."""

import torch
from torch import Tensor

from solune.ops.dispatch import KERNEL_DTYPES, LANES, select_backend, uses_inference_kernels


def tanh(image: Tensor) -> Tensor:
    """Return the hyperbolic tangent of `image`, a B×C×H×W map."""
    if select_backend(image, *KERNEL_DTYPES) == "numba" and image.shape[1] % LANES == 0:
        from solune.ops.cpu.activations import Tanh

        return Tanh.apply(image)
    return image.tanh()


def softmax_channels(logits: Tensor) -> Tensor:
    """Return the softmax of `logits` along dimension 1."""
    if not (torch.compiler.is_exporting() or torch.jit.is_tracing()):
        return logits.softmax(dim=1)
    # ONNX Runtime's Softmax is several times slower than this, except along the last axis.
    exponentials = (logits - logits.amax(dim=1, keepdim=True)).exp()
    return exponentials / exponentials.sum(dim=1, keepdim=True)


def relu(image: Tensor) -> Tensor:
    """Return the ReLU of `image`, a B×C×H×W map. The kernel exists so that its callers can be replayed."""
    if uses_inference_kernels(image) and image.shape[1] % LANES == 0:
        from solune.ops.cpu import activations as kernels

        return kernels.relu(image)
    return image.relu()


def normalize_channels(image: Tensor, epsilon: float) -> Tensor:
    """Divide each pixel's feature by √(its squared norm + `epsilon`).

    Args:
        image: B×C×H×W.
        epsilon: The squared norm below which features are not amplified to norm 1.
    """
    if uses_inference_kernels(image) and image.shape[1] % LANES == 0:
        from solune.ops.cpu import activations as kernels

        return kernels.normalize_channels(image, epsilon)
    return image * (image.square().sum(dim=1, keepdim=True) + epsilon).rsqrt()
