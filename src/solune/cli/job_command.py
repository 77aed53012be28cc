"""The command-line side of the job layer: the shared options, generated from their declarations."""

import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from solune.cli.console import print_message, show_progress
from solune.cli.options import create_typer_option
from solune.jobs.options import OPTIONS

Command = Callable[..., None]


class SkippedInputsError(Exception):
    """The command finished, but skipped some input files. Each argument is one line to print."""


def parse_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with the text of the shared options converted to their Python values."""
    return arguments | {
        name: option.parse(arguments[name]) for name, option in OPTIONS.items() if option.parse and name in arguments
    }


def job_command(progress_label: str, exclude: Iterable[str] = (), **defaults: Any) -> Callable[[Command], Command]:
    """Return a decorator that adds the shared options to a command, which receives them in `**options`.

    They include the callbacks that print messages and draw the progress bar. A command redefines a shared option by
    declaring a parameter of the same name.

    Args:
        progress_label: The text before the progress bar.
        exclude: The shared options that the command does not have.
        **defaults: The command's own defaults, where they differ from those that `JobOptions` declares.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            with show_progress(progress_label) as on_progress:
                command(**parse_options(arguments), on_message=print_message, on_progress=on_progress)

        *parameters, _ = inspect.signature(command).parameters.values()
        own_names = {parameter.name for parameter in parameters}
        parameters += [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=defaults.get(name, option.default),
                annotation=Annotated[option.cli_type, create_typer_option(name)],
            )
            for name, option in OPTIONS.items()
            if option.cli_type and name not in {*own_names, *exclude}
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate


def fail_if_skipped(skipped: Iterable[tuple[Path, str]]) -> None:
    """End the command with exit code 1 and one line for each (path, cause) in `skipped`, unless that is empty."""
    if lines := [f"skipped {path}: {cause}" for path, cause in skipped]:
        raise SkippedInputsError(*lines)
