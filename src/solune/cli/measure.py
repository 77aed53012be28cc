"""`solune measure`: a velocity, displacement or strain field in physical units."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from solune.cli.console import print_message
from solune.cli.job_command import job_command
from solune.cli.options import Sources
from solune.errors import SoluneError

if TYPE_CHECKING:
    from solune.analysis.fields import Measurement

_OUTLIER_NOTES = {
    "keep": "kept in u and v, excluded elsewhere",
    "drop": "set to NaN",
    "replace": "replaced if possible",
}


@job_command("Measure", polish=True, hold_still=False)
def measure(
    sources: Sources,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FIELD", help="A .nc, .csv or .vtk file, or a GeoTIFF .tif.")
    ],
    pixel_size: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="Such as 50um, 20px/mm or 0.3x0.4mm; else the file's.")
    ] = None,
    interval: Annotated[
        str | None, typer.Option(metavar="TIME", help="From frame to frame, such as 2ms or 500Hz; else the file's.")
    ] = None,
    pair_interval: Annotated[
        str | None, typer.Option(metavar="TIME", help="From one double exposure to the next, such as 15Hz.")
    ] = None,
    dates: Annotated[
        str | None, typer.Option(metavar="LIST", help="Each frame's date: 1953,1970-08-21, a text file, or 'names'.")
    ] = None,
    units: Annotated[
        str | None, typer.Option(metavar="UNIT", help="Of the vectors, such as m/yr, um/min or mm.")
    ] = None,
    grid: Annotated[int, typer.Option(metavar="PX", help="The distance between vectors; 1 is every pixel.")] = 8,
    outliers: Annotated[
        Literal["keep", "drop", "replace"], typer.Option(help="Keep flagged vectors, set them to NaN, or replace them.")
    ] = "drop",
    background: Annotated[
        Literal["none", "mean", "min"] | None, typer.Option(help="Subtract each pixel's mean or minimum over time.")
    ] = None,
    stable: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="Not black on stable ground, whose motion is subtracted.")
    ] = None,
    reference: Annotated[
        int | None, typer.Option(metavar="N", help="Measure displacement and strain from frame N, not velocity.")
    ] = None,
    strain_window: Annotated[
        float | None, typer.Option(metavar="PX", help="The side of the strain fit's window.", show_default="36")
    ] = None,
    regions: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="An image with a gray value or a color for each region.")
    ] = None,
    name: Annotated[
        list[str] | None, typer.Option(metavar="LABEL=NAME", help="Name a region, as in 1=jet or '#ff0000=wall'.")
    ] = None,
    series: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The regions' means against time, as .csv or a figure.")
    ] = None,
    **options: Any,
) -> None:
    """Measure velocity, or displacement and strain, in physical units with y up. An interrupted run resumes."""
    options |= {"pixel_size": pixel_size, "interval": interval, "pair_interval": pair_interval, "dates": dates}
    options |= {"units": units, "grid": grid, "outliers": outliers, "background": background, "stable": stable}
    options |= {"reference": reference, "strain_window": strain_window}
    options |= {"regions": regions, "names": _parse_region_names(name), "series": series or ()}

    from solune.analysis import fields

    _print_summary(fields.measure(sources, output, **options))


def _print_summary(result: "Measurement") -> None:
    from solune.jobs.job import format_names

    description = result.description
    rows, columns = description.shape
    print_message(f"Vectors: {rows}×{columns} of {description.quantity}, in {description.units}, with y and v up")
    print_message(f"Flagged: {100 * result.flagged_fraction:.1f} % ({_OUTLIER_NOTES[description.outliers]})")
    if result.duplicate_frames:
        print_message(
            f"Duplicated frames, whose pairs are flagged: {format_names(list(map(str, result.duplicate_frames)))}"
        )
    if result.stable:
        import numpy as np

        offsets, residuals = (
            np.hypot(result.stable["offset_u"], result.stable["offset_v"]),
            result.stable["stable_residual"],
        )
        bound = "up to " if len(offsets) > 1 else ""
        offset, residual = (
            f"{bound}{np.fmax.reduce(values):.3g} {description.units}" for values in (offsets, residuals)
        )
        print_message(f"Stable ground: subtracted an offset of {offset}; the rms residual is {residual}")
        if missing_count := np.isnan(residuals).sum():
            print_message(f"Stable ground has no valid vector at {missing_count} times, which are flagged entirely")
    print_message(f"Wrote {', '.join(map(str, result.files))}")


def _parse_region_names(entries: list[str] | None) -> dict[str, str]:
    names: dict[str, str] = {}
    for entry in entries or ():
        label, _, name = entry.partition("=")
        if not name.strip() or label in names:
            raise SoluneError(f"--name: expected LABEL=NAME such as 1=jet, once for each label, got {entry!r}")
        names[label] = name
    return names
