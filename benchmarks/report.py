"""The Markdown tables of a benchmark run, with each limit's verdict."""

import re
from pathlib import Path

from benchmarks.cases import Case, format_label

MANUAL_PAGE = Path(__file__).parents[1] / "docs/speed.md"
RESULTS_SECTION = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


class Report:
    """Prints lines as they are added. With `check_limits`, a missed limit sets `failed`."""

    def __init__(self, check_limits: bool) -> None:
        self.check_limits = check_limits
        self.lines: list[str] = []
        self.seconds: dict[str, float] = {}  # by label
        self.failed = False

    def add_lines(self, *lines: str) -> None:
        self.lines += lines
        print(*lines, sep="\n", flush=True)

    def start_table(self, title: str, *columns: str) -> None:
        self.add_lines("", f"### {title}", "", f"| {' | '.join(columns)} |", "|---" * len(columns) + "|")

    def add_result(
        self, case: Case, seconds: float, other_seconds: float | None = None, gigabytes: float | None = None
    ) -> None:
        """Add the row of `case`. `other_seconds` is its time with the other checkout."""
        self.seconds[case.label] = seconds
        notes = []
        if case.baseline:
            name, count, max_ratio = case.baseline
            baseline_seconds = self.seconds.get(format_label(name, case.size), float("nan"))
            unit = f"× {name}" if count == 1 else f"× {name} per pair"
            notes.append(self._format_value(seconds / (count * baseline_seconds), unit, max_ratio))
        if other_seconds is not None:
            notes.append(self._format_value(seconds / other_seconds, "× the other checkout", case.max_slowdown))
        if gigabytes is not None:
            notes.append(self._format_value(gigabytes, "GB", case.max_gigabytes))
        self.add_lines(f"| {case.label} | {seconds:.3g} | {'; '.join(notes)} |")

    def add_error(self, case: Case, error: Exception) -> None:
        """Add the row of a case that raised `error`. A missing package fails the run only if a limit needs it."""
        has_limit = case.max_gigabytes or (case.baseline and case.baseline.max_ratio)
        is_skipped = isinstance(error, ModuleNotFoundError) and not has_limit
        self.failed |= not is_skipped
        self.add_lines(f"| {case.label} | | {f'skipped: {error}' if is_skipped else 'FAILED'} |")

    def update_manual(self) -> None:
        """Replace the results in docs/speed.md by this report."""
        page = MANUAL_PAGE.read_text(encoding="utf-8")
        MANUAL_PAGE.write_text(RESULTS_SECTION.sub(lambda _: "\n".join([*self.lines, ""]), page), encoding="utf-8")

    def _format_value(self, value: float, unit: str, limit: float | None) -> str:
        if limit is None or not self.check_limits:
            return f"{value:.2f} {unit}"
        is_within = value <= limit  # false for NaN, when a baseline is missing
        self.failed |= not is_within
        return f"{value:.2f} {unit} ({'within' if is_within else 'MISSED'} {limit:g})"
