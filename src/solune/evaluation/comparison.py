"""Several methods on one data set, in one table with their times and the published figures."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from solune.data.datasets import Dataset, Part
from solune.errors import SoluneError
from solune.estimator import Estimator, load
from solune.evaluation.classical import CLASSICAL_METHODS
from solune.evaluation.protocol import Method, choose_protocol
from solune.evaluation.published import SOURCE, get_published_metrics
from solune.evaluation.report import METRIC_TITLES, Report, format_heading, format_metric_cells
from solune.evaluation.rescaling import Size
from solune.evaluation.scoring import evaluate
from solune.networks import Iterations
from solune.weights.download import redact_url

FORMAT_VERSION = 1
CELL_WIDTH = 11


@dataclass(frozen=True)
class Comparison:
    """Each method's report, by name. `str` gives the table."""

    dataset: Dataset
    reports: dict[str, Report]

    def compute_median_seconds(self, name: str) -> float:
        """Return a method's median time per pair, which is robust to a slow first call.

        Args:
            name: The method's key in `reports`.
        """
        return median(self.reports[name].seconds)

    def to_json(self) -> str:
        """Return the reports, times and published results as JSON text."""
        published = {part.name: get_published_metrics(self.dataset, part) for part in self.dataset.parts}
        content = {
            "format_version": FORMAT_VERSION,
            "reports": {name: report.to_dict() for name, report in self.reports.items()},
            "seconds": {name: self.compute_median_seconds(name) for name in self.reports},
            "published": {"source": SOURCE, "parts": published},
        }
        return json.dumps(content, indent=2, allow_nan=False) + "\n"

    def __str__(self) -> str:
        dataset = self.dataset
        lines = [f"{dataset.name} ({dataset.split})"]
        lines += [f"{name}: {report.settings}" for name, report in self.reports.items() if report.weights]
        if dataset.note:
            lines.append(dataset.note)
        for part in dataset.parts:
            lines += ["", format_heading(part), *self._format_table(part)]
        if any(get_published_metrics(dataset, part) for part in dataset.parts):
            lines += ["", f"Published: by {SOURCE}, on the whole set; not reproduced here."]
            lines += ["Their training data is in brackets, and * marks evaluation at a rescaled size."]
        return "\n".join(lines)

    def _format_table(self, part: Part) -> list[str]:
        rows = [["", *METRIC_TITLES, "s/pair"]]
        for name, report in self.reports.items():
            metrics = report.compute_metrics(part).get("all")
            if metrics is None:
                return ["  no labelled pixels"]
            rows.append([name, *format_metric_cells(metrics), f"{self.compute_median_seconds(name):.3f}"])
        for name, metrics in get_published_metrics(self.dataset, part).items():
            outliers = f"{metrics['fl']:.2f}" if "fl" in metrics else ""
            rows.append([name, f"{metrics['epe']:.2f}", outliers, "", "", "published"])
        width = max(len(row[0]) for row in rows)
        return [f"  {name:<{width}}" + "".join(cell.rjust(CELL_WIDTH) for cell in cells) for name, *cells in rows]


def load_methods(names: Sequence[str], device: str = "auto", precision: str = "fp32") -> dict[str, Method]:
    """Return evaluation methods by name. Absolute paths are shortened and URLs redacted, since reports store the names.

    Args:
        names: "dis", "farneback", or any weights that `solune.load` accepts.
        device: The estimators' device.
        precision: The estimators' precision.

    Raises:
        SoluneError: If a name is repeated or cannot be loaded.

    >>> list(load_methods(["lite", "dis"]))
    ['lite', 'dis']
    """
    methods: dict[str, Method] = {}
    for name, label in zip(names, _remove_private_parts(names), strict=True):
        if label in methods:
            raise SoluneError(f"weights: {name} is given twice")
        methods[label] = CLASSICAL_METHODS.get(name) or load(name, device, precision)
    return methods


def _remove_private_parts(names: Sequence[str]) -> list[str]:
    """Return `names` with absolute paths relative to their common directory, and URLs without their query."""
    directories = [Path(name).parent for name in names if Path(name).is_absolute()]
    root = os.path.commonpath(directories) if directories else ""
    labels = [os.path.relpath(name, root) if Path(name).is_absolute() else name for name in names]
    return [redact_url(label) if "://" in label else label for label in labels]


def compare(
    methods: Mapping[str, Method],
    dataset: Dataset,
    iterations: Iterations = None,
    *,
    warm_start: bool | None = None,
    polish: bool = False,
    size: Size = None,
    hold_still: bool | None = None,
    advance: Callable[[float], None] = lambda pair_count: None,
) -> Comparison:
    """Evaluate several methods in turn. The options apply to the estimators among them.

    Args:
        methods: Estimators and flow functions, by name.
        dataset: A labelled dataset.
        iterations: The iterations per level, or None for the protocol's.
        warm_start: Whether to initialize each pair from the previous flow, or None for the protocol's choice.
        polish: Whether to refine the final flow to sub-pixel accuracy.
        size: The (H, W) of the network's input, "smurf" for SMURF's, or None for the frames' size.
        hold_still: Whether to zero the flow in static regions. By default this is off for the paper's networks.
        advance: A progress callback, called with the number of finished pairs.

    Raises:
        SoluneError: If `methods` is empty, or an option applies to none of them.
    """
    if not methods:
        raise SoluneError("methods: expected at least one")
    # Without an estimator, the functions receive the options and reject them.
    configurable_names = [name for name, method in methods.items() if isinstance(method, Estimator)] or list(methods)
    for name in configurable_names:
        # Validate the options before any evaluation.
        choose_protocol(methods[name], dataset, iterations, warm_start, polish, size, hold_still)
    reports = {}
    for name, method in methods.items():
        if name in configurable_names:
            reports[name] = evaluate(
                method,
                dataset,
                iterations,
                warm_start=warm_start,
                polish=polish,
                size=size,
                hold_still=hold_still,
                advance=advance,
            )
        else:
            reports[name] = evaluate(method, dataset, advance=advance)
    return Comparison(dataset, reports)
