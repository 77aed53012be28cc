"""`solune study`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from solune.cli import options
from solune.cli.console import show_progress
from solune.cli.run_flags import RunFlags, add_run_flags
from solune.torchrun import is_main_process


@add_run_flags
def study(
    flags: RunFlags,
    recipe: Annotated[str, typer.Argument(help="The baseline: a recipe's name, such as lite-paper, or a TOML file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="For the runs and the results.")],
    evaluate: Annotated[
        list[str] | None, typer.Option(metavar="DATASET=ROOT", help="A labeled set to evaluate the finished runs on.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, help="Runs of the baseline and of each ablation.")] = 2,
    only: Annotated[list[str] | None, typer.Option(metavar="ABLATION", help="Omit the other ablations.")] = None,
    overrides: options.Overrides = None,
    steps: options.Steps = None,
) -> None:
    """Train a recipe, then each of its ablations, and compare them. The same command resumes."""
    dataset_roots = options.parse_named_paths("--evaluate", evaluate)
    run_options = flags.to_run_options()

    from solune.study import plan_runs, run_study, tables

    runs = plan_runs(recipe, overrides or (), steps, seeds, only or ())
    with show_progress("training", is_main_process()) as update_progress:
        result = run_study(runs, output, dataset_roots, replace(run_options, on_step=update_progress))
    if result.pending_runs:
        names = ", ".join(run.name for run in result.pending_runs)
        run_options.on_message(f"still training in another command, which then compares: {names}")
        return
    for line in (tables(result.results), *result.notes, f"wrote {result.path}"):
        run_options.on_message(line)
