"""Numba's compiler options, and the disk cache of compiled kernels.

This module, `worker`, `simd`, `matmul` and `winograd_transforms` use Numba's internals, hence the upper bound on its
version and the self-test in `self_test`.
"""

import gc
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from solune.ops.threads import RNG_LOCK, acquire_during_fork

SOURCE_DIRECTORY = Path(__file__).parents[1]  # the operations, from which a kernel may inline anything

# Sums may be reordered and fused, but NaN and infinity keep their meaning: a diverging run must stay visible.
FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}


class _Library(JITCodeLibrary):
    """Skips Numba's per-function optimization pass. The module pass alone gives equally fast code, sooner."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout


class _Compiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        library = _Library(target.codegen(), "solune")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)


_OPTIONS: dict[str, Any] = {
    "no_cpython_wrapper": True,  # Only `KernelLaunch` calls the code.
    "fastmath": FAST_MATH,
    "error_model": "numpy",  # Division by zero gives infinity, with no test for it.
    # The remaining options reduce compile time.
    "pipeline_class": _Compiler,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "_nrt": False,  # Without Numba's runtime, a kernel counts no references, and cannot allocate.
}

_INLINE_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True}

inline_function: Any = numba.njit(**_INLINE_OPTIONS)  # a function that only kernels call

acquire_during_fork(global_compiler_lock)  # Another thread may be compiling.
acquire_during_fork(RNG_LOCK)  # Its holder may compile, so a fork must take it first. Hooks run in reverse order.


def compile_lazily(function: Callable[..., None]) -> Any:
    """Return `function` as a Numba function for `KernelLaunch` to compile, whose machine code is kept on disk.

    Numba keeps it in NUMBA_CACHE_DIR, beside the source or in the user's cache, whichever it can write to first. With
    none of them, each process compiles for itself.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    compiled.compile = _pause_garbage_collector()(compiled.compile)
    with suppress(RuntimeError):  # no writable cache directory
        compiled._cache = _KernelCache(function)
    return compiled


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Disable the garbage collector, which would take a tenth of the compile time."""
    with global_compiler_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


class _KernelCache(FunctionCache):
    """A cache keyed on all sources. Numba's checks only the kernel's file, and misses changes to inlined code."""

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _hash_sources()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk only means compiling again next time.
            super().save_overload(signature, compiled)


@cache
def _hash_sources() -> str:
    sources = sorted([*SOURCE_DIRECTORY.glob("*.py"), *SOURCE_DIRECTORY.glob("cpu/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
