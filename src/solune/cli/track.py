"""`solune track`: track points or a region through footage."""

from pathlib import Path
from typing import Annotated, Any

import typer

from solune.cli.console import print_message
from solune.cli.job_command import job_command
from solune.cli.options import Fps, Sources

Channel = Annotated[int, typer.Option(metavar="N", help="The channel of a TIFF that shows the motion, from 0.")]


@job_command("Tracks", hold_still=False)
def track(
    sources: Sources,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="A .csv, a video, or for --region a .tif of masks.")
    ],
    points: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Track these: columns x and y in pixels, optionally frame.")
    ] = None,
    grid: Annotated[float | None, typer.Option(metavar="PX", help="Track a grid of points this far apart.")] = None,
    region: Annotated[Path | None, typer.Option(metavar="IMAGE", help="Track what is not black in this mask.")] = None,
    start: Annotated[
        int | None, typer.Option(metavar="N", help="The frame of --grid or --region, from 0, if not the first.")
    ] = None,
    channel: Channel = 0,
    fps: Fps = None,
    **options: Any,
) -> None:
    """Track points or a region through a clip, and flag in each frame whether they are visible."""
    from solune.analysis.tracks import write_tracks
    from solune.footage.sequences import format_count

    summary = write_tracks(
        sources, output, points=points, grid=grid, region=region, start=start, channel=channel, fps=fps, **options
    )
    counts = f"{format_count(summary.point_count, 'point')} through {summary.frame_count} frames"
    print_message(f"Wrote {output}: {counts}, visible {summary.visible_count / summary.position_count:.0%} of the time")
