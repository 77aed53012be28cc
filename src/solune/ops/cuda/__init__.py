"""Triton kernels. Each matches the PyTorch definition of the same name, one level up."""

import os
from functools import cache


@cache
def is_triton_enabled() -> bool:
    """Return whether the kernels are enabled, with SOLUNE_TRITON=1, and Triton runs here."""
    if os.environ.get("SOLUNE_TRITON") != "1":  # They have run only in Triton's interpreter.
        return False
    try:
        import triton

        # This builds Triton's launcher, which takes a C compiler and Python's headers.
        return triton.runtime.driver.active.get_current_target() is not None
    except Exception:  # each missing part fails in its own way
        return False
