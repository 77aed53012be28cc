"""`solune flow`: from footage to flow files, color images or a color video."""

from typing import Annotated, Any, Literal

import typer

from solune.cli.console import print_message
from solune.cli.job_command import fail_if_skipped, job_command
from solune.cli.options import Fps, Radius, Sources
from solune.torchrun import is_main_process


@job_command("Flow")
def flow(
    sources: Sources,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="OUT", help="A directory/, a video, an .h5, or one pair's file.")
    ],
    format: Annotated[
        Literal["flo", "kitti", "pfm", "flo5", "npy", "exr", "compact", "color"] | None,
        typer.Option(help="By default from OUT's suffix: a directory gets flo, .h5 is compact, and .png is color."),
    ] = None,
    backward: Annotated[bool, typer.Option("--backward", help="Also write the backward flow.")] = False,
    occlusion: Annotated[bool, typer.Option("--occlusion", help="Also write an occlusion mask.")] = False,
    confidence: Annotated[bool, typer.Option("--confidence", help="Also write a confidence map.")] = False,
    uncertainty: Annotated[bool, typer.Option("--uncertainty", help="Also write the uncertainty in px.")] = False,
    radius: Radius = None,
    fps: Fps = None,
    three_frames: Annotated[
        bool,
        typer.Option("--three-frames", help="Fill occluded pixels from the previous frame, in up to twice the time."),
    ] = False,
    **options: Any,
) -> None:
    """Estimate flow on two images or on footage. An interrupted run resumes when it is started again."""
    from solune.jobs.flow.job import write_results

    extra_fields: dict[str, Any] = {"backward": backward, "occlusion": occlusion, "confidence": confidence}
    extra_fields["uncertainty"] = uncertainty
    options |= {"format": format, "radius": radius, "fps": fps, "three_frames": three_frames}
    summary = write_results(sources, output, distributed=True, **extra_fields, **options)
    if not is_main_process():
        return  # if this rank failed too, torchrun would stop rank 0 before that has listed the skipped files
    field_names = ", ".join(field for field, is_requested in extra_fields.items() if is_requested)
    message = f"Wrote {summary.output} with {field_names}" if field_names else f"Wrote {summary.output}"
    print_message(f"{message} (full color at {summary.radius:.4g} px)" if summary.radius else message)
    fail_if_skipped(summary.skipped)
