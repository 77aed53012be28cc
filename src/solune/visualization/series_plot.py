"""A figure of the means of regions against time."""

from pathlib import Path

import numpy as np

from solune.visualization.figures import create_figure, save_figure
from solune.visualization.readable_units import choose_readable_unit, parse_start_date

_LINE_STYLES = ("-", "--")
_COLOR_COUNT = 10  # in Matplotlib's cycle
_MAX_LEGEND_ENTRIES = _COLOR_COUNT * len(_LINE_STYLES)  # more lines than this cannot be distinguished
_MAX_MARKED_TIMES = 60
_LABELS = {"u": "u, to the right", "v": "v, upwards"}


def plot_series(
    path: Path,
    times: np.ndarray,
    time_unit: str,
    curves: dict[str, np.ndarray],
    unit: str,
    names: list[str],
    interval: float,
) -> None:
    """Save a figure with one panel for each variable, and in it one line for each region.

    Args:
        path: The output file.
        times: T values.
        time_unit: Their unit, which may be "seconds since DATE".
        curves: T×K values by variable name.
        unit: The unit of all `curves`. "1", of strain, is drawn as percent.
        names: Of the K regions.
        interval: The time between frames; see `choose_readable_unit`.
    """
    figure = create_figure(8, 2.2 * len(curves))
    panels = figure.subplots(len(curves), sharex=True, squeeze=False)[:, 0]
    if start_date := parse_start_date(time_unit):
        times, time_label = np.datetime64(start_date) + (1e6 * times).astype("timedelta64[us]"), "date"
    else:
        time_factor, time_unit = choose_readable_unit(times.max(), time_unit)
        times, time_label = times * time_factor, f"time ({time_unit})"
    magnitude = max(np.abs(np.nan_to_num(values)).max() for values in curves.values())
    factor, unit = (100, "%") if unit == "1" else choose_readable_unit(magnitude, unit, interval)
    for panel, (name, values) in zip(panels, curves.items(), strict=True):
        panel.axhline(0, color="0.6", linewidth=0.6)
        lines = panel.plot(times, values * factor, marker="." if len(times) <= _MAX_MARKED_TIMES else "")
        for index, line in enumerate(lines):
            line.set_linestyle(_LINE_STYLES[index // _COLOR_COUNT % len(_LINE_STYLES)])
        panel.set_ylabel(f"{_LABELS.get(name, name.replace('_', ' '))} ({unit})")
        panel.grid(color="0.92")
    panels[-1].set_xlabel(time_label)
    if len(names) <= _MAX_LEGEND_ENTRIES:
        legend = figure.legend(lines, names, loc="outside right upper", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)  # dollar signs in a name are not TeX
    save_figure(path, figure)
