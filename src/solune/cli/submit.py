"""`solune submit`: write flow for a benchmark's test set."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from solune.cli.console import print_message, show_progress_bar
from solune.cli.evaluate import HoldStill, Root, Size, WarmStart, parse_evaluation_size
from solune.cli.options import Device, Iterations, Overwrite, Precision, Weights
from solune.jobs.options import parse_iterations


def submit(
    dataset: Annotated[
        Literal["sintel", "kitti2015", "kitti2012"],
        typer.Argument(metavar="DATASET", help="sintel, kitti2015 or kitti2012."),
    ],
    root: Root,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="A directory or, for KITTI, the name of a .zip.")
    ],
    weights: Weights = "lite",
    iterations: Iterations = None,
    warm_start: WarmStart = None,
    size: Size = None,
    hold_still: HoldStill = None,
    device: Device = "auto",
    precision: Precision = "fp32",
    overwrite: Overwrite = False,
) -> None:
    """Write flow for Sintel's or KITTI's test set in the benchmark's form. Nothing is uploaded."""
    from solune.data.datasets import open_dataset
    from solune.estimator import load
    from solune.evaluation.submission import INCOMPLETE_MARKER, describe_missing_pairs, write_submission

    iteration_counts = parse_iterations(iterations)
    input_size = parse_evaluation_size(size)
    test_split = open_dataset(dataset, root, "test")
    estimator = load(weights, device, precision)
    if test_split.note:
        print_message(test_split.note)
    if not test_split.complete:
        print_message(describe_missing_pairs(test_split))
    with show_progress_bar(dataset, len(test_split)) as advance:
        output_path = write_submission(
            estimator,
            test_split,
            output,
            iteration_counts,
            warm_start=warm_start,
            size=input_size,
            hold_still=hold_still,
            overwrite=overwrite,
            advance=advance,
        )
    total_count = sum(part.total for part in test_split.parts)
    if not test_split.complete:
        next_step = f"It is marked with {INCOMPLETE_MARKER}: do not upload it."
    else:
        next_step = "Pack it with Sintel's bundler." if dataset == "sintel" else "It is ready to upload."
    print_message(f"Wrote {len(test_split):,} of {total_count:,} pairs to {output_path}. {next_step}")
