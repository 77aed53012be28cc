"""The job behind `solune view`: from footage or stored results to an HTML file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from solune.errors import SoluneError, check_positive
from solune.files import PathLike
from solune.footage.file_footage import SkippedInput
from solune.footage.sequences import format_count
from solune.jobs.job import Job
from solune.jobs.options import OPTIONS, JobOptions, ProgressCallback
from solune.viewer.decimation import SizeBudget
from solune.viewer.encoding import BAND_ROWS, get_quantization_steps
from solune.viewer.page import RESERVED_BYTES, write_page
from solune.viewer.selection import Selection, select_pairs
from solune.viewer.sources import (
    EstimateFunction,
    FootageSource,
    PairSource,
    ResultsSource,
    is_results_path,
    make_labels,
)
from solune.visualization.color import MIN_RADIUS, colorize

if TYPE_CHECKING:
    from solune.estimator import Estimator

MEGABYTE = 1_000_000
DEFAULT_MAX_SIZE = 100  # megabytes
_UNLIMITED_SIZE = 1e9  # megabytes; larger limits are clamped, since their byte count could overflow a float
_MAX_PANES = 2
_RADIUS_PERCENTILE = 90  # of the pairs' radii, so that a few fast pairs do not desaturate the rest
_HUE_INTERVALS = 54  # the color wheel is linear within each
_DEFAULT_PLAYBACK_RATE = 12  # pairs per second, if the footage has no frame rate
# The shared options that are accepted with stored results. All others require footage.
_RESULTS_OPTIONS = {"frames", "sequence", "device", "precision", "overwrite", "on_message", "on_progress"}


@dataclass(frozen=True)
class ViewSummary:
    """The result of `write_view`."""

    output: Path
    pair_count: int  # on the page
    megabytes: float
    notes: list[str]  # on decimation and omitted pairs; the page shows them too
    skipped: list[SkippedInput]  # each file that could not be read, with the reason


def write_view(
    sources: Any,
    output: PathLike,
    *,
    weights: "PathLike | Estimator | Sequence[PathLike | Estimator] | None" = None,
    radius: float | None = None,
    max_size: float = DEFAULT_MAX_SIZE,
    **options: Any,
) -> ViewSummary:
    """Write a self-contained HTML page that shows flow, as `solune view` does.

    Args:
        sources: Footage as paths or frames; or one or two stored results, each a directory or a compact file.
        output: The .html file.
        weights: The weights or estimator for footage, or a list of two to compare. The default is "lite".
        radius: The flow magnitude in px that has full saturation at first. By default it fits nine pairs in ten.
        max_size: The size limit of the page in megabytes. Pairs and vectors are decimated to meet it.
        **options: The shared options; see `JobOptions`.

    Returns:
        A summary. An unreadable file among others does not raise, but is listed in its `skipped`.

    >>> import tempfile
    >>> from solune.sample import FRAMES
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     summary = write_view(FRAMES, f"{directory}/view.html", scale=0.25, max_size=1)
    >>> summary.pair_count, summary.megabytes < 1
    (1, True)
    """
    job = Job(cast(JobOptions, options))
    output = Path(output).expanduser()
    weights_list = list(weights) if isinstance(weights, list | tuple) else [weights or job.options["weights"]]
    _check_options(output, len(weights_list), radius, max_size)

    source: PairSource
    if results_paths := _find_results(sources):
        _check_results_options(job, weights is not None, results_paths[0])
        source = ResultsSource(results_paths, job.options["sequence"], job.options["frames"], job.report_message)
    else:
        footage = job.open_footage(sources, skip_bad=True)
    job.add_inputs(*results_paths, *weights_list)
    with job.open_outputs() as outputs:
        staged_path = outputs.add_file(output)
        if not results_paths:
            labels = make_labels([_get_weights_name(pane_weights) for pane_weights in weights_list])
            source = FootageSource(footage, labels, [_load_estimator(job, pane) for pane in weights_list])
        selection, notes = write_source(source, staged_path, radius, max_size, job.report_progress)
    return ViewSummary(output, len(selection.pairs), output.stat().st_size / MEGABYTE, notes, selection.skipped)


def write_source(
    source: PairSource, path: Path, radius: float | None, max_size: float, on_progress: ProgressCallback
) -> tuple[Selection, list[str]]:
    """Write the pairs of `source` to the page `path`, and return the selected pairs and the page's notes.

    `radius`, `max_size` and `on_progress` are those of `write_view`.
    """
    byte_count = int(min(max_size, _UNLIMITED_SIZE) * MEGABYTE) - RESERVED_BYTES
    selection = select_pairs(source, SizeBudget(byte_count, len(source.locations), len(source.labels)), on_progress)
    notes = _build_notes(source, selection)
    write_page(path, _build_metadata(source, selection, notes, radius), selection.pairs)
    return selection, notes


def _check_options(output: Path, weights_count: int, radius: float | None, max_size: float) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise SoluneError("the name of a page must end in .html", output)
    if not 1 <= weights_count <= _MAX_PANES:
        raise SoluneError(f"`weights`: expected one or two, got {weights_count}")
    check_positive("radius", radius)
    if not max_size >= 1:
        raise SoluneError(f"`max_size`: expected at least 1 megabyte, got {max_size}")


def _find_results(sources: Any) -> list[Path]:
    """Return `sources` as paths if they are stored results, or an empty list if they are footage."""
    items = sources if isinstance(sources, list | tuple) else [sources]
    paths = [Path(item).expanduser() for item in items if isinstance(item, str | os.PathLike)]
    if not any(map(is_results_path, paths)):
        return []
    for path in paths:
        if not is_results_path(path):
            raise SoluneError("holds no results; give either footage, or results, which record their footage", path)
    if len(paths) > _MAX_PANES:
        raise SoluneError(f"expected one or two results, got {len(paths)}; for many clips, name their directory")
    return paths


def _check_results_options(job: Job, has_weights: bool, path: Path) -> None:
    """Raise if an option that requires footage was given with the stored results at `path`."""
    frames = job.options["frames"]
    is_given = {"weights": has_weights, "stride": frames is not None and frames.step not in (None, 1)}
    for name, value in job.options.items():
        default = OPTIONS[name].default
        is_default = value is None if default is None else value == default
        if is_given.get(name) or not (is_default or name in _RESULTS_OPTIONS):
            raise SoluneError(f"holds results, but `{name}` applies only to footage", path)


def _get_weights_name(weights: Any) -> PathLike:
    return weights if isinstance(weights, str | os.PathLike) else weights.info.origin.removesuffix(" (bundled)")


def _load_estimator(job: Job, weights: Any) -> EstimateFunction:
    return partial(job.load_estimator(weights), backward=True, **job.get_estimation_options())


def _build_notes(source: PairSource, selection: Selection) -> list[str]:
    notes = []
    if selection.interval > 1:
        notes.append(
            f"Decimated in time: one pair in {selection.interval} is shown, "
            f"{len(selection.pairs)} of {len(source.locations)}. "
            "Each has the flow between its own two frames. For all pairs of a part, use --frames or --sequence."
        )
    if (spacing := max(pair.metadata["spacing"] for pair in selection.pairs)) > 1:
        notes.append(
            f"Decimated in space: large frames keep one vector in up to {spacing}×{spacing} pixels. "
            "The readout names the pixel that it belongs to, and is in pixels of the full frame."
        )
    if not all(pair.metadata["frames"] for pair in selection.pairs):
        notes.append("Flow is shown without its frames where the footage cannot be found or has changed.")
    if selection.skipped:
        notes.append(f"Left out: pairs of {format_count(len(selection.skipped), 'file')} that could not be read.")
    return notes + source.notes


def _build_metadata(source: PairSource, selection: Selection, notes: list[str], radius: float | None) -> dict[str, Any]:
    """Return the values for the page's script, apart from those of each pair."""
    radii = [pair.radius for pair in selection.pairs if pair.radius] or [MIN_RADIUS]
    return {
        "labels": source.labels,
        "notes": notes,
        "radius": radius or float(f"{np.percentile(radii, _RADIUS_PERCENTILE):.2g}"),
        "rate": float(source.frame_rate or _DEFAULT_PLAYBACK_RATE),
        "interval": selection.interval,
        "steps": get_quantization_steps(selection.flow_step),
        "bandRows": BAND_ROWS,
        "wheel": _sample_color_wheel(),
    }


def _sample_color_wheel() -> list[list[int]]:
    """Return the fully saturated colors of `colorize` as RGB, for one clockwise turn from the positive x axis."""
    angles = np.linspace(0, 2 * np.pi - 1e-5, _HUE_INTERVALS + 1)
    unit_vectors = np.dstack([np.cos(angles), np.sin(angles)])
    return colorize(unit_vectors, radius=1 + 1e-5)[0].tolist()  # the margins absorb rounding at 2π and at the radius
