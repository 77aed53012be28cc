"""Streams that start each pair from the previous pair's flow."""

from itertools import pairwise

import numpy as np
import pytest

from solune.formats.images import read_image
from solune.inference import stream_start
from solune.sample import FRAMES
from tests.inference.test_tiling import load_estimator

SCENE = read_image(FRAMES[0])


def make_pan(x_offsets, flip=False):
    scene = SCENE[::-1] if flip else SCENE
    return [scene[100:201, left : left + 250].copy() for left in x_offsets]


@pytest.fixture
def run_stream(monkeypatch):
    """Return a function that gives a stream's flows, the flows of single pairs, and whether each pair started warm."""

    def estimate_stream(frames, magnification=0.5):
        estimator = load_estimator(magnification)
        expected = [estimator(*pair).flow for pair in pairwise(frames)]
        refine, is_warm = estimator.network.refine, []

        def record_start(*arguments, start, **options):
            is_warm.append(start is not None)
            return refine(*arguments, start=start, **options)

        monkeypatch.setattr(estimator.network, "refine", record_start)
        return [estimate.flow for estimate in estimator.stream(frames)], expected, is_warm

    return estimate_stream


def test_a_steady_pan_starts_warm_and_is_refreshed(run_stream, monkeypatch):
    monkeypatch.setattr(stream_start, "MAX_WARM_PAIRS", 2)
    flows, _, is_warm = run_stream(make_pan(range(0, 120, 20)))
    assert is_warm == [False, True, True, False, True]
    assert all(np.median(np.linalg.norm(flow - (-20, 0), axis=-1)) < 0.5 for flow in flows)


@pytest.mark.parametrize("is_cut", [True, False])
def test_a_cut_or_a_reversal_resets_the_start(run_stream, is_cut):
    frames = make_pan([0, 30, 60]) + (make_pan([200, 190], flip=True) if is_cut else make_pan([30, 0]))
    flows, expected, is_warm = run_stream(frames)
    assert is_warm[:3] == [False, True, False]
    np.testing.assert_allclose(flows[2], expected[2], atol=1e-3)
    assert np.median(np.linalg.norm(flows[3] - expected[3], axis=-1)) < 0.5


def test_other_models_estimate_each_pair_independently(run_stream):
    assert run_stream(make_pan([0, 5, 10]), magnification=1)[2] == [False, False]
