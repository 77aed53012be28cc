from dataclasses import astuple

import numpy as np
import pytest
import torch

from solune import SoluneError
from solune.estimator import load
from solune.jobs.flow.batching import BATCH_SIZE, estimate_in_batches


def make_shifted_pair(size, seed, dtype=np.uint8):
    frame = np.kron(np.random.default_rng(seed).integers(0, 256, size), np.ones((2, 2))).astype(dtype)
    return frame, np.roll(frame, 1 + seed % 3, axis=1)


@pytest.mark.parametrize("backward", [False, True])
def test_batches_match_the_estimator_in_order(backward):
    pair_with_nan = make_shifted_pair((8, 12), 20, np.float32)
    pair_with_nan[0][:4] = np.nan
    pairs = [
        *(make_shifted_pair((8, 12), seed) for seed in range(BATCH_SIZE + 1)),
        pair_with_nan,
        make_shifted_pair((9, 7), 21, np.uint16),
    ]
    pairs.append((pairs[-1][0], pairs[-1][0]))
    estimator = load(precision="fp32")
    expected = estimator.estimate_pairs(pairs, backward=backward)
    for actual, expected_estimate in zip(
        estimate_in_batches(estimator, pairs, backward=backward), expected, strict=True
    ):
        for field, expected_field in zip(astuple(actual), astuple(expected_estimate), strict=True):
            if expected_field is None:
                assert field is None
            else:
                np.testing.assert_allclose(field, expected_field, atol=1e-3, strict=True)


def test_a_pairs_result_does_not_depend_on_the_others_in_its_batch():
    pairs = [make_shifted_pair((8, 12), seed) for seed in range(BATCH_SIZE)]
    estimator = load()
    batched_estimates = list(estimate_in_batches(estimator, pairs))
    (single_estimate,) = estimate_in_batches(estimator, pairs[5:6])
    np.testing.assert_array_equal(single_estimate.flow, batched_estimates[5].flow)


def test_flow_that_is_not_finite_is_an_error():
    estimator = load(precision="fp32")
    for parameter in estimator.network.parameters():
        torch.nn.init.constant_(parameter, torch.nan)
    with pytest.raises(SoluneError, match="not finite"):
        list(estimate_in_batches(estimator, [make_shifted_pair((8, 12), 0)]))


def test_nodata_affects_only_its_own_pair_in_a_batch():
    pairs = [make_shifted_pair((8, 12), seed, np.float32) for seed in range(3)]
    pairs[1][1][:] = np.nan
    mask = np.eye(16, 24, dtype=bool)
    actual = estimate_in_batches(load(), pairs, backward=True, mask=mask, polish=True)
    for estimate, unknown in zip(actual, (mask, np.ones_like(mask), mask), strict=True):
        np.testing.assert_array_equal(np.isnan(estimate.flow[..., 0]), unknown)
        np.testing.assert_array_equal(np.isnan(estimate.backward[..., 0]), unknown)
