"""`solune adapt`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from solune.cli.console import print_message
from solune.cli.job_command import job_command
from solune.cli.options import Overrides, Sources

ERROR_LABELS = ("census, holdout", "intensity, holdout", "intensity, whole frames", "px from the teacher's flow")


@job_command("Adapting", exclude=("scale", "polish", "iterations"))
def adapt(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MINE.safetensors", help="The weights to write.")],
    minutes: Annotated[float | None, typer.Option(metavar="M", help="The total time budget; by default 5.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Train for N steps instead of --minutes.")] = None,
    overrides: Overrides = None,
    **options: Any,
) -> None:
    """Fine-tune weights on your own footage, without labels."""
    from solune import adaptation
    from solune.adaptation.validation import compute_ratio

    result = adaptation.adapt(sources, output, minutes=minutes, steps=steps, overrides=overrides or (), **options)
    if result.collapse:
        print_message(f"Training {result.collapse}. The results below are those of the best earlier weights.")
    print_message(f"Errors before and after {result.steps:,} steps:")
    for label, (before, after) in zip(ERROR_LABELS, result.verdict, strict=True):
        if before or after:
            print_message(f"  {label:27}{before:7.3f} ->{after:7.3f}  ({compute_ratio(before, after) - 1:+.1%})")
    if result.improved:
        print_message(f"Wrote {result.weights}; use it with --weights")
    else:
        print_message(f"Adapting did not help, so {result.weights} holds the initial weights")
    print_message(f"Wrote {result.picture}")
    if result.interrupted:
        raise KeyboardInterrupt
