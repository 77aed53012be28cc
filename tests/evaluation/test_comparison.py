import json
from pathlib import Path

import numpy as np
import pytest

from solune import SoluneError
from solune.data.datasets import open_dataset
from solune.evaluation import compare, evaluate, load_methods
from solune.evaluation.classical import CLASSICAL_METHODS
from solune.evaluation.published import PUBLISHED_RESULTS
from tests import layouts
from tests.evaluation.fakes import make_constant_estimator
from tests.inference.synthetic import make_texture


def estimate_zero_flow(first, second):
    return np.zeros((*first.shape[:2], 2))


@pytest.fixture
def kitti(tmp_path):
    return open_dataset("kitti2015", layouts.write_kitti(tmp_path))


def test_table_has_measured_and_published_rows(kitti):
    comparison = compare({"exact": make_constant_estimator(), "zero": estimate_zero_flow}, kitti, 3)
    assert comparison.reports["exact"].protocol.iterations == (3,)
    rows = {line.split()[0]: line.split()[1:] for line in str(comparison).splitlines() if line.startswith("  ")}
    assert rows["exact"][0] == "0.000" and rows["zero"][0] == f"{np.hypot(*layouts.MOTION):.3f}"
    assert rows["zero"][-1] == f"{comparison.compute_median_seconds('zero'):.3f}"
    assert rows["Muun-RAFT"][-3:] == ["2.34", "8.64", "published"]
    record = json.loads(comparison.to_json())
    assert record["reports"]["zero"]["function"] == "estimate_zero_flow" and list(record["seconds"]) == [
        "exact",
        "zero",
    ]
    assert record["published"]["parts"]["kitti2015"]["Sun-RAFT (Chairs)"] == {"epe": 9.64, "fl": 28.71}


@pytest.mark.parametrize(
    ("name", "split", "is_shown"), [("chairs", None, 1), ("chairs", "all", 0), ("sintel", None, 1)]
)
def test_published_rows_are_only_shown_for_their_own_split(tmp_path, name, split, is_shown):
    dataset = open_dataset(name, getattr(layouts, f"write_{name}")(tmp_path), split)
    assert ("published" in str(compare({"zero": estimate_zero_flow}, dataset))) == is_shown


def test_manual_matches_published_results():
    manual = (Path(__file__).parents[2] / "docs/evaluation.md").read_text().replace("\\", "").replace("| |", "|  |")
    for method, data, *values in PUBLISHED_RESULTS:
        cells = [method, data, *("" if value is None else f"{value:.2f}" for value in values)]
        assert "|".join(cells).replace(" ", "") in manual.replace(" ", "")


@pytest.mark.parametrize("name", CLASSICAL_METHODS)
def test_classical_methods_recover_shift_in_16_bit_frames(name):
    first = (1000 + 8 * make_texture((64, 96))).astype(np.uint16)
    flow = CLASSICAL_METHODS[name](first, np.roll(first, (-1, 2), (0, 1)))
    assert np.median(flow, axis=(0, 1)) == pytest.approx((2, -1), abs=0.1)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a, b: estimate_zero_flow(a, b).T, "expected H×W×2"),
        (lambda a, b: estimate_zero_flow(a, b) * np.nan, "not finite"),
    ],
)
def test_invalid_function_output_is_rejected(kitti, function, cause):
    with pytest.raises(SoluneError, match=cause):
        evaluate(function, kitti)


def test_inapplicable_options_are_rejected(kitti):
    with pytest.raises(SoluneError, match="dis is not a network"):
        compare(load_methods(["dis", "farneback"]), kitti, iterations=2)
    with pytest.raises(SoluneError, match="dis is given twice"):
        load_methods(["dis", "dis"])
