"""`draw_field`: a figure of a field file."""

from datetime import timedelta
from pathlib import Path
from typing import Literal

import numpy as np

from solune.analysis.fields.derivatives import compute_divergence, compute_vorticity
from solune.analysis.fields.files import read_field
from solune.analysis.fields.files.content import Field
from solune.analysis.fields.outliers import is_usable
from solune.errors import SoluneError, check_positive
from solune.files import PathLike
from solune.jobs.outputs import check_outputs
from solune.visualization.background_frame import read_background_frame
from solune.visualization.field_plot import ScalarField, VectorField, plot_field
from solune.visualization.figures import check_figure_path
from solune.visualization.readable_units import format_date, format_quantity, parse_start_date


def draw_field(
    path: PathLike,
    output: PathLike,
    *,
    pair: int | Literal["auto"] | None = "auto",
    color: str | None = None,
    arrows: bool = False,
    streamlines: bool = False,
    subtract_mean: Literal["space", "time"] | None = None,
    limit: float | None = None,
    frame: PathLike | None = None,
    frame_number: int | None = None,
    overwrite: bool = False,
) -> None:
    """Draw one time of a field that `measure` wrote, or its mean flow. Flagged vectors are left blank.

    Args:
        path: The field's file.
        output: A .png, .jpg, .tif, .pdf or .svg file.
        pair: The index on the time axis, or None for the mean flow. "auto" is the first pair of a velocity field, and
            the last frame of a displacement field.
        color: The variable that the colors show, such as "vorticity", "uncertainty" or "strain_yy"; or "displacement",
            or with the mean flow "fluctuation". Default: "speed" or "strain_major".
        arrows: Whether to draw arrows over a displacement field. A velocity field always has them.
        streamlines: Whether to draw streamlines instead of arrows.
        subtract_mean: Subtract the mean over "space", which shows the vortices that a stream carries, or over "time",
            which leaves the fluctuations.
        limit: The end of the color bar, in the file's unit.
        frame: An image, video or stack to draw over.
        frame_number: The frame of it to use. Default: the pair's first frame, or the reference frame.
        overwrite: Whether to replace an existing `output`.

    Raises:
        SoluneError: An argument does not fit the field, or `output` exists.
    """
    path, output = Path(path).expanduser(), Path(output).expanduser()
    check_figure_path(output)
    check_positive("limit", limit)
    field = read_field(path, 0 if pair == "auto" else pair)
    description = field.description
    is_velocity = description.quantity == "velocity"
    if pair == "auto" and not is_velocity:
        field = read_field(path, -1)
    u, v = _get_usable_vectors(field)
    if subtract_mean == "time":
        if field.time is None:
            raise SoluneError("`subtract_mean`: time would leave nothing of the mean flow; choose a `pair`")
        mean_u, mean_v = _get_usable_vectors(read_field(path, None))
        u, v = u - mean_u, v - mean_v
    if np.isnan(u).all():
        raise SoluneError("has no valid vector to draw at this time", path)
    if subtract_mean == "space":
        u, v = u - np.nanmean(u), v - np.nanmean(v)
    elif subtract_mean not in (None, "time"):
        raise SoluneError(f"`subtract_mean`: expected space or time, got {subtract_mean!r}")
    scalars = _select_scalars(color or ("speed" if is_velocity else "strain_major"), field, u, v)

    image = None
    if frame is not None:
        size, own_number = (description.frame_height, description.frame_width), description.reference_frame
        image, _ = read_background_frame(frame, size, frame_number, field.frame if own_number is None else own_number)
    check_outputs([output], [path] if frame is None else [path, frame], overwrite)
    vectors = VectorField(
        *(description.x, description.y, u, v, description.units),
        *(description.cell_size, description.extent, description.coordinate_unit),
        is_map=description.map_transform is not None,
        interval=description.interval,
    )
    style = "streamlines" if streamlines else "arrows" if arrows or is_velocity else None
    title = _format_title(field) + (f", less the mean over {subtract_mean}" if subtract_mean else "")
    plot_field(output, vectors, scalars, title, style, limit, image)


def _get_usable_vectors(field: Field) -> tuple[np.ndarray, np.ndarray]:
    if field.time is None:
        return field.arrays["u_mean"], field.arrays["v_mean"]
    is_shown = is_usable(field.arrays["flag"])
    return np.where(is_shown, field.arrays["u"], np.nan), np.where(is_shown, field.arrays["v"], np.nan)


def _select_scalars(color: str, field: Field, u: np.ndarray, v: np.ndarray) -> ScalarField:
    """Return the values that `color` names. Those that follow from the vectors are computed from `u` and `v`."""
    description, arrays = field.description, field.arrays
    units, steps = description.units, description.steps
    choices = {"speed" if description.quantity == "velocity" else "displacement": (np.hypot(u, v), units, False)}
    choices |= {"u": (u, units, True), "v": (v, units, True)}
    if description.quantity == "velocity":
        choices["vorticity"] = (compute_vorticity(u, v, steps), description.get_unit("vorticity"), True)
        choices["divergence"] = (compute_divergence(u, v, steps), description.get_unit("divergence"), True)
    if field.time is None:
        choices["fluctuation"] = (np.hypot(arrays["u_std"], arrays["v_std"]), units, False)
    for name, values in arrays.items():
        if name.startswith("strain_") or name in ("uncertainty", "mean_uncertainty", "correlation"):
            choices[name.removeprefix("mean_")] = (values, description.get_unit(name), name.startswith("strain_"))
    if color not in choices:
        hint = "; fluctuation is drawn with --mean" if color == "fluctuation" else ""
        raise SoluneError(f"`color`: expected one of {', '.join(choices)}, got {color!r}{hint}")
    return ScalarField("rms fluctuation" if color == "fluctuation" else color.replace("_", " "), *choices[color])


def _format_title(field: Field) -> str:
    description, unit = field.description, field.description.time_axis_unit
    if field.time is None:
        return f"mean of {description.pairs} pairs"
    if start_date := parse_start_date(unit):
        offsets = (
            (-field.interval / 2, field.interval / 2) if description.quantity == "velocity" and field.interval else (0,)
        )
        return " to ".join(format_date(start_date + timedelta(seconds=field.time + offset)) for offset in offsets)
    return f"t = {format_quantity(field.time, unit)}" if unit == "s" else f"{unit} {field.time:.10g}"
