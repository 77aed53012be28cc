"""Time every case, print the tables of docs/speed.md, and exit with 1 if a limit is missed."""

import argparse
import platform
import re
import sys
import time
import traceback
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from benchmarks import accuracy
from benchmarks.cases import CASES_BY_LABEL, SINTEL, TABLES, Case, format_label
from benchmarks.inference import BUNDLED_MODELS, load_estimator
from benchmarks.report import Report
from benchmarks.timing import SubprocessTimer, Timer, measure_min_seconds
from solune.hardware import choose_precision


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression for the cases' labels")
    parser.add_argument("--rounds", type=int, default=5, help="the maximum; a slow case gets fewer")
    parser.add_argument("--against", type=Path, metavar="SRC", help="another checkout's src, to compare lite with")
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", help="labelled pairs, for the accuracy table")
    parser.add_argument("--update-manual", action="store_true", help="write the tables into docs/speed.md")
    parser.add_argument("--dry-run", action="store_true", help="run each case once on small frames, without limits")
    return parser.parse_args()


def select_labels(pattern: str) -> set[str]:
    """Return the labels that match `pattern`, and those of their baselines."""
    labels = {label for label in CASES_BY_LABEL if re.search(pattern, label)}
    for case in reversed(CASES_BY_LABEL.values()):
        if case.label in labels and case.baseline:
            labels.add(format_label(case.baseline.name, case.size))
    return labels


def time_case(case: Case, report: Report, args: argparse.Namespace) -> None:
    timer, round_count = Timer(args.device, args.dry_run), 1 if args.dry_run else args.rounds
    with ExitStack() as stack:

        def start_subprocess(source_directory: Path | str) -> SubprocessTimer:
            return stack.enter_context(closing(SubprocessTimer(Path(source_directory), args.device, args.dry_run)))

        if case.max_gigabytes:
            isolated = start_subprocess(timer.get_source_directory())
            (seconds,) = measure_min_seconds(case.label, [isolated], max_rounds=1)
            report.add_result(case, seconds, gigabytes=isolated.get_peak_memory())
        elif case.max_slowdown and args.against:
            # Both checkouts get a new process, since earlier allocations affect the speed.
            timers = [start_subprocess(directory) for directory in (timer.get_source_directory(), args.against)]
            report.add_result(case, *measure_min_seconds(case.label, timers, round_count))
        else:
            report.add_result(case, *measure_min_seconds(case.label, [timer], round_count))


def add_accuracy_table(report: Report, directory: Path, device: str) -> None:
    """Add each model's mean end-point error on the sets in `directory`, its score, and its time from `report`."""
    sets = accuracy.open_sets(directory)
    methods = {"DIS": accuracy.estimate_dis_flow}
    methods |= {name: accuracy.make_flow_function(load_estimator(name, device)) for name in BUNDLED_MODELS}
    report.start_table("Accuracy against time", "model", format_label("s", SINTEL), "score", *sets)
    errors_by_method = {}
    for name, method in methods.items():
        errors = errors_by_method[name] = {key: accuracy.compute_pair_errors(method, sets[key]) for key in sets}
        seconds = report.seconds.get(format_label(name, SINTEL), float("nan"))
        values = [accuracy.compute_score(errors, errors_by_method["DIS"]), *(pairs.mean() for pairs in errors.values())]
        report.add_lines(f"| {name} | {seconds:.3g} | {' | '.join(f'{value:.3f}' for value in values)} |")


def main() -> int:
    args, start = parse_arguments(), time.perf_counter()
    report, labels = Report(check_limits=args.device == "cpu" and not args.dry_run), select_labels(args.only)
    precision = choose_precision("auto", torch.device(args.device))
    threads = (
        f"{torch.get_num_threads()} threads of {platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    )
    report.add_lines(f"PyTorch {torch.__version__} on {args.device} in {precision}; {threads}.")
    for title, cases in TABLES.items():
        if selected := [case for case in cases if case.label in labels]:
            report.start_table(title, "case", "s", "ratio or peak memory (limit)")
        for case in selected:
            try:
                time_case(case, report, args)
            except Exception as error:  # The remaining cases still run.
                traceback.print_exc()
                report.add_error(case, error)
    if args.data:
        add_accuracy_table(report, args.data, args.device)
    report.add_lines("", f"The run took {time.perf_counter() - start:.0f} s.")
    if args.update_manual:
        report.update_manual()
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
