"""`solune register`: align footage with a reference."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from solune.cli.console import print_error, print_message
from solune.cli.job_command import job_command
from solune.cli.options import Fps, Sources
from solune.cli.track import Channel


@job_command("Registration", polish=True)
def register(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="A .tif stack or a video.")],
    model: Annotated[
        Literal["dense", "translation", "rigid", "affine"], typer.Option(help="The motion that is removed.")
    ] = "dense",
    reference: Annotated[
        str | None, typer.Option(metavar="N|mean", help="The frame to align with, from 0, or the aligned frames' mean.")
    ] = None,
    channel: Channel = 0,
    nearest: Annotated[bool, typer.Option("--nearest", help="Resample by nearest neighbor, as labels need.")] = False,
    flow: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Also write the flow from the reference to each frame.")
    ] = None,
    transforms: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Also write each frame's transform and correlation.")
    ] = None,
    fps: Fps = None,
    **options: Any,
) -> None:
    """Warp every frame onto a reference, which removes drift and deformation."""
    from solune.analysis.registration import write_registered
    from solune.footage.sequences import format_count

    options["reference"] = int(reference) if reference and reference.isdecimal() else reference
    options |= {"model": model, "channel": channel, "nearest": nearest, "flow": flow, "transforms": transforms}
    summary = write_registered(sources, output, fps=fps, **options)
    missing = f"{summary.missing_fraction:.1%} of the pixels have no source"
    print_message(f"Wrote {output}: {summary.frame_count} frames, in which {missing}")
    if unmatched := summary.unmatched_frames:
        frames = f"{format_count(len(unmatched), 'frame')}, first in frame {unmatched[0]}"
        print_error(f"the reference was not found in {frames}; those keep the motion of the last frame that matched")
