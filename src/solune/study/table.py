"""A study's errors as Markdown tables, which compare each ablation with the baseline and the variation over seeds."""

from collections.abc import Sequence
from statistics import fmean

from solune.study.plan import BASELINE

Errors = dict[str, dict[str, float]]  # mean end-point error by data set and region
Results = dict[str, dict[int, Errors | None]]  # by ablation and seed; None for a run that collapsed

LEGEND = (
    "Mean end-point error in px over the seeds, ± half their range. A change against the baseline is shown\n"
    "where it exceeds the whole range of either."
)


def tables(results: Results) -> str:
    """Format a study's errors as one Markdown table for each data set.

    Args:
        results: The `results` of `run_study`.

    Returns:
        The tables, with a row for each ablation and a column for each region, and a legend.
    """
    finished = {ablation: [run for run in seeds.values() if run] for ablation, seeds in results.items()}
    first_run = next((run for runs in finished.values() for run in runs), None)
    if first_run is None:
        return "Every run collapsed."
    lines = []
    for name, regions in first_run.items():
        rows = [[name, *regions]]
        for ablation, runs in finished.items():
            collapsed_count = len(results[ablation]) - len(runs)
            row = [f"{ablation} ({collapsed_count} collapsed)" if collapsed_count else ablation]
            for region in regions:
                errors = [run[name][region] for run in runs]
                baseline = [run[name][region] for run in finished[BASELINE]]
                row.append(format_cell(errors, baseline))
            rows.append(row)
        lines += [*format_markdown_table(rows), ""]
    return "\n".join([*lines, LEGEND])


def format_cell(errors: Sequence[float], baseline: Sequence[float]) -> str:
    """Format the mean of the per-seed `errors`, and their difference from `baseline` if it exceeds both ranges.

    >>> format_cell([2.2, 2.3], baseline=[1.9, 2.1])
    '2.250 ± 0.050 (+12.5 %)'
    """
    if len(errors) < 2:
        return f"{errors[0]:.3f}" if errors else ""
    text = f"{fmean(errors):.3f} ± {_compute_range(errors) / 2:.3f}"
    if len(baseline) > 1 and abs(fmean(errors) - fmean(baseline)) > max(
        _compute_range(errors), _compute_range(baseline)
    ):
        text += f" ({100 * (fmean(errors) / fmean(baseline) - 1):+.1f} %)"
    return text


def format_markdown_table(rows: list[list[str]]) -> list[str]:
    """Return the lines of a Markdown table of `rows`, of which the first is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]


def _compute_range(errors: Sequence[float]) -> float:
    return max(errors) - min(errors)
