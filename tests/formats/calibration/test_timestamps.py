import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune.formats.calibration.timestamps import remove_rounding


@given(period=st.floats(3, 50), phase=st.floats(0, 1), dropped=st.sets(st.integers(20, 80), max_size=4))
def test_rounding_is_removed_and_dropped_frames_are_kept(period, phase, dropped):
    expected = np.delete(np.arange(100), list(dropped)) * period
    actual = remove_rounding(np.floor(expected + phase))
    np.testing.assert_allclose(np.diff(actual), np.diff(expected), rtol=0.01)


@pytest.mark.parametrize("period", [1.2, 1.5, 2.5])
def test_period_close_to_the_tick_is_recovered(period):
    actual = remove_rounding(np.round(np.arange(60) * period))
    np.testing.assert_allclose(np.diff(actual), period, rtol=0.01)


@pytest.mark.parametrize("ticks", [[0, 1, 2, 3], [0, 33, 71, 100, 145, 160]])
def test_exact_and_irregular_timestamps_are_unchanged(ticks):
    assert remove_rounding(np.array(ticks)).tolist() == ticks


@pytest.mark.parametrize("ticks", [[0, 1, 2, 4, 5, 6], [0, 1, 2, 4, 5, 8, 9]])
def test_gaps_among_single_ticks_need_a_declared_period(ticks):
    assert remove_rounding(np.array(ticks), 1).tolist() == ticks
    assert remove_rounding(np.array(ticks)) is None


def test_each_rate_of_a_profile_is_recovered():
    intervals = np.repeat([11.11, 33.3], 40)
    actual = remove_rounding(np.round(np.append(0, intervals.cumsum())))
    np.testing.assert_allclose(np.diff(actual), intervals, rtol=0.01)


def test_shared_ticks_need_a_declared_period_that_fits():
    ticks = np.round(np.arange(50) * 0.2)
    np.testing.assert_allclose(np.diff(remove_rounding(ticks, 0.2)), 0.2)
    assert remove_rounding(ticks) is None
    assert remove_rounding(np.delete(ticks, range(20, 30)), 0.2) is None
