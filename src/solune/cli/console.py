"""Console output: plain lines on stdout, and progress on stderr."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def escape_unprintable() -> None:
    """Make stdout escape what it cannot encode: the console may lack Unicode, and a file name need not be UTF-8."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Python already does this for stderr
        sys.stdout.reconfigure(errors="backslashreplace")


def print_message(text: str) -> None:
    """Print `text` on stdout, without markup or wrapping."""
    print(text, flush=True)


def print_error(text: str) -> None:
    """Print `text` on stderr as one line."""
    print("solune:", *text.splitlines(), file=sys.stderr)


@contextmanager
def show_progress_bar(
    description: str, total: int | None, completed: int = 0, shown: bool = True
) -> Iterator[Callable[..., None]]:
    """Show a progress bar if stderr is a terminal. Yields `advance(steps=1, note="", completed=None)`.

    Args:
        description: The text before the bar.
        total: The number of steps, or None if it is unknown.
        completed: The number of steps that are done at the start.
        shown: False to hide the bar.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        disable=not (shown and console.is_terminal),
        redirect_stdout=Console().is_terminal,  # lines go above the bar, unless stdout is a file or a pipe
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task(description, total=total, completed=completed, note="")

        def advance(steps: int = 1, note: str = "", completed: float | None = None) -> None:
            bar.update(task, advance=steps, completed=completed, note=note)

        yield advance


@contextmanager
def show_progress(description: str, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yield `on_progress(completed_count, total_count, note="")`, whose first call shows the bar `description`."""
    with ExitStack() as stack:
        advance_bar: Callable[..., None] | None = None

        def on_progress(completed_count: int, total_count: int, note: str = "") -> None:
            nonlocal advance_bar
            if advance_bar is None:
                advance_bar = stack.enter_context(
                    show_progress_bar(description, total_count, completed_count - 1, shown)
                )
            advance_bar(0, note, completed_count)
            if completed_count >= total_count:  # so that the lines printed next are not wrapped to the bar's width
                stack.close()
                advance_bar = None

        yield on_progress
