"""The result of an evaluation, as numbers, text and JSON."""

import json
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from textwrap import fill
from typing import Any

from solune.data.datasets import Dataset, Part
from solune.evaluation.metrics import PairScore, compute_iteration_curves, compute_region_metrics
from solune.evaluation.protocol import Protocol
from solune.weights import WeightsInfo

FORMAT_VERSION = 1
_METRICS = ("epe", "fl", "1px", "wauc")
METRIC_TITLES = ("EPE", "Fl %", "1px %", "WAUC")
_ROW_FORMAT = "  {:<12}{:>9}{:>9}{:>9}{:>9}{:>8}{:>15}"


@dataclass(frozen=True)
class Report:
    """One method's scores on one data set. `str` gives its tables."""

    dataset: Dataset
    protocol: Protocol
    weights: WeightsInfo | None  # like the next two, None for a plain function
    precision: str | None
    device: str | None
    scores: dict[str, PairScore]  # by the pair's name
    seconds: list[float]  # per pair, from frames in memory to flow
    function: str | None = None  # the name of a plain function

    def summary(self) -> dict[str, float]:
        """`epe`, `fl`, `1px` and `wauc` over all known pixels; with several parts, `clean/epe` and so on."""
        summary: dict[str, float] = {}
        for part in self.dataset.parts:
            prefix = f"{part.name}/" if len(self.dataset.parts) > 1 else ""
            if overall := self.compute_metrics(part).get("all"):
                summary |= {prefix + metric: overall[metric] for metric in _METRICS}
        return summary

    def to_json(self) -> str:
        """Return the report as JSON text."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON report. It has no timings or paths, so equal runs give equal reports."""
        dataset = self.dataset
        return {
            "format_version": FORMAT_VERSION,
            "versions": {package: version(package) for package in ("solune", "torch")},
            "dataset": {
                "name": dataset.name,
                "split": dataset.split,
                "root": Path(dataset.root).resolve().name,
                "complete": dataset.complete,
                "note": dataset.note,
            },
            "protocol": asdict(self.protocol),
            "precision": self.precision,
            "device": self.device,
            "weights": asdict(self.weights) if self.weights else None,
            "function": self.function,
            "summary": self.summary(),
            "parts": {part.name: self._convert_part_to_dict(part) for part in dataset.parts},
        }

    def __str__(self) -> str:
        dataset = self.dataset
        lines = [f"{dataset.name} ({dataset.split}), {self.settings}"]
        if dataset.note:
            lines.append(dataset.note)
        for part in dataset.parts:
            lines += ["", format_heading(part)]
            lines += self._format_table(part)
        return "\n".join(lines)

    @property
    def settings(self) -> str:
        """One line with the method and its settings."""
        if self.weights is None:
            return str(self.function)
        iterations = ",".join(map(str, self.protocol.iterations))
        start = "warm start" if self.protocol.warm_start else "no warm start"
        hold_still_note = "" if self.protocol.hold_still else ", hold_still off"
        size = ", rescaled to {}×{}".format(*self.protocol.size) if self.protocol.size else ""
        polished = ", polished" if self.protocol.polish else ""
        changes = size + hold_still_note + polished
        return f"{self.weights.architecture} in {self.precision}, iterations {iterations}, {start}{changes}"

    def _format_table(self, part: Part) -> list[str]:
        rows = [
            _ROW_FORMAT.format(region, *format_metric_cells(metrics), metrics["pairs"], f"{metrics['pixels']:,}")
            for region, metrics in self.compute_metrics(part).items()
        ]
        if not rows:
            return ["  no labelled pixels"]
        for pairs, errors in compute_iteration_curves(self._get_scores(part), self.protocol.epe_per_image):
            text = f"EPE by iteration ({pairs:,} of these pairs): " + " ".join(f"{error:.3f}" for error in errors)
            rows.append(fill(text, 100, initial_indent="  ", subsequent_indent="    "))
        return [_ROW_FORMAT.format("", *METRIC_TITLES, "pairs", "pixels"), *rows]

    def _convert_part_to_dict(self, part: Part) -> dict[str, Any]:
        scores = self._get_scores(part)
        overall = [score.regions.get("all") for score in scores]
        return {
            "pairs": len(part.samples),
            "total": part.total,
            "regions": self.compute_metrics(part),
            "curves": [
                {"pairs": pairs, "epe": errors}
                for pairs, errors in compute_iteration_curves(scores, self.protocol.epe_per_image)
            ],
            "epe_by_pair": {
                sample.name: sums.error / sums.pixels if sums else None
                for sample, sums in zip(part.samples, overall, strict=True)
            },
        }

    def compute_metrics(self, part: Part) -> dict[str, dict[str, float]]:
        """Return the metrics of one dataset part, by region.

        Args:
            part: One of `dataset.parts`.
        """
        return compute_region_metrics(
            self._get_scores(part), self.protocol.epe_per_image, self.protocol.outliers_per_image
        )

    def _get_scores(self, part: Part) -> list[PairScore]:
        # Dataset order makes the floating-point sums independent of which rank scored a pair.
        return [self.scores[sample.name] for sample in part.samples]


def format_heading(part: Part) -> str:
    """Return a table's heading, with the pair count and a note if the part is incomplete.

    Args:
        part: A dataset part.
    """
    return part.coverage + ("" if part.complete else " (partial: not comparable with full results)")


def format_metric_cells(metrics: dict[str, float]) -> list[str]:
    """Return the table cells under `METRIC_TITLES`.

    Args:
        metrics: The metrics of one region.
    """
    return [f"{metrics['epe']:.3f}", f"{metrics['fl']:.2f}", f"{metrics['1px']:.2f}", f"{metrics['wauc']:.2f}"]
