"""The gating of a GRU. Maps are B×C×H×W; the gates and the candidate are pre-activation values."""

import torch
from torch import Tensor

from solune.ops.activations import tanh
from solune.ops.dispatch import KERNEL_DTYPES, LANES, uses_inference_kernels


def apply_reset_gate(hidden: Tensor, reset: Tensor, motion: Tensor) -> Tensor:
    """Return sigmoid(reset) · hidden, concatenated with `motion`: the input of the candidate's convolution.

    Args:
        hidden: The hidden state.
        reset: The reset gate's logits.
        motion: The motion features.

    >>> ones = torch.ones(1, 1, 1, 1)
    >>> apply_reset_gate(ones, 0 * ones, 3 * ones).flatten()
    tensor([0.5000, 3.0000])
    """
    if _can_use_kernels(hidden, reset, motion):
        from solune.ops.cpu import gates as kernels

        return kernels.apply_reset_gate(hidden, reset, motion)
    return torch.cat([reset.sigmoid() * hidden, motion], dim=1)


def apply_update_gate(hidden: Tensor, update: Tensor, candidate: Tensor) -> Tensor:
    """Return the next hidden state: the interpolation from `hidden` to tanh(candidate) by sigmoid(update).

    Args:
        hidden: The hidden state.
        update: The update gate's logits.
        candidate: The candidate state before its activation.

    >>> ones = torch.ones(1, 1, 1, 1)
    >>> apply_update_gate(ones, 0 * ones, 0 * ones).flatten()
    tensor([0.5000])
    """
    if _can_use_kernels(hidden, update, candidate):
        from solune.ops.cpu import gates as kernels

        return kernels.apply_update_gate(hidden, update, candidate)
    return torch.lerp(hidden, tanh(candidate), update.sigmoid())


def _can_use_kernels(hidden: Tensor, *others: Tensor) -> bool:
    if not uses_inference_kernels(hidden, *KERNEL_DTYPES) or hidden.shape[1] % LANES:
        return False
    return all(other.shape == hidden.shape and other.dtype == hidden.dtype for other in others)
