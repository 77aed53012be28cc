"""`solune demo`: the bundled weights on the bundled frames."""

from pathlib import Path
from typing import Annotated

import typer

from solune.cli import options
from solune.cli.console import print_message
from solune.cli.show import show
from solune.sample import CREDIT, FRAMES

_DEFAULT_DIRECTORY = Path("solune-demo")


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="Where to write.")
    ] = _DEFAULT_DIRECTORY,
    overwrite: options.Overwrite = False,
) -> None:
    """Estimate and draw the flow of two sample frames, offline."""
    from solune.jobs.flow.job import write_results
    from solune.jobs.outputs import check_outputs

    flow_path, color_path, arrows_path = (
        output.absolute() / name for name in ("bunny.flo", "bunny-color.png", "bunny-arrows.png")
    )
    check_outputs([flow_path, color_path, arrows_path], FRAMES, overwrite)
    print_message(f"Sample: two frames of {CREDIT}")
    print_message(f"Wrote {write_results(FRAMES, flow_path, overwrite=overwrite).output}")
    show(flow_path, color_path, overwrite=overwrite)
    show(flow_path, arrows_path, frame=FRAMES[0], overwrite=overwrite)
    print_message("Next, your own footage: solune flow clip.mp4 -o flow.mp4")
