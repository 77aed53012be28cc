import pytest

from solune.study.table import format_cell, tables


@pytest.mark.parametrize(
    ("errors", "baseline", "text"),
    [
        ([2.2, 2.3], [1.9, 2.1], "2.250 ± 0.050 (+12.5 %)"),
        ([1.7, 1.7], [1.9, 2.1], "1.700 ± 0.000 (-15.0 %)"),
        ([2.1, 2.2], [1.9, 2.1], "2.150 ± 0.050"),  # within the baseline's range
        ([2.0, 2.6], [2.0, 2.0], "2.300 ± 0.300"),  # within its own
        ([9.0], [1.9, 2.1], "9.000"),
        ([9.0, 9.0], [2.0], "9.000 ± 0.000"),
        ([], [1.9, 2.1], ""),
    ],
)
def test_difference_is_shown_only_if_it_exceeds_the_range(errors, baseline, text):
    assert format_cell(errors, baseline) == text


def test_a_collapsed_run_is_counted_and_not_averaged():
    run = {"scenes": {"visible": 1.0, "occluded": 4.0}}
    rows = tables({"baseline": {0: run, 1: run}, "other": {0: None, 1: run}}).splitlines()
    assert [text.strip() for text in rows[3].split("|")[1:-1]] == ["other (1 collapsed)", "1.000", "4.000"]
    assert tables({"baseline": {0: None}}) == "Every run collapsed."
