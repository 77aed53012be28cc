"""The flags of invalid vectors, the median test, and the treatment of outliers."""

from enum import IntEnum
from typing import Literal

import numpy as np

OutlierTreatment = Literal["keep", "drop", "replace"]

# The normalized median test, with the values of Westerweel and Scarano (Experiments in Fluids 39, 2005).
MEDIAN_TEST_THRESHOLD = 2.0
MEDIAN_TEST_NOISE = 0.1  # px
# Indices in a 3×3 window. The reversed list has the opposite of each neighbor.
_NEIGHBOR_INDICES = [(row, column) for row in range(3) for column in range(3) if (row, column) != (1, 1)]


class Flag(IntEnum):
    """The bits of a vector's flag, which is 0 for a valid vector. Files store the values, so they must not change."""

    NO_DATA = 1  # masked, or the first frame has no data
    OUT_OF_FRAME = 2  # the vector ends outside the second frame or its data
    MEDIAN_TEST = 4  # it differs from its neighbors more than they do from each other
    NEAR_MASK = 8  # a static mask edge nearby biases it towards zero
    REPLACED = 16  # by the median of its valid neighbors, on request
    LOW_EVIDENCE = 32  # the frames are blank or decorrelated there
    DUPLICATE_FRAME = 64  # the second frame is a copy of the first, in a sequence that otherwise moves


OUTLIER_FLAGS = tuple(flag for flag in Flag if flag not in (Flag.NO_DATA, Flag.REPLACED))


def is_usable(flags: np.ndarray) -> np.ndarray:
    """Return where a vector counts in derivatives and statistics: where it is valid or was replaced.

    Args:
        flags: The bits of `Flag`.
    """
    return (flags == 0) | (flags & Flag.REPLACED != 0)


def fails_median_test(vectors: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return bool R×C, true where a vector fails the normalized median test.

    For each component, r = |vector − median| / (median of |neighbor − median| + `MEDIAN_TEST_NOISE`). The test fails
    where the norm of r exceeds `MEDIAN_TEST_THRESHOLD`. Neighbors count only in opposite pairs, since any shear along a
    wall would fail otherwise.

    Args:
        vectors: R×C×2, in px.
        is_valid: bool R×C, true at the vectors that count as neighbors.

    >>> shear = np.arange(3.0).repeat(6).reshape(3, 3, 2)
    >>> shear[1, 1] += 4
    >>> np.argwhere(fails_median_test(shear, np.ones((3, 3), bool))).tolist()
    [[1, 1]]
    """
    neighbors = _gather_valid_neighbors(vectors, is_valid)
    neighbors[np.isnan(neighbors[..., ::-1])] = np.nan
    median = _compute_nanmedian(neighbors)
    spread = _compute_nanmedian(np.abs(neighbors - median[..., None]))
    residual = (vectors - median) / (spread + MEDIAN_TEST_NOISE)
    return np.hypot(residual[..., 0], residual[..., 1]) > MEDIAN_TEST_THRESHOLD


def treat_outliers(
    vectors: np.ndarray, flags: np.ndarray, treatment: OutlierTreatment
) -> tuple[np.ndarray, np.ndarray]:
    """Return `vectors` and `flags` after a treatment of the outliers, which keep their flags.

    Args:
        vectors: R×C×2.
        flags: R×C bits of `Flag`.
        treatment: "keep" leaves outliers as measured, "drop" sets them to NaN, and "replace" sets them to the median
            of their valid neighbors, or to NaN if they have none.
    """
    is_outlier = flags & sum(OUTLIER_FLAGS) != 0
    if treatment == "keep":
        return vectors, flags
    if treatment == "drop":
        return np.where(is_outlier[..., None], np.nan, vectors), flags
    median = _compute_nanmedian(_gather_valid_neighbors(vectors, flags == 0))
    is_replaced = is_outlier & ~np.isnan(median[..., 0])
    return np.where(is_outlier[..., None], median, vectors), np.where(is_replaced, flags | int(Flag.REPLACED), flags)


def _gather_valid_neighbors(vectors: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return R×C×2×8: the neighbors of each vector, with NaN for those that are invalid or beyond the border."""
    padded = np.pad(np.where(is_valid[..., None], vectors, np.nan), ((1, 1), (1, 1), (0, 0)), constant_values=np.nan)
    rows, columns = is_valid.shape
    return np.stack([padded[top : top + rows, left : left + columns] for top, left in _NEIGHBOR_INDICES], axis=-1)


def _compute_nanmedian(values: np.ndarray) -> np.ndarray:
    """Return the median of `values` along the last axis. `np.nanmedian` is many times slower on so short an axis."""
    ordered = np.sort(values, axis=-1)  # NaN comes last
    count = np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True)
    lower = np.take_along_axis(ordered, (count - 1) // 2, axis=-1)
    upper = np.take_along_axis(ordered, count // 2, axis=-1)
    return (lower + upper)[..., 0] / 2
