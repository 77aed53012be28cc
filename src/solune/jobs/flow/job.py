"""`write_results`: from footage to flow on disk, resuming where an earlier run stopped."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from solune.errors import SoluneError
from solune.files import PathLike
from solune.footage.discovery import MANIFEST_NAME
from solune.footage.file_footage import SkippedInput
from solune.jobs.flow.pipeline import Frames, write_shard
from solune.jobs.flow.writer import FlowWriter
from solune.jobs.flow.writer_factory import check_output_options, choose_format, create_writer
from solune.jobs.job import Job
from solune.jobs.manifest import Manifest
from solune.jobs.migrations import EARLIER_RELEASE_KEY
from solune.jobs.options import JobOptions
from solune.jobs.outputs import OutputTransaction
from solune.jobs.process_group import open_process_group
from solune.jobs.sharding import assign_shards, get_source_id, make_failure_error
from solune.visualization.color_scale import estimate_clip_radius

if TYPE_CHECKING:
    from solune.estimator import Estimate


@dataclass(frozen=True)
class FlowSummary:
    """The result of `write_results`."""

    output: Path
    written: int  # the number of pairs that this run estimated
    kept: int  # the number of pairs that an earlier run had stored
    skipped: list[SkippedInput]  # each file that was not processed completely, with the cause
    radius: float | None  # px: the flow magnitude that has full color, if the output is in color


def write_results(
    footage: Any,
    output: PathLike,
    *,
    format: str | None = None,
    backward: bool = False,
    occlusion: bool = False,
    confidence: bool = False,
    uncertainty: bool = False,
    radius: float | None = None,
    fps: float | None = None,
    three_frames: bool = False,
    distributed: bool = False,
    **options: Unpack[JobOptions],
) -> FlowSummary:
    """Estimate the flow of `footage` and write it to `output`, as `solune flow` does. A second call resumes the first.

    Args:
        footage: One path, several paths, or a list or an array of frames.
        output: A directory, a video, a compact `.h5` file, or the flow file or image of a single pair.
        format: "flo", "kitti", "pfm", "flo5", "npy", "exr", "compact" or "color". By default it follows from `output`.
        backward: Whether to also write the flow from the second frame to the first.
        occlusion: Whether to also write the occlusion mask.
        confidence: Whether to also write the confidence map.
        uncertainty: Whether to also write each vector's uncertainty in px. This needs no backward pass.
        radius: The flow magnitude in px that gets full color. By default it is measured.
        fps: The frame rate of a video. By default it is that of the footage.
        three_frames: Whether to improve the flow of occluded pixels with the previous frame.
        distributed: Whether torchrun's processes share the work. All of them must make the same call, and only
            rank 0 calls `on_message` and `on_progress`.
        **options: The shared options; see `JobOptions`.

    Returns:
        The pair counts, and in `skipped` the files that could not be read.

    Raises:
        SoluneError: If an option is invalid, no pair can be read, or the output cannot be written or resumed.

    >>> import tempfile
    >>> from solune.sample import FRAMES
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     runs = [write_results(FRAMES, f"{directory}/", format="compact", scale=0.25) for _ in range(2)]
    >>> [(run.written, run.kept, run.skipped) for run in runs]
    [(1, 0, []), (0, 1, [])]
    """
    job = Job(options)
    output = os.path.expanduser(output)  # noqa: PTH111 (a Path would drop the slash that marks a directory)
    settings = {
        "--three-frames": three_frames,
        "--format": choose_format(output, format),
        "--radius": radius,
        "--backward": backward,
        "--occlusion": occlusion,
        "--confidence": confidence,
        "--uncertainty": uncertainty,
    }
    check_output_options(output, settings, fps)

    with open_process_group(distributed, job.options["device"]) as process_group, ExitStack() as transaction_scope:
        outputs = transaction_scope.enter_context(job.open_outputs())

        def plan() -> FlowWriter:
            writer = _create_writer(job, footage, output, settings, fps, outputs)
            if process_group.size > 1:
                writer.open_once()  # before any rank writes
            return writer

        writer = process_group.run_and_broadcast(plan)
        _check_same_settings(writer.manifest, job.create_manifest({}))
        kept_count = writer.count_done_pairs()
        shard = assign_shards(writer.pending, process_group.size, partial(get_source_id, writer.clips))[
            process_group.rank
        ]
        total_count, completed_counts = kept_count + sum(map(len, shard.values())), count(kept_count + 1)

        def estimate_pairs(pairs: Iterable[Frames]) -> Iterator["Estimate"]:
            from solune.jobs.flow.batching import estimate_in_batches  # imports PyTorch

            needs_backward = backward or occlusion or confidence
            return estimate_in_batches(job.estimator, pairs, backward=needs_backward, **job.get_estimation_options())

        def report_pair() -> None:
            if process_group.rank == 0:
                job.report_progress(next(completed_counts), total_count)

        def commit() -> FlowSummary:
            written_count = sum(pair_count for pair_count, _ in reports)
            skipped = _deduplicate(
                [*writer.skipped, *writer.rejected, *sorted(file for _, files in reports for file in files)]
            )
            if not written_count and not kept_count:
                raise make_failure_error(skipped)
            writer.open_once()  # even with no new pair, since the footage may have moved
            writer.close()
            transaction_scope.close()
            return FlowSummary(Path(output), written_count, kept_count, skipped, writer.manifest.radius)

        reports = process_group.all_gather(write_shard(writer, shard, estimate_pairs, job.mask, report_pair))
        return process_group.run_and_broadcast(commit)


def _create_writer(
    job: Job, sources: Any, output: str, settings: dict[str, Any], fps: float | None, outputs: OutputTransaction
) -> FlowWriter:
    """Open `sources`, and return the writer of `output` with its pending pairs and its color radius."""
    footage = job.open_footage(sources, skip_bad=True)
    # Single pairs may join a directory whose results all have that setting.
    if (
        settings["--three-frames"]
        and len(footage) == len(footage.sequences)
        and not Path(output, MANIFEST_NAME).exists()
    ):
        raise SoluneError("`three_frames`: no pair of this footage has a frame before it; leave it out")
    writer = create_writer(output, footage, job, settings, fps, outputs)
    if not writer.pending:
        raise make_failure_error(writer.rejected)
    writer.manifest.radius = settings["--radius"] or writer.manifest.radius
    if writer.needs_clip_radius and writer.manifest.radius is None:
        options = job.get_estimation_options() | {"polish": False}
        writer.manifest.radius = estimate_clip_radius(footage, partial(job.estimator, backward=True, **options))
    if (release := writer.manifest.settings.get(EARLIER_RELEASE_KEY)) and any(writer.pending.values()):
        (job.options["on_message"] or warnings.warn)(
            f"{output} was begun by solune {release} with the same weights, but with another test for static pixels, "
            "so old and new pairs can be zero at different pixels. Use a new directory for uniform results"
        )
    job.report_resume(writer.count_done_pairs(), len(footage))
    return writer


def _check_same_settings(planned: Manifest, local: Manifest) -> None:
    """Compare this rank's `local` settings with rank 0's: a weights name or "auto" can differ between machines."""
    for name, value in local.settings.items():
        if planned.settings[name] != value:
            raise SoluneError(f"{name}: is {value} on this machine, but {planned.settings[name]} on the first one")


def _deduplicate(skipped: list[SkippedInput]) -> list[SkippedInput]:
    """Return the first entry of `skipped` for each path."""
    first_entries: dict[Path, SkippedInput] = {}
    for entry in skipped:
        first_entries.setdefault(entry.path, entry)
    return list(first_entries.values())
