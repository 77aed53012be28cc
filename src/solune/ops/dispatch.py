"""The choice between an operation's PyTorch definition and its kernel."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor

from solune.ops import cpu, cuda, threads

Backend = Literal["torch", "numba", "triton"]

LANES = 16  # floats in the CPU kernels' vectors; some kernels need a multiple of this as their channel count
KERNEL_DTYPES = (torch.float32, torch.bfloat16)  # that those vectors can be loaded from and stored to

_THREAD_STATE = threading.local()  # which, unlike a context variable, `torch.compile` can trace

threads.use_one_thread_after_fork()


@contextmanager
def plain_definitions() -> Iterator[None]:
    """Run every operation as its PyTorch definition, for export, second derivatives or comparison.

    >>> with plain_definitions():
    ...     select_backend(torch.zeros(1))
    'torch'
    """
    previous = getattr(_THREAD_STATE, "use_definitions", False)
    _THREAD_STATE.use_definitions = True
    try:
        yield
    finally:
        _THREAD_STATE.use_definitions = previous


def select_backend(tensor: Tensor, *other_dtypes: torch.dtype) -> Backend:
    """Return the implementation to use for an operation.

    Args:
        tensor: The operation's input.
        *other_dtypes: The dtypes that its kernels accept besides fp32.
    """
    use_definitions = (
        torch.compiler.is_exporting() or torch.jit.is_tracing() or getattr(_THREAD_STATE, "use_definitions", False)
    )
    if use_definitions or tensor.dtype not in (torch.float32, *other_dtypes):
        return "torch"
    if tensor.is_cpu:
        return "numba" if cpu.is_numba_enabled() else "torch"
    if torch.compiler.is_compiling():  # On a GPU, it writes Triton kernels of its own from the definitions.
        return "torch"
    return "triton" if tensor.is_cuda and cuda.is_triton_enabled() else "torch"


def uses_inference_kernels(tensor: Tensor, *other_dtypes: torch.dtype) -> bool:
    """Return whether a CPU kernel without a backward pass may run. The arguments are those of `select_backend`."""
    return select_backend(tensor, *other_dtypes) == "numba" and not torch.is_grad_enabled()


def uses_forward_only_kernels(*tensors: Tensor) -> bool:
    """Like `uses_inference_kernels`, but also true in training if none of `tensors` requires a gradient."""
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return select_backend(tensors[0]) == "numba" and not needs_gradient
