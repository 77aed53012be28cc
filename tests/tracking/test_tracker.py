"""The choice among matches and keyframes, with matches that are given and not estimated."""

import numpy as np
import pytest

from solune.tracking.frames import prepare_frame
from solune.tracking.matching import Matches
from solune.tracking.tracker import PointTracker

SIZE = (100, 400)


class FakeMatcher:
    """Reports the true displacement of a pan of 1 px a frame, plus `get_error(point, age, time)` along x."""

    def __init__(self, get_error, shares_source):
        self.get_error, self.shares_source, self.time = get_error, shares_source, 0

    def match(self, sources, frame, prior):
        pairs = zip(sources.point_indices, sources.ages, strict=True)
        errors = np.array([self.get_error(point, age, self.time) for point, age in pairs], float)
        positions = sources.positions + np.outer(sources.ages + np.nan_to_num(errors), (1, 0))
        return Matches(positions, np.where(np.isnan(errors), np.inf, 0.1), np.ones_like(sources.poses))


@pytest.fixture(params=[False, True], ids=["own sources", "shared source"])
def run_tracker(request):
    def run(get_error, frame_count, query_times=(0,)):
        """Return the errors along x and the visibility, both T×N. NaN from `get_error` means no match."""
        matcher = FakeMatcher(get_error, request.param)
        tracker, errors, visible = PointTracker(matcher, None, len(query_times)), [], []
        frame = prepare_frame(np.zeros(SIZE, np.uint8), SIZE)  # blank, so that no scene motion is estimated
        for matcher.time in range(frame_count):
            starting = np.flatnonzero(np.equal(query_times, matcher.time))
            tracker.advance(frame, starting, np.full((len(starting), 2), (10 + matcher.time, 50), np.float32))
            errors.append(tracker.positions[:, 0] - 10 - matcher.time)
            visible.append(tracker.visible)
        return np.array(errors), np.array(visible)

    return run


def test_bias_does_not_accumulate(run_tracker):
    errors, visible = run_tracker(lambda *_: 0.2, 100)
    assert visible.all()
    assert np.abs(errors).max() < 1.5  # chaining ends 20 px off


def test_later_keyframes_serve_when_the_first_no_longer_matches(run_tracker):
    errors, visible = run_tracker(lambda point, age, time: 0.2 if age < 25 else np.nan, 100)
    assert visible.all()
    assert abs(errors[-1, 0]) < 10  # chaining ends 20 px off


def test_similar_neighbor_does_not_override_consistent_chain(run_tracker):
    errors, _ = run_tracker(lambda point, age, time: 0 if age < 8 else -16, 40)
    assert np.abs(errors).max() < 0.01


def test_hidden_point_moves_with_its_neighbor_and_is_found_after_long_occlusion(run_tracker):
    errors, visible = run_tracker(lambda point, age, time: np.nan if point == 0 and 10 <= time < 90 else 0, 100, (0, 0))
    assert not visible[10:90, 0].any()
    assert visible[93:].all()
    assert np.abs(errors).max() < 2


@pytest.mark.parametrize("seed", range(3))
def test_more_query_frames_than_keyframes_lose_no_point(run_tracker, seed):
    query_times = np.random.default_rng(seed).integers(0, 40, 30)
    errors, visible = run_tracker(lambda *_: 0, 50, query_times)
    has_started = np.arange(50)[:, None] >= query_times
    assert np.array_equal(visible, has_started)
    assert np.abs(errors[has_started]).max() < 0.01
