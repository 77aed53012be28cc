"""Calling kernels on tensors."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from solune.ops.cpu.compilation import compile_lazily
from solune.ops.cpu.memory import CACHE_LINE
from solune.ops.cpu.worker import ArrayLayout, KernelLaunch

# A kernel's annotations say what its caller passes.
Array = np.ndarray  # a contiguous tensor, which it reads
Output = Annotated[np.ndarray, "output"]  # a contiguous tensor, which it writes
Scratch = Annotated[np.ndarray, "scratch"]  # a count, for which each thread gets a buffer of that many floats
Zeros = Annotated[np.ndarray, "zeros"]  # the same, zero-initialized

FLOATS_PER_CACHE_LINE = CACHE_LINE // 4
LAUNCH_CACHE_SIZE = 256  # per kernel; there is one launch for each set of shapes
MIN_ELEMENTS_PER_THREAD = 2**15  # in the largest array; with fewer, waking a thread takes longer than its work

_OPERATORS = torch.library.Library("solune", "FRAGMENT")
_SCHEMA_TYPES: dict[Any, str] = {
    Array: "Tensor",
    Output: "Tensor({}!)",
    Scratch: "SymInt",
    Zeros: "SymInt",
    int: "SymInt",
    bool: "bool",
    float: "float",
    tuple[int, ...]: "int[]",
}


class CapturedLaunch(NamedTuple):
    """A launch that can be repeated on other tensors of the same shapes."""

    run: Callable[[list[int]], None]  # takes the addresses of the tensors
    tensors: list[Tensor]
    outputs: list[Tensor]  # those of `tensors` that it writes


class _Capture(threading.local):
    launches: list[CapturedLaunch] | None = None


_CAPTURE = _Capture()


@contextmanager
def capture_launches() -> Iterator[list[CapturedLaunch]]:
    """Yield a list that receives this thread's launches, which still run. Captures cannot be nested."""
    _CAPTURE.launches = []
    try:
        yield _CAPTURE.launches
    finally:
        _CAPTURE.launches = None


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel lazily, and return its launcher.

    Args:
        function: `function(begin, end, *arguments)`, which runs the jobs in that range. No two jobs may write to the
            same element.

    Returns:
        `launch(job_count, *arguments)`, which runs all jobs on PyTorch's threads.
    """
    compiled = compile_lazily(function)
    _begin, _end, *annotations, _result = function.__annotations__.values()
    tensor_indices = [index for index, annotation in enumerate(annotations) if annotation in (Array, Output)]

    @lru_cache(maxsize=LAUNCH_CACHE_SIZE, typed=True)
    def get_launcher(job_count: int, max_thread_count: int, *key: Any) -> Callable[[list[int]], None]:
        return _build_launcher(compiled, job_count, max_thread_count, list(zip(annotations, key, strict=True)))

    def run(job_count: int, *arguments: Any) -> None:
        key = list(arguments)
        for index in tensor_indices:
            key[index] = _get_dtype_and_shape(arguments[index])
        launcher = get_launcher(job_count, torch.get_num_threads(), *key)
        launcher([arguments[index].data_ptr() for index in tensor_indices])
        if _CAPTURE.launches is not None:
            outputs = [arguments[index] for index in tensor_indices if annotations[index] is Output]
            _CAPTURE.launches.append(CapturedLaunch(launcher, [arguments[index] for index in tensor_indices], outputs))

    operator = _register_operator(function, run)

    @wraps(function)
    def launch(job_count: int, *arguments: Any) -> None:
        # Outside `torch.compile`, bypass the overhead of PyTorch's dispatcher.
        (operator if torch.compiler.is_compiling() else run)(job_count, *arguments)

    return launch


def _build_launcher(
    compiled: Any, job_count: int, max_thread_count: int, parameters: list[tuple[Any, Any]]
) -> Callable[[list[int]], None]:
    """Return a function that runs `compiled` on the tensors at given addresses, with new scratch memory.

    `parameters` holds each annotation with its argument, which for a tensor is (dtype, shape).
    """
    max_element_count = max(math.prod(value[1]) for annotation, value in parameters if annotation in (Array, Output))
    thread_count = max(1, min(max_thread_count, job_count, max_element_count // MIN_ELEMENTS_PER_THREAD))
    arguments, scratch_offsets = [], []  # (index among the arrays, byte offset)
    array_count = scratch_size = 0
    for annotation, value in parameters:
        if annotation in (Array, Output):
            value = ArrayLayout(*value)
        elif annotation in (Scratch, Zeros):
            value = ArrayLayout(torch.float32, [value], _round_up_to_cache_line(value))
            scratch_offsets.append((array_count, scratch_size * torch.float32.itemsize))
            scratch_size += thread_count * value.thread_stride
        array_count += isinstance(value, ArrayLayout)
        arguments.append(value)
    launch = KernelLaunch(compiled, job_count, thread_count, arguments)
    allocate = torch.zeros if any(annotation is Zeros for annotation, _ in parameters) else torch.empty

    def run_with_scratch(addresses: list[int]) -> None:
        scratch = allocate(scratch_size, dtype=torch.float32, device="cpu")  # aligned to a cache line
        start = scratch.data_ptr()
        for index, offset in scratch_offsets:
            addresses.insert(index, start + offset)
        launch.run(addresses)

    return run_with_scratch if scratch_offsets else launch.run


def _register_operator(function: Callable[..., None], run: Callable[..., None]) -> Callable[..., None]:
    """Return `run` as one of PyTorch's operators, which `torch.compile` keeps in its graph as it is."""

    def run_with_tuples(*values: Any) -> None:
        run(*(tuple(value) if isinstance(value, list) else value for value in values))

    name = f"{function.__module__.rpartition('.')[2]}_{function.__name__.lstrip('_')}"
    _begin, _end, *parameters, _result = function.__annotations__.items()
    schema = ", ".join(
        f"{_SCHEMA_TYPES[annotation].format(parameter)} {parameter}" for parameter, annotation in parameters
    )
    _OPERATORS.define(f"{name}(SymInt job_count, {schema}) -> ()", tags=(torch.Tag.needs_exact_strides,))
    _OPERATORS.impl(name, run_with_tuples, "CPU")
    _OPERATORS.impl(name, lambda *_: None, "Meta")  # The caller allocates, so there are no shapes to infer.
    return getattr(torch.ops.solune, name).default


def _get_dtype_and_shape(tensor: Tensor) -> tuple[torch.dtype, torch.Size]:
    assert tensor.is_contiguous(), "a kernel's tensor must be contiguous"
    assert tensor.is_cpu and (tensor.data_ptr() or not tensor.numel()), "a kernel's tensor must have CPU storage"
    return tensor.dtype, tensor.shape


def _round_up_to_cache_line(float_count: int) -> int:
    return float_count + -float_count % FLOATS_PER_CACHE_LINE


def to_nhwc(tensor: Tensor) -> Tensor:
    """Return the B×C×H×W `tensor` as contiguous B×H×W×C, without a copy if it is channels-last."""
    return tensor.permute(0, 2, 3, 1).contiguous()


def to_nchw(tensor: Tensor) -> Tensor:
    """Return a B×C×H×W view of the B×H×W×C `tensor`."""
    return tensor.permute(0, 3, 1, 2)
