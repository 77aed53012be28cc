"""A figure of a vector field: arrows or streamlines over a scalar, with axes in physical units and a color bar."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.visualization.figures import create_figure, save_figure
from solune.visualization.frames import frame_to_rgb8
from solune.visualization.readable_units import choose_readable_unit

MAX_ARROWS_PER_SIDE = 36
COLOR_LIMIT_PERCENTILE = 99.8  # so that a few outliers do not desaturate all other values
_LONGER_SIDE = 6.5  # inches
_MARGINS = (1.7, 0.9)  # inches, for the labels and the color bar
_NO_DATA_COLOR = "0.8"
_OVERLAY_OPACITY = 0.75  # of the colors over a frame


@dataclass(frozen=True, eq=False)
class VectorField:
    """R×C vectors at evenly spaced `x` and `y`, with y up. NaN is left blank."""

    x: np.ndarray
    y: np.ndarray
    u: np.ndarray
    v: np.ndarray
    unit: str  # of `u` and `v`
    cell_size: tuple[float, float]
    extent: tuple[float, float, float, float]  # the frame's left, right, bottom and top
    coordinate_unit: str
    is_map: bool = False
    interval: float = 0  # between frames; see `choose_readable_unit`


@dataclass(frozen=True, eq=False)
class ScalarField:
    """The R×C values that the colors show."""

    name: str
    values: np.ndarray
    unit: str
    is_signed: bool = False


def plot_field(
    path: Path,
    field: VectorField,
    scalars: ScalarField,
    title: str = "",
    style: str | None = "arrows",
    limit: float | None = None,
    frame: np.ndarray | None = None,
) -> None:
    """Save a figure of a field.

    Args:
        path: The output file.
        field: The vectors.
        scalars: The colors. Strain is drawn in percent.
        title: The text above the axes.
        style: "arrows", "streamlines", or None to draw only the colors.
        limit: The end of the color bar, in the unit of `scalars`. By default it fits the values.
        frame: An image to draw over. The arrows or streamlines, if there are any, then carry the colors.
    """
    if style == "streamlines" and min(field.u.shape) < 2:
        raise SoluneError("`streamlines`: needs a grid of at least 2×2 vectors")
    left, right, bottom, top = field.extent
    longer_side = max(right - left, top - bottom)
    length_factor, length_unit = choose_readable_unit(1 if field.is_map else longer_side, field.coordinate_unit)
    extent, x, y = np.multiply(field.extent, length_factor), field.x * length_factor, field.y * length_factor
    cell_size = np.multiply(field.cell_size, length_factor)
    width, height = (side * _LONGER_SIDE / longer_side for side in (right - left, top - bottom))
    figure = create_figure(max(width, 2.5) + _MARGINS[0], max(height, 1.5) + _MARGINS[1])
    axes = figure.subplots()

    from matplotlib.cm import ScalarMappable

    has_colored_vectors = frame is not None and style is not None
    limit = limit or _compute_robust_maximum(scalars.values)
    is_strain = scalars.unit == "1" and scalars.is_signed
    factor, unit = (100, "%") if is_strain else choose_readable_unit(limit, scalars.unit, field.interval)
    values = np.ma.masked_invalid(scalars.values * factor)
    colors = _choose_colors(values, limit * factor, scalars.is_signed, style, has_colored_vectors)
    if frame is not None:
        axes.imshow(frame_to_rgb8(frame) // (2 if has_colored_vectors else 1), extent=extent)
    if not has_colored_vectors:
        covered = (extent[0], x[-1] + cell_size[0] / 2, extent[2], y[-1] + cell_size[1] / 2)
        opacity = 1 if frame is None else _OVERLAY_OPACITY
        axes.imshow(values, origin="lower", extent=covered, interpolation="nearest", alpha=opacity, **colors)
    vector_colors = colors if has_colored_vectors else {}
    if style == "streamlines":
        color = values if has_colored_vectors else "black"
        axes.streamplot(x, y, field.u, field.v, density=1.4, linewidth=0.7, arrowsize=0.8, color=color, **vector_colors)
    elif style == "arrows":
        _draw_arrows(axes, x, y, cell_size, field, [values] if has_colored_vectors else [], vector_colors)

    is_above, is_below = (values > colors["norm"].vmax).any(), (values < colors["norm"].vmin).any()
    extend = "both" if is_above and is_below else "max" if is_above else "min" if is_below else "neither"
    label = scalars.name if unit == "1" else f"{scalars.name} ({unit})"
    figure.colorbar(ScalarMappable(**colors), ax=axes, label=label, extend=extend)
    x_name, y_name = ("east", "north") if field.is_map else ("x", "y")
    axes.set(xlim=extent[:2], ylim=extent[2:], xlabel=f"{x_name} ({length_unit})", ylabel=f"{y_name} ({length_unit})")
    if field.is_map:
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.locator_params(axis="x", nbins=max(2, round(width)))
    axes.set_facecolor(_NO_DATA_COLOR)
    axes.set_title(title, loc="left", fontsize="medium")
    save_figure(path, figure)


def _choose_colors(values: Any, limit: float, is_signed: bool, style: str | None, on_dark: bool) -> dict[str, Any]:
    """Return Matplotlib's `norm` and `cmap` for `values` up to `limit`. `on_dark` is for lines on a dimmed frame."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap, Normalize

    # Black vectors need a map without dark colors. Without vectors, values of mostly one sign use the whole map.
    if style is None and np.ma.mean(values < 0) < 0.05:
        name, start, stop, is_signed = "viridis", 0.0, 1.0, False
    elif is_signed:
        name, start, stop = "RdBu_r", 0.08, 0.92
    else:
        name, start, stop = ("plasma", 0.3, 1) if on_dark else ("YlGnBu", 0, 0.75)
    color_map = ListedColormap(colormaps[name](np.linspace(start, stop, 256)))
    return {"norm": Normalize(-limit if is_signed else 0, limit), "cmap": color_map}


