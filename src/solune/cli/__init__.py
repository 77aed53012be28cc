"""The command line: one module per command. Each imports NumPy and PyTorch only when it runs, so help is instant."""

import inspect
import os
import re
from typing import Annotated

import typer

from solune.cli.adapt import adapt
from solune.cli.console import escape_unprintable, print_error, print_message
from solune.cli.demo import demo
from solune.cli.evaluate import evaluate
from solune.cli.export import export
from solune.cli.flow import flow
from solune.cli.job_command import SkippedInputsError
from solune.cli.measure import measure
from solune.cli.register import register
from solune.cli.show import show
from solune.cli.study import study
from solune.cli.submit import submit
from solune.cli.track import track
from solune.cli.train import train
from solune.cli.view import view
from solune.errors import SoluneError
from solune.jobs.options import format_flag

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (demo, flow, track, register, measure, view, adapt, evaluate, submit, show, train, study, export):
    app.command()(_command)

_INTERRUPT_EXIT_CODE = 130
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_message(f"solune {version('solune')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Optical flow learned without labels. Start with `solune demo`."""


def main(argv: list[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit code. An error that the user can correct is one line on stderr."""
    # Huge pages make large tensors much cheaper to allocate. Only the application may set this, not the library.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    escape_unprintable()
    try:
        app(argv, prog_name="solune")
    except SystemExit as exit_request:  # Typer ends every run this way, and turns Ctrl-C into code 130
        return (
            _report_failure("interrupted", _INTERRUPT_EXIT_CODE)
            if exit_request.code == _INTERRUPT_EXIT_CODE
            else int(exit_request.code or 0)
        )
    except (SoluneError, SkippedInputsError) as error:
        for line in error.args:
            print_error(_format_options_as_flags(line))
        return 1
    except OSError as error:
        return _report_failure(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (MemoryError, RuntimeError) as error:
        # PyTorch has no exception type for a failed allocation on the CPU.
        if isinstance(error, RuntimeError) and not any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES):
            raise
        return _report_failure("out of memory: use smaller frames (--scale) or, in training, a smaller batch")
    return 0


def _format_options_as_flags(message: str) -> str:
    """Replace each keyword argument that `message` names in backticks with its option.

    >>> _format_options_as_flags("pass `time_axis` or `pairing=pairs` to `solune flow`")
    'pass --time-axis or --pairing pairs to `solune flow`'
    """
    commands = [command.callback for command in app.registered_commands if command.callback]
    names = "|".join({name for command in commands for name in inspect.signature(command).parameters})
    return re.sub(
        rf"`({names})(?:=([^`]+))?`", lambda match: f"{format_flag(match[1])} {match[2] or ''}".strip(), message
    )


def _report_failure(message: str, code: int = 1) -> int:
    print_error(message)
    return code
