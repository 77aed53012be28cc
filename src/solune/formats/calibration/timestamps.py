"""Recovery of frame times from timestamps that were rounded to a clock tick.

At 240 frames per second, timestamps in milliseconds make the intervals, and so the speeds, vary by 25 %. All times in
this module are in ticks.
"""

import numpy as np

_MAX_RESIDUAL_RANGE = 1.02  # rounding errors span one tick; the excess allows for an inexact period
_PERIOD_CANDIDATE_COUNT = 101
_MIN_ROUNDED_STEP_COUNT = 3  # among steps of one tick, fewer two-tick steps than this may be dropped frames
_MIN_RUN_LENGTH = 8  # steps at one rate, in a recording whose rate changes


def remove_rounding(ticks: np.ndarray, declared_period: float | None = None) -> np.ndarray | None:
    """Estimate the frame times before rounding. Dropped frames and changes of rate are preserved.

    Args:
        ticks: At least two non-decreasing integer timestamps.
        declared_period: The frame period that the file declares independently of `ticks`, if any.

    Returns:
        Times relative to the first frame, or None if the tick is too coarse to determine them.

    >>> remove_rounding(np.array([0, 3, 5, 8, 10, 15, 18, 20])).round(2).tolist()
    [0.0, 2.5, 5.0, 7.5, 10.0, 15.0, 17.5, 20.0]
    """
    ticks = ticks - ticks[0]
    steps = np.diff(ticks)
    if declared_period:
        for counts in (np.arange(len(ticks)), np.round(ticks / declared_period)):
            is_counter = np.diff(counts).min() == 1 and (declared_period >= 1 or counts[-1] == len(steps))
            # With a period of exactly one tick nothing is rounded, so any residual is a dropped frame.
            if is_counter and np.ptp(ticks - counts * declared_period) <= _MAX_RESIDUAL_RANGE * (declared_period != 1):
                return counts * declared_period
    if steps.min() < 1:
        return None
    times = _fit_constant_rate(steps)
    if times is not None:
        return times
    if steps.min() == 1:  # a step of two ticks could be either rounding or a dropped frame
        return None
    runs = np.split(steps.astype(float), np.flatnonzero(np.abs(np.diff(steps)) > 1) + 1)
    for run in runs:
        if len(run) >= _MIN_RUN_LENGTH and (times := _fit_constant_rate(run)) is not None:
            run[:] = np.diff(times)
    return np.concatenate([[0], *runs]).cumsum()


def _fit_constant_rate(steps: np.ndarray) -> np.ndarray | None:
    """Return multiples of one period whose rounding gives the timestamp differences `steps`, or None if none do."""
    is_single = steps <= steps.min() + 1
    if steps.min() == 1 and (steps.max() > 2 or 0 < (steps == 2).sum() < _MIN_ROUNDED_STEP_COUNT):
        return None
    counts = np.append(0, np.where(is_single, 1, np.round(steps / steps[is_single].mean())).cumsum())
    if np.diff(counts).min() < 1:
        return None
    ticks = np.append(0, steps.cumsum())
    # The last timestamp is within one tick of the true time, which bounds the period.
    periods = (ticks[-1] + np.linspace(-1, 1, _PERIOD_CANDIDATE_COUNT)) / counts[-1]
    ranges = [np.ptp(ticks - counts * period) for period in periods]
    return counts * periods[np.argmin(ranges)] if min(ranges) <= _MAX_RESIDUAL_RANGE else None
