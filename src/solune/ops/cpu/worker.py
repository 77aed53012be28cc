"""Running a compiled kernel on one or more threads, none of which enters Python.

Contention for the GIL costs more than most kernels take. So the arguments of each chunk of jobs are packed into a row
of 64-bit words, and a small LLVM function calls the kernel with each row.
"""

import math
from array import array
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from solune.ops.threads import run_on_threads

WORD = ir.IntType(64)
NEXT_CHUNK, CHUNK_COUNT, KERNEL, FIRST_ROW = range(4)  # the words of a task
HIDDEN_ARGUMENTS = 2  # where a Numba function would put a result and an exception; kernels have neither
DATA_POINTER_OFFSET = 4  # index of the data pointer among an array's words

_WORKER_IDS = count()  # All machine code shares one symbol namespace.


class ArrayLayout(NamedTuple):
    """The dtype and shape of a contiguous tensor."""

    dtype: torch.dtype
    shape: Sequence[int]
    thread_stride: int = 0  # elements from one thread's copy to the next one's, if each has its own


Argument = ArrayLayout | tuple[int, ...] | float


class KernelLaunch:
    """A packed call of `kernel(begin, end, *arguments)`, complete except for the arrays' addresses.

    Args:
        kernel: The result of `compile_lazily`.
        job_count: The number of jobs, which are split into equal chunks.
        thread_count: The number of chunks.
        arguments: The kernel's other arguments, with an `ArrayLayout` for each array.
    """

    def __init__(self, kernel: Any, job_count: int, thread_count: int, arguments: Sequence[Argument]) -> None:
        function, self.worker = _compile_kernel(kernel, tuple(map(_get_numba_type, [0, job_count, *arguments])))
        self.thread_count = thread_count
        self.task = array("q", [0, thread_count, function])  # For so few words, NumPy would take ten times as long.
        self.pointer_offsets: list[list[int]] = []  # of the addresses, in each row
        for chunk in range(thread_count):
            self.task.extend([job_count * chunk // thread_count, job_count * (chunk + 1) // thread_count])
            self.pointer_offsets.append([])
            for argument in arguments:
                if isinstance(argument, ArrayLayout):
                    self.pointer_offsets[-1].append(len(self.task) + DATA_POINTER_OFFSET)
                self.task.extend(pack_arguments(argument, chunk))

    def run(self, addresses: list[int]) -> None:
        """Run all jobs on the arrays at `addresses`."""
        task = self.task[:]
        for row in self.pointer_offsets:
            for pointer_offset, address in zip(row, addresses, strict=True):
                task[pointer_offset] += address
        start, _length = task.buffer_info()
        run_on_threads(self.worker, start, self.thread_count)


def pack_arguments(argument: Argument, chunk: int = 0) -> list[int]:
    """Return the 64-bit words that pass `argument` to a Numba function, for `chunk`. An array is at address 0.

    >>> pack_arguments((-1, 0, 1)), pack_arguments(True), hex(*pack_arguments(1.0))
    ([-1, 0, 1], [1], '0x3ff0000000000000')
    """
    if isinstance(argument, ArrayLayout):
        shape, size = argument.shape, argument.dtype.itemsize
        strides = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        null_owner = [0, 0]
        return [*null_owner, math.prod(shape), size, chunk * argument.thread_stride * size, *shape, *strides]
    if isinstance(argument, float):
        return [int(np.float64(argument).view(np.int64))]
    return [int(number) for number in np.ravel(argument)]


def _get_numba_type(argument: Argument) -> Any:
    if not isinstance(argument, ArrayLayout):
        return numba.typeof(argument)
    dtype = torch.int16 if argument.dtype == torch.bfloat16 else argument.dtype  # NumPy lacks bf16.
    example = torch.empty([0] * len(argument.shape), dtype=dtype, device="cpu").numpy()
    return numba.typeof(example)


@cache
def _compile_kernel(kernel: Any, types: tuple[Any, ...]) -> tuple[int, int]:
    """Return the addresses of the kernel's machine code for these types, and of a worker that calls it."""
    kernel.compile(types)
    compiled = kernel.overloads[types]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name), _compile_worker(types)


@global_compiler_lock
def _compile_worker(types: tuple[Any, ...]) -> int:
    """Return the address of `worker(task)`. It claims chunks in a loop, since OpenMP may start fewer threads."""
    context = cpu_target.target_context
    kernel_type = context.call_conv.get_function_type(numba.none, types)
    argument_types = kernel_type.args[HIDDEN_ARGUMENTS:]
    library = context.codegen().create_library("solune")
    module = library.create_ir_module("solune")
    name = f"solune_worker_{next(_WORKER_IDS)}"
    worker = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), name)
    start, claim_block, call_block, exit_block = (worker.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(start)

    def emit_word_address(index: Any) -> Any:
        return builder.gep(worker.args[0], [WORD(index) if isinstance(index, int) else index])

    def emit_read(index: Any, llvm_type: Any) -> Any:
        return builder.load(builder.bitcast(emit_word_address(index), llvm_type.as_pointer()))

    hidden = [cgutils.alloca_once(builder, llvm_type.pointee) for llvm_type in kernel_type.args[:HIDDEN_ARGUMENTS]]
    builder.branch(claim_block)

    builder.position_at_end(claim_block)
    chunk = builder.atomic_rmw("add", emit_word_address(NEXT_CHUNK), WORD(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", chunk, emit_read(CHUNK_COUNT, WORD)), call_block, exit_block)

    builder.position_at_end(call_block)
    row = builder.add(WORD(FIRST_ROW), builder.mul(chunk, WORD(len(argument_types))))
    arguments = [emit_read(builder.add(row, WORD(index)), llvm_type) for index, llvm_type in enumerate(argument_types)]
    builder.call(emit_read(KERNEL, kernel_type.as_pointer()), [*hidden, *arguments])
    builder.branch(claim_block)

    builder.position_at_end(exit_block)
    builder.ret_void()
    library.add_ir_module(module)
    return library.get_pointer_to_function(name)
