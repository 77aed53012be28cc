"""`solune show`: a flow file or a measured field as an image."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from solune.cli import options
from solune.cli.console import print_message
from solune.errors import SoluneError

_FIELD_SUFFIXES = (".nc", ".csv", ".vtk", ".tif", ".tiff")


def show(
    flow: Annotated[
        Path,
        typer.Argument(
            metavar="FLOW",
            help="A .flo, KITTI .png, .pfm, .flo5, .npy or .exr file, or a .nc, .csv, .vtk or .tif field.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="IMAGE", help="A .png, .jpg or .tif; of a field, .pdf or .svg.")
    ],
    radius: options.Radius = None,
    legend: Annotated[
        bool | None, typer.Option(help="Put the color wheel and its scale beside the colors.", show_default="legend")
    ] = None,
    arrows: Annotated[bool, typer.Option("--arrows", help="Draw arrows over the colors.")] = False,
    frame: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw over this frame: an image, video or stack.")
    ] = None,
    frame_number: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Which frame of that video, if not the flow's own.")
    ] = None,
    pair: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Of a field: which time; else the first, or of strain the last."),
    ] = None,
    mean: Annotated[bool, typer.Option("--mean", help="Of a field: draw its mean over time.")] = False,
    color: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of a field: speed, vorticity, uncertainty, strain_yy, displacement ..."),
    ] = None,
    streamlines: Annotated[
        bool, typer.Option("--streamlines", help="Of a field: draw these instead of arrows.")
    ] = False,
    subtract_mean: Annotated[
        Literal["space", "time"] | None, typer.Option(help="Of a field: subtract the mean flow over space or time.")
    ] = None,
    limit: Annotated[
        float | None, typer.Option(metavar="X", help="Of a field: the color bar's end, in its unit.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw a flow file in color or as arrows over its frame, or a measured field with axes and a color bar."""
    if frame is None:
        _reject_options({"--frame-number": frame_number is not None}, "needs --frame")
    if flow.suffix.lower() not in _FIELD_SUFFIXES:
        field_options = {"--pair": pair is not None, "--mean": mean, "--color": color, "--streamlines": streamlines}
        _reject_options(
            field_options | {"--subtract-mean": subtract_mean, "--limit": limit is not None},
            "is for a field from `solune measure`",
        )
        _show_flow(flow, output, radius, legend, arrows, frame, frame_number, overwrite)
        return
    _reject_options({"--radius": radius, "--legend": legend is not None}, "is for flow files; a field has --limit")
    _reject_options({"--arrows": arrows and streamlines}, "and --streamlines exclude each other")
    _reject_options({"--mean": mean and pair is not None}, "and --pair exclude each other")

    from solune.analysis.fields import draw_field

    draw_field(
        flow,
        output,
        pair=None if mean else "auto" if pair is None else pair,
        color=color,
        arrows=arrows,
        streamlines=streamlines,
        subtract_mean=subtract_mean,
        limit=limit,
        frame=frame,
        frame_number=frame_number,
        overwrite=overwrite,
    )
    print_message(f"Wrote {output}")


def _reject_options(values: dict[str, object], reason: str) -> None:
    """Raise `SoluneError` with `reason` for the first option in `values` that is set."""
    for option, value in values.items():
        if value:
            raise SoluneError(f"{option}: {reason}")


def _show_flow(
    flow: Path,
    output: Path,
    radius: float | None,
    legend: bool | None,
    arrows: bool,
    frame: Path | None,
    frame_number: int | None,
    overwrite: bool,
) -> None:
    if legend and frame:
        raise SoluneError("--legend: explains colors, and --frame draws none; leave one of them out")

    from solune.formats.flow import read_flow
    from solune.formats.images import write_image
    from solune.jobs.outputs import check_outputs
    from solune.visualization.background_frame import read_background_frame
    from solune.visualization.flow_image import draw_flow

    vectors = read_flow(flow)
    pixels = None
    if frame:
        default_index = int(flow.stem) if flow.stem.isdecimal() else 0  # a video's results are named after their frame
        pixels, frame_number = read_background_frame(
            frame, vectors.shape[:2], frame_number, default_index=default_index
        )
    check_outputs([output], [flow, frame] if frame else [flow], overwrite)
    flow_image = draw_flow(vectors, pixels, radius, arrows, legend=legend is not False)
    write_image(output, flow_image.image)

    notes = []
    if flow_image.radius:
        notes.append(f"full color at {flow_image.radius:.4g} px")
    if flow_image.arrow_gain:
        notes.append(f"arrows at {flow_image.arrow_gain:g} times their length")
    if frame_number is not None:
        notes.append(f"over frame {frame_number}")
    print_message(f"Wrote {output} ({', '.join(notes)})")
