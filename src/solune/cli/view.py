"""`solune view`: footage or results as one HTML page."""

from pathlib import Path
from typing import Annotated, Any

import typer

from solune.cli.console import print_message
from solune.cli.job_command import fail_if_skipped, job_command
from solune.cli.options import Radius


@job_command("View")
def view(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="FOOTAGE...", help="Footage, or one or two results of flow: directories or .h5 files."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PAGE", help="An .html file.")],
    weights: Annotated[
        list[str] | None,
        typer.Option(metavar="W", help="A name, file or URL. Give it twice to compare two.", show_default="lite"),
    ] = None,
    radius: Radius = None,
    max_size: Annotated[float, typer.Option(metavar="MB", help="Decimate the footage to stay within this size.")] = 100,
    **options: Any,
) -> None:
    """Write a page on which to play the flow and read its vectors. It needs no server and no network."""
    from solune.viewer import write_view

    summary = write_view(sources, output, weights=weights, radius=radius, max_size=max_size, **options)
    for note in summary.notes:
        print_message(note)
    print_message(f"Wrote {summary.output} ({summary.megabytes:.1f} MB)")
    fail_if_skipped(summary.skipped)
