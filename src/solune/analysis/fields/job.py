"""`measure`: from footage to a field on disk."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack, get_args

import numpy as np

from solune.analysis.fields import files
from solune.analysis.fields.background import MIN_BACKGROUND_FRAMES, BackgroundMethod
from solune.analysis.fields.conversion import FieldConverter
from solune.analysis.fields.estimation import FieldEstimation, order_from_reference, reduce_default_iterations
from solune.analysis.fields.files.content import Description, FieldContent, TimeAxis, escape_surrogates
from solune.analysis.fields.files.series import write_region_series
from solune.analysis.fields.grid import Grid
from solune.analysis.fields.journal import JOURNAL_VERSION, Journal
from solune.analysis.fields.outliers import OutlierTreatment
from solune.analysis.fields.recording import Recording, open_recording
from solune.analysis.fields.regions import read_regions
from solune.analysis.fields.resolution import estimate_resolution
from solune.analysis.fields.sampling import Arrays, FieldSampler, find_stable_cells
from solune.analysis.fields.scales import Scales, choose_scales
from solune.analysis.fields.strain import DEFAULT_STRAIN_WINDOW, MIN_STRAIN_WINDOW
from solune.analysis.fields.units import choose_units
from solune.errors import SoluneError
from solune.files import PathLike, to_path_list
from solune.footage import check_mask, load_mask
from solune.jobs.job import Job
from solune.jobs.options import JobOptions
from solune.visualization.figures import check_figure_path


@dataclass(frozen=True, eq=False)
class Measurement:
    """The summary of a `measure` run. The vectors are in `files[0]`, which `read_field` or xarray opens."""

    files: list[Path]
    description: Description  # the units, the scales and their sources, and the grid's `x` and `y`
    statistics: Arrays  # R×C each, such as u_mean, u_std and mean_uncertainty; empty for displacements
    times: np.ndarray  # of each pair, or of each frame for displacements
    regions: dict[str, Arrays]  # by a region's name, its means and coverage at each of those times
    stable: Arrays  # offset_u, offset_v and stable_residual at each of those times; empty without `stable`
    flagged_fraction: float  # of the vectors that have data
    duplicate_frames: list[int]  # the numbers of the frames that repeat the one before


def measure(
    footage: Any,
    output: PathLike,
    *,
    pixel_size: str | None = None,
    interval: str | None = None,
    pair_interval: str | None = None,
    dates: Any = None,
    units: str | None = None,
    grid: int = 8,
    outliers: OutlierTreatment = "drop",
    background: BackgroundMethod | None = None,
    stable: Any = None,
    reference: int | None = None,
    strain_window: float | None = None,
    regions: Any = None,
    names: Mapping[Any, str] | None = None,
    series: PathLike | Sequence[PathLike] = (),
    **options: Unpack[JobOptions],
) -> Measurement:
    """Write the velocity field of footage, or its displacement and strain. An interrupted call resumes when repeated.

    Args:
        footage: One path, several paths, or a list or an array of frames.
        output: A .nc, .csv or .vtk file or, for georeferenced frames, a .tif file.
        pixel_size: Such as "50um", "20px/mm" or "0.3x0.4mm". Default: the footage's own.
        interval: From one stored frame to the next, such as "2ms" or "500Hz". Default: the footage's own.
        pair_interval: From one double exposure to the next. It only sets the time axis.
        dates: The date of each frame, as a sequence or a text file, or "names" to read them from the file names.
        units: Of the vectors, such as "m/yr" or, with `reference`, "mm". Default: m and s, if the scales are known.
        grid: The distance between vectors, in px.
        outliers: Whether flagged vectors are kept as measured, set to NaN, or replaced from their neighbors.
        background: Subtract each pixel's "mean" or "min" over time, or "none". The default is "none", but raises if a
            static pattern hides a motion.
        stable: An image or an array that is not zero on stable ground, whose median motion is subtracted.
        reference: The number of a frame. The field then has each frame's displacement from it, and the strain.
        strain_window: The side of the window of the strain fit, in px. Default: 36.
        regions: An image or an array with a label for each region whose means are computed.
        names: The names of regions, by label.
        series: Files for the regions' means against time: .csv tables or figures.
        **options: The shared options; see `JobOptions`. By default `polish` is true and `hold_still` false.

    Raises:
        SoluneError: An option is invalid or does not fit the footage, or an output exists.

    >>> import tempfile
    >>> from solune.analysis.fields import read_field
    >>> image = np.random.default_rng(0).random((16, 16)).repeat(3, axis=0).repeat(3, axis=1)
    >>> shifted = np.roll(image, -2, axis=0)  # up by 2 px, which is 1 mm
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     result = measure([image, shifted], f"{directory}/field.nc", pixel_size="0.5mm", interval="2ms")
    ...     v = read_field(f"{directory}/field.nc").arrays["v"]
    >>> v.shape, round(float(np.nanmedian(v)), 1), result.description.units
    ((6, 6), 0.5, 'm/s')
    """
    output = Path(output).expanduser()
    file_format = files.get_format(output)
    series_paths = _resolve_series_paths(output, series, regions is not None)
    _check_options(grid, outliers, background, reference, strain_window)
    job = Job(options, polish=True, hold_still=False)
    job.add_inputs(regions, stable, dates)
    recording = open_recording(job, footage, has_dates=dates is not None)
    scales = choose_scales(recording, pixel_size, interval, pair_interval, dates)
    for line in scales.format_summary():
        job.report_message(line)
    if file_format is files.geotiff and scales.georeference is None:
        raise SoluneError("a GeoTIFF field needs GeoTIFF frames with north up; write a .nc file instead", output)
    if recording.sample_count < MIN_BACKGROUND_FRAMES.get(background or "none", 0):
        raise SoluneError(f"`background`: {background} needs more than {recording.sample_count} frames or exposures")
    sampler = _create_sampler(job, recording, scales, int(grid), stable, regions, names or {})

    input_hashes = recording.hash_pairs()
    if reference is None:
        order, base_units = list(range(len(input_hashes))), f"{scales.length_unit}/{scales.time_unit}"
        time_axis = TimeAxis(scales.times, recording.frame_numbers[:, 0], scales.intervals, recording.footage.names)
    else:
        order, time_axis = _plan_displacements(recording, scales, reference)
        base_units, strain_window = scales.length_unit, strain_window or DEFAULT_STRAIN_WINDOW
        # Each frame depends on its pair towards the reference, and on all entries before it.
        input_hashes = [input_hashes[min(position - (position > order[0]), len(order) - 2)] for position in order]
    method = {"units": choose_units(units, base_units), "outliers": outliers, "background": background or "none"}
    method |= {"reference_frame": reference, "strain_window": strain_window}  # type: ignore[dict-item]

    with job.open_outputs() as outputs:
        staged_output = outputs.add_file(output, file_format.get_companion_patterns(output), resumable=True)
        staged_series = [outputs.add_file(path) for path in series_paths]
        if reference is None and job.options["polish"]:
            reduce_default_iterations(job)
        description = _describe_field(job, recording, scales, sampler.grid, len(order), method)
        work_directory = outputs.resume(output, job.create_manifest(_list_settings(description, sampler, input_hashes)))
        if (journal := Journal(work_directory, input_hashes)).is_of_other_input:
            outputs.discard_work(output, "holds results of other footage")
        job.report_resume(len(journal), len(order))
        estimation = FieldEstimation(job, recording, sampler)
        if strain_window is None:
            entries = estimation.estimate_velocities(len(journal), background)
        else:
            entries = estimation.estimate_displacements(order, journal, strain_window)
        for entry in entries:
            journal.append_entry(entry)
            job.report_progress(len(journal), len(order))

        converter = FieldConverter(journal, np.argsort(order).tolist(), description, time_axis)
        getters = converter.compute_statistics, converter.get_stable_series
        content = FieldContent(description, time_axis, iter(converter), *getters, scales.georeference)
        written = [output.with_name(path.name) for path in file_format.write_file(staged_output, content)]
        means, region_names = converter.get_region_series(), sampler.regions.names
        for path in staged_series:
            write_region_series(path, description, time_axis.times, region_names, means)
    return Measurement(
        files=[*written, *series_paths],
        description=description,
        statistics=converter.compute_statistics(),
        times=time_axis.times,
        regions={name: {key: means[key][:, index] for key in means} for index, name in enumerate(region_names)},
        stable=converter.get_stable_series(),
        flagged_fraction=converter.flagged_fraction,
        duplicate_frames=recording.frame_numbers[np.flatnonzero(converter.is_duplicate), 1].tolist(),
    )


def _resolve_series_paths(output: Path, series: PathLike | Sequence[PathLike], has_regions: bool) -> list[Path]:
    paths = [Path(path).expanduser() for path in to_path_list(series)]
    if has_regions and not paths:
        paths = [output.with_name(f"{output.stem}_regions{suffix}") for suffix in (".csv", ".png")]
    for path in paths:
        if path.suffix.lower() != ".csv":
            check_figure_path(path)
    return paths


def _check_options(
    grid: int, outliers: str, background: str | None, reference: int | None, strain_window: float | None
) -> None:
    if not isinstance(grid, int | np.integer) or grid < 1:
        raise SoluneError(f"`grid`: expected a positive integer, got {grid!r}")
    if outliers not in get_args(OutlierTreatment):
        raise SoluneError(f"`outliers`: expected keep, drop or replace, got {outliers!r}")
    if background not in (None, *get_args(BackgroundMethod)):
        raise SoluneError(f"`background`: expected none, mean or min, got {background!r}")
    if reference is None:
        if strain_window is not None:
            raise SoluneError("`strain_window`: needs `reference`, the frame from which strain is measured")
    elif not isinstance(reference, int | np.integer):
        raise SoluneError(f"`reference`: expected a frame number, got {reference!r}")
    elif background in MIN_BACKGROUND_FRAMES:
        raise SoluneError("`background`: would subtract the specimen's own pattern; omit it with `reference`")
    elif strain_window is not None and not MIN_STRAIN_WINDOW <= strain_window < np.inf:
        raise SoluneError(f"`strain_window`: expected at least {MIN_STRAIN_WINDOW} px, got {strain_window}")


def _create_sampler(
    job: Job, recording: Recording, scales: Scales, spacing: int, stable: Any, regions: Any, names: Mapping[Any, str]
) -> FieldSampler:
    """Build the grid and read the regions, after checking them and both masks against the first frame."""
    first_frame, (height, width) = recording.frame_source.first_frame, recording.frame_source.size
    if spacing > min(height, width):
        raise SoluneError(f"`grid`: {spacing} px leaves no vector in frames of {height}×{width}")
    grid, stable_cells = Grid(height, width, spacing), None
    if job.mask is not None:
        check_mask(job.mask, first_frame)
        if job.mask.all():
            raise SoluneError("`mask`: covers the whole frame; it must be black where the flow is to be measured")
    if stable is not None:
        is_stable = load_mask(stable)
        if is_stable.shape != (height, width):
            raise SoluneError("`stable`: is {}×{} but the frames are {}×{}".format(*is_stable.shape, height, width))
        if not (stable_cells := find_stable_cells(grid, is_stable)).any():
            raise SoluneError(f"`stable`: covers no grid cell of {spacing} px; it must not be black on stable ground")
    aspect = scales.pixel_size[0] / scales.pixel_size[1]
    return FieldSampler(grid, read_regions(regions, names, (height, width)), aspect, stable_cells)


def _plan_displacements(recording: Recording, scales: Scales, reference: int) -> tuple[list[int], TimeAxis]:
    """Return the order in which the frames are measured, and the time axis, which has every frame."""
    if len(recording.footage.sequences) > 1:
        raise SoluneError("`reference`: needs one sequence, and this footage is double exposures; pass --pairing chain")
    sequence = recording.footage.sequences[0]
    position = recording.frame_source.find_frame_index(reference, "`reference`")
    times = scales.times[0] - scales.intervals[0] / 2 + np.concatenate([[0], scales.intervals.cumsum()])
    names = [sequence.get_path(i).stem if isinstance(sequence.source, list) else f"{i:06}" for i in sequence.indices]
    time_axis = TimeAxis(times, np.array(sequence.indices), times - times[position], names)
    return order_from_reference(len(sequence), position), time_axis


def _describe_field(
    job: Job, recording: Recording, scales: Scales, grid: Grid, time_count: int, method: dict[str, Any]
) -> Description:
    """Return the file's description. `method` has the fields that come directly from the options."""
    polish, is_displacement = job.options["polish"], method["reference_frame"] is not None
    resolution = estimate_resolution(grid.spacing, polish, is_displacement, job.options["scale"])
    return Description(
        quantity="displacement" if is_displacement else "velocity",
        length_unit=scales.length_unit,
        time_unit=scales.time_unit,
        time_axis_unit=scales.time_axis_unit,
        pixel_width=scales.pixel_size[0],
        pixel_height=scales.pixel_size[1],
        pixel_size_source=scales.pixel_size_source,
        interval=float(f"{np.median(scales.intervals):.12g}"),
        interval_source=scales.interval_source,
        frame_width=grid.width,
        frame_height=grid.height,
        grid_spacing=grid.spacing,
        spatial_resolution=float(f"{resolution * max(scales.pixel_size):.6g}"),
        pairs=time_count,
        footage=escape_surrogates(recording.footage.name),
        weights=escape_surrogates(Path(job.estimator.info.origin).name),
        weights_sha256=job.estimator.info.sha256,
        polish="on" if polish else "off",
        **method,
        **files.geotiff.describe_map(scales.georeference),
    )


def _list_settings(description: Description, sampler: FieldSampler, input_hashes: list[str]) -> dict[str, Any]:
    """Return what determines the journal's entries, besides the shared options."""

    def hash_array(array: np.ndarray | None) -> str | None:
        return None if array is None else hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()

    has_regions = sampler.regions.pixel_counts[0] < sampler.regions.labels.size
    return {
        "journal version": JOURNAL_VERSION,
        "--grid": description.grid_spacing,
        "--reference": description.reference_frame,
        "--strain-window": description.strain_window,
        "--background": description.background,
        "background frames": None if description.background == "none" else hash_array(np.array(input_hashes, "S")),
        "--stable": hash_array(sampler.stable_cells),
        "--regions": hash_array(sampler.regions.labels) if has_regions else None,
        "pixel aspect ratio": round(sampler.aspect, 9),
    }