def _draw_arrows(
    axes: Any, x: np.ndarray, y: np.ndarray, cell_size: np.ndarray, field: VectorField, values: list, colors: dict
) -> None:
    """Draw evenly spaced arrows, the longest about as long as their spacing, and a key. `values` may color them."""
    distance = max(max(np.ptp(x), np.ptp(y)) / MAX_ARROWS_PER_SIDE, *cell_size)
    column_step, row_step = (math.ceil(distance / side) for side in cell_size)
    rows, columns = np.s_[row_step // 2 :: row_step], np.s_[column_step // 2 :: column_step]
    max_magnitude = _compute_robust_maximum(np.hypot(field.u, field.v))
    scale = max_magnitude / max(cell_size * (column_step, row_step))
    arrays = (array[rows, columns] for array in (field.u, field.v, *values))
    geometry = {
        "angles": "xy",
        "scale_units": "xy",
        "scale": scale,
        "units": "inches",
        "width": 0.015,
        "pivot": "middle",
    }
    arrows = axes.quiver(x[columns], y[rows], *arrays, **geometry, **colors)

    factor, unit = choose_readable_unit(max_magnitude, field.unit, field.interval)
    key_magnitude = float(f"{max_magnitude * factor:.1g}")
    axes.apply_aspect()
    key = axes.quiverkey(
        arrows, 0.95, 1, key_magnitude / factor, f"{key_magnitude:g} {unit}", labelpos="W", color="black"
    )
    key.Y += 0.13 / (axes.get_position().height * axes.figure.get_figheight())  # 0.13 inches above the axes


def _compute_robust_maximum(values: np.ndarray) -> float:
    """Return the `COLOR_LIMIT_PERCENTILE` of the magnitudes of `values`, or 1 if that is zero or undefined."""
    magnitudes = np.abs(values[~np.isnan(values)])
    return (float(np.percentile(magnitudes, COLOR_LIMIT_PERCENTILE)) if magnitudes.size else 0.0) or 1.0
