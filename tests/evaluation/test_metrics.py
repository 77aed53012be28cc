import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from solune.data.datasets import GroundTruth
from solune.evaluation.metrics import compute_iteration_curves, compute_region_metrics, score_pair

NAN = float("nan")


def make_row_tensor(vectors):
    return torch.tensor([vectors], dtype=torch.float32)


def score_row(flow, truth, regions=None, estimates=(), **options):
    """One row of pixels; a pixel's truth is a vector or a list of vectors."""
    label = GroundTruth(
        make_row_tensor(truth).numpy().reshape(1, len(flow), -1, 2),
        {k: np.array([v]) for k, v in (regions or {}).items()},
    )
    return score_pair(make_row_tensor(flow), label, [make_row_tensor(estimate) for estimate in estimates], **options)


def compute_overall_metrics(*arguments, **options):
    return compute_region_metrics([score_row(*arguments, **options)])["all"]


def test_unknown_pixels_are_excluded():
    result = compute_overall_metrics([(3, 4), (1, 0), (50, 50), (0, 0)], [(0, 0), (0, 0), (NAN, NAN), (0, 0)])
    # Errors 5, 1 and 0. They pass WAUC's last 1, 81 and 100 thresholds.
    wauc = 100 * (1 + 81 * 82 / 2 + 5050) / 5050 / 3
    assert result == pytest.approx({"epe": 2, "fl": 100 / 3, "1px": 100 / 3, "wauc": wauc, "pairs": 1, "pixels": 3})


def test_outlier_exceeds_both_3_px_and_5_percent():
    flow, truth = [(3, 0), (3.5, 0), (104, 0), (105, 0), (106, 0)], [(0, 0), (0, 0), (100, 0), (100, 0), (100, 0)]
    assert compute_overall_metrics(flow, truth)["fl"] == 40
    assert compute_overall_metrics(flow, truth, relative_outliers=False)["fl"] == 80


def test_spring_uses_min_error_max_outlier_threshold_and_mean_band():
    true_vectors = [(0, 0), (10, 0), (100, 0), (20, 0)]
    result = compute_region_metrics([score_row([(14, 0), (0, 0)], [true_vectors, [*true_vectors[:3], (NAN, NAN)]])])
    assert list(result) == ["all", "s10-40"]
    assert (result["all"]["epe"], result["all"]["fl"], result["all"]["pixels"]) == (4, 0, 1)


def test_metrics_by_region():
    truth = [(9.5, 0), (6, 8), (0, 39.5), (0, -40)]
    flow = [(u + error, v) for error, (u, v) in enumerate(truth, 1)]
    regions = {"visible": [True, True, True, False], "occluded": [False, False, False, True], "foreground": [False] * 4}
    result = compute_region_metrics([score_row(flow, truth, regions)])
    expected = {"all": 2.5, "visible": 2, "occluded": 4, "s0-10": 1, "s10-40": 2.5, "s40+": 4}
    assert {region: values["epe"] for region, values in result.items()} == expected


def test_epe_and_fl_are_pooled_or_averaged_per_image():
    scores = [score_row([(8, 0)], [(0, 0)]), score_row([(0, 0)] * 3, [(0, 0)] * 3), score_row([(1, 1)], [(NAN, NAN)])]
    pooled, per_image = (compute_region_metrics(scores, per_image)["all"] for per_image in (False, True))
    assert (pooled["epe"], pooled["fl"], pooled["pairs"]) == (2, 25, 2)
    assert (per_image["epe"], per_image["fl"]) == (4, 25)
    assert compute_region_metrics(scores, outliers_per_image=True)["all"]["fl"] == 50


def test_curves_are_grouped_by_iteration_count():
    def score_curve(*errors):
        return score_row([(errors[-1], 0)], [(0, 0)], estimates=[[(error, 0)] for error in errors])

    scores = [score_curve(4, 2), score_curve(9, 6, 3), score_curve(2, 1)]
    assert compute_iteration_curves(scores, per_image=False) == [(2, [3, 1.5]), (1, [9, 6, 3])]


@given(st.lists(st.integers(0, 400), min_size=1, max_size=20))
def test_wauc_follows_its_definition(steps):
    errors = np.array(steps) / 64
    weights = 1 - np.arange(100) / 100
    fractions = [(errors <= i / 20).mean() for i in range(1, 101)]
    result = compute_overall_metrics([(error, 0) for error in errors], [(0, 0)] * len(errors))
    assert result["wauc"] == pytest.approx(100 * np.average(fractions, weights=weights), abs=1e-4)
