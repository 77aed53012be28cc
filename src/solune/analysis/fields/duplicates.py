"""Detection of duplicated frames, which would count as rest in a sequence that moves."""

from itertools import groupby

import numpy as np

MAX_DUPLICATE_RUN = 4  # pairs: a longer run of equal frames is a pause of the motion
# A copy has no noise of its own, so it differs far less than an adjacent pair does even after warping. In a compressed
# video the difference is not exactly zero.
_MAX_RELATIVE_DIFFERENCE = 0.01
_MIN_MOVING_FRACTION = 0.01  # of the valid vectors
_MIN_SPEED_TO_UNCERTAINTY_RATIO = 2


def has_motion(u: np.ndarray, v: np.ndarray, uncertainty: np.ndarray, flags: np.ndarray) -> bool:
    """Return whether a pair has valid vectors that differ significantly from zero.

    Args:
        u: R×C, in px.
        v: R×C, in px.
        uncertainty: R×C, in px.
        flags: R×C bits of `Flag`.
    """
    is_moving = (np.hypot(u, v) > _MIN_SPEED_TO_UNCERTAINTY_RATIO * uncertainty)[flags == 0]
    return bool(is_moving.sum() > _MIN_MOVING_FRACTION * is_moving.size)


def find_duplicates(differences: np.ndarray, residuals: np.ndarray, is_moving: np.ndarray) -> np.ndarray:
    """Return bool N, true for each pair whose second frame is a copy of its first, between pairs that move.

    Args:
        differences: N mean squared differences of each pair's frames.
        residuals: The same after warping by the flow.
        is_moving: bool N, from `has_motion`.

    >>> differences = np.array([50.0, 0, 50, 2, 50])  # the fourth pair is at rest, and has noise
    >>> find_duplicates(differences, np.array([2.0, 0, 2, 2, 2]), differences > 2).tolist()
    [False, True, False, False, False]
    """
    is_duplicate = np.zeros(len(differences), bool)
    for moves, group in groupby(range(len(differences)), is_moving.__getitem__):
        run = list(group)
        neighbors = [index for index in (run[0] - 1, run[-1] + 1) if 0 <= index < len(differences)]
        if not moves and neighbors and len(run) <= MAX_DUPLICATE_RUN:
            is_duplicate[run] = differences[run] <= _MAX_RELATIVE_DIFFERENCE * residuals[neighbors].min()
    return is_duplicate
