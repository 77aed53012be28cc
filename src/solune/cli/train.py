"""`solune train`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from solune.cli import options
from solune.cli.console import print_message, show_progress
from solune.cli.run_flags import RunFlags, add_run_flags
from solune.errors import SoluneError
from solune.torchrun import is_main_process


@add_run_flags
def train(
    flags: RunFlags,
    recipe: Annotated[str | None, typer.Argument(help="A recipe's name or a TOML file. Omit it to list them.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="RUN", help="The run's directory.")] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Resume this run, with the recipe in its checkpoint.")
    ] = None,
    overrides: options.Overrides = None,
    steps: options.Steps = None,
) -> None:
    """Train without labels. The same command resumes, and the result is RUN/weights.safetensors."""
    directory = resume or output
    if resume is not None and (recipe, output, steps) != (None, None, None):
        raise SoluneError("--resume RUN takes the recipe and its steps from RUN; omit the recipe, -o and --steps")
    if resume is None and recipe is None:
        if (output, steps) != (None, None) or overrides or flags != RunFlags():
            raise SoluneError("name a recipe to train (`solune train` alone lists them), or a run with --resume RUN")
        _print_recipes()
        return
    if directory is None:
        raise SoluneError("specify the run's directory with -o RUN")
    run_options = flags.to_run_options()

    from solune import training

    if recipe is None:
        resolved_recipe = training.read_saved_recipe(directory, overrides or ())
    else:
        resolved_recipe = training.read_recipe(recipe, overrides or (), steps)
    with show_progress("training", is_main_process()) as update_progress:
        weights = training.train(resolved_recipe, directory, replace(run_options, on_step=update_progress))
    run_options.on_message(f"wrote {weights}")


def _print_recipes() -> None:
    from solune.training import list_recipe_names, read_recipe

    for name in list_recipe_names():
        print_message(f"{name:34}{read_recipe(name).description}")
