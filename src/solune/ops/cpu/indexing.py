"""Conversion of arbitrary coordinates to safe indices."""

import numpy as np

from solune.ops.cpu.compilation import inline_function

MAX_COORDINATE = np.float32(1e6)  # pixels


@inline_function
def split_coordinate(coordinate: np.float32) -> tuple[np.intp, np.float32]:
    """Return the floor and the fraction of `coordinate`. For NaN and huge values, the floor is outside any map."""
    floor = np.floor(coordinate)
    return np.intp(floor if abs(floor) < MAX_COORDINATE else -MAX_COORDINATE), coordinate - floor


@inline_function
def clamp(index: int, size: int) -> np.uintp:
    """Clamp `index` to [0, `size`). The result is unsigned, so Numba omits its check for negative indices."""
    return np.uintp(0 if index < 0 else index if index < size else size - 1)


@inline_function
def to_safe_index(index: int, size: int) -> int:
    """Return `index` if it is in [0, `size`), and otherwise 0, with one comparison."""
    return index if np.uintp(index) < np.uintp(size) else 0
