"""Numba kernels for the CPU. They compile on first use and are then cached on disk.

An operation's public function here takes the arguments of its definition in `solune.ops`, which documents them.
"""

import logging
import os
from functools import cache


def is_numba_enabled() -> bool:
    """Return whether to use the kernels: unless SOLUNE_KERNELS=0, or they fail to load or fail their self-test."""
    return _check_kernels()


# The effect of `torch.compiler.assume_constant_result`, which would import the whole compiler.
is_numba_enabled._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _check_kernels() -> bool:
    if os.environ.get("SOLUNE_KERNELS") == "0":
        return False
    try:
        from solune.ops.cpu.self_test import run_self_test

        run_self_test()
    except Exception as error:  # An incompatible Numba can fail with any type.
        logging.getLogger("solune").warning(
            "solune: the CPU kernels failed (%s); using the slower PyTorch definitions, as with SOLUNE_KERNELS=0",
            f"{type(error).__name__}: {error}".splitlines()[0],
        )
        return False
    return True
