import numpy as np

import solune
from solune.data.scenes import SceneSettings
from solune.data.triplets import generate_triplet

SETTINGS = SceneSettings(size=(48, 64), motion=(3, 6), driving=0, tripod=0, photographs=False)


def compute_residual(triplet, other, flow):
    return np.abs(solune.warp(other.astype(np.float32), flow) - triplet.first).mean(axis=-1)


def test_ground_truth_aligns_visible_pixels_but_not_occluded_ones():
    triplets = [generate_triplet(SETTINGS, np.random.default_rng(seed)) for seed in range(8)]
    errors = np.stack([compute_residual(triplet, triplet.second, triplet.flow) for triplet in triplets])
    occluded = np.stack([triplet.occluded for triplet in triplets])
    assert np.nanmean(errors[~occluded]) < 2
    assert np.nanmean(errors[occluded]) > 10


def test_acceleration_changes_only_the_previous_frame():
    errors = []
    for seed in range(8):
        constant, accelerating = (generate_triplet(SETTINGS, np.random.default_rng(seed), rate) for rate in (0, 1))
        for arrays in zip(constant[1:], accelerating[1:], strict=True):
            np.testing.assert_array_equal(*arrays)
        errors.append(
            [
                np.nanmedian(compute_residual(triplet, triplet.previous, -triplet.flow))
                for triplet in (constant, accelerating)
            ]
        )
    constant_error, accelerating_error = np.mean(errors, axis=0)
    assert constant_error < 0.5 * accelerating_error
