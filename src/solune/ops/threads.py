"""Running a kernel's jobs on PyTorch's OpenMP threads, and fork safety."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# PyTorch's OpenMP threads spin for milliseconds after each operation, so a separate pool would compete for the cores.
# This entry point of the GNU and LLVM runtimes runs a function on those threads. The Windows runtime lacks it.
_openmp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)

_bind_worker = cache(_Worker)

RNG_LOCK = threading.RLock()  # guards PyTorch's global random generators


def use_one_thread_after_fork() -> None:
    """Limit forked children to one thread: they inherit the OpenMP state without its threads, and would deadlock."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def acquire_during_fork(lock: Any) -> None:
    """Hold `lock` during each fork. Otherwise the child could inherit it locked, with no thread to release it."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def run_on_threads(worker: int, task: int, thread_count: int) -> None:
    """Call a C function on several threads, and wait for all of them.

    Args:
        worker: The address of the function.
        task: The pointer to pass to it.
        thread_count: The number of threads that have work. OpenMP may call it on more.
    """
    if thread_count == 1:
        _bind_worker(worker)(task)
    elif _openmp_parallel is None:
        with ThreadPoolExecutor(thread_count) as pool:
            pool.map(_Worker(worker), [task] * thread_count)
    else:
        # Request all of PyTorch's threads, since OpenMP terminates those that a smaller parallel region omits.
        _openmp_parallel(ctypes.c_void_p(worker), ctypes.c_void_p(task), torch.get_num_threads(), 0)
