"""The job behind `solune track`: from footage and points to a table, a video with trails, or a stack of masks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from solune.analysis.channels import get_scene_key, group_channels
from solune.errors import SoluneError
from solune.files import PathLike
from solune.footage import FrameSequence
from solune.footage.frame_source import FrameSource
from solune.formats import tiff_writer, video_writer
from solune.formats.clips import to_frame_rate
from solune.formats.tracks import TrackTableWriter
from solune.jobs.job import Job
from solune.jobs.options import JobOptions
from solune.tracking.queries import grid_points, make_queries, parse_queries
from solune.tracking.regions import Region
from solune.tracking.tracks import TrackedFrame, track_queries
from solune.visualization.frames import frame_to_rgb8
from solune.visualization.track_overlay import TrailRenderer, draw_region

TrackedSequence = tuple[Region | None, Iterator[TrackedFrame]]


@dataclass
class TrackingSummary:
    """The result of `write_tracks`, summed over all sequences."""

    point_count: int = 0
    frame_count: int = 0
    position_count: int = 0  # one for each point in each frame
    visible_count: int = 0  # of those positions


def write_tracks(
    sources: Any,
    output: PathLike,
    *,
    points: Any = None,
    grid: float | None = None,
    region: Any = None,
    start: int | None = None,
    channel: int = 0,
    fps: float | None = None,
    **options: Unpack[JobOptions],
) -> TrackingSummary:
    """Track `points`, a `grid` or a `region` through each sequence and write the result, as `solune track` does.

    Args:
        sources: One path, several paths, or a list or an array of frames.
        output: A .csv table, a .mp4, .mov or .mkv video or, for `region`, a .tif stack of masks.
        points: N×2 (x, y) in the first frame, N×3 (frame, x, y), or a CSV file.
        grid: The spacing of a grid of points, in px.
        region: An H×W array or an image file that is not zero on the pixels to track.
        start: The number of the frame that `grid` or `region` refers to. The default is the first frame.
        channel: The channel of a TIFF that shows the motion.
        fps: The playback rate of a video.
        **options: The shared options; see `JobOptions`. `hold_still` is off by default.

    >>> import tempfile
    >>> from solune.sample import FRAMES
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     summary = write_tracks(FRAMES, Path(directory, "tracks.csv"), grid=120, scale=0.125)
    >>> summary.point_count, summary.frame_count
    (15, 2)
    """
    job, output = Job(options, hold_still=False), Path(output).expanduser()
    is_video, is_stack = (output.suffix.lower() in writer.SUFFIXES for writer in (video_writer, tiff_writer))
    if sum(argument is not None for argument in (points, grid, region)) != 1:
        raise SoluneError("expected exactly one of `points`, `grid` and `region`")
    if points is not None and start is not None:
        raise SoluneError("`start` applies to `grid` and `region`; give the points a column called frame")
    if not (output.suffix.lower() == ".csv" or is_video or (is_stack and region is not None)):
        raise SoluneError("tracks are written as .csv, .mp4, .mov or .mkv, and a `region` also as .tif", output)
    video_writer.check_frame_rate(fps, output, is_video)
    footage = job.open_footage(sources, group_key=get_scene_key, single_group=is_stack)
    sequences = [group.select_channel(channel) for group in group_channels(footage)]
    job.add_inputs(points, region)
    summary, total_count = TrackingSummary(), sum(map(len, sequences))

    def record_frames(tracked_frames: Iterable[TrackedFrame]) -> Iterator[TrackedFrame]:
        for tracked in tracked_frames:
            summary.frame_count += 1
            summary.position_count += len(tracked.visible)
            summary.visible_count += int(tracked.visible.sum())
            job.report_progress(summary.frame_count, total_count)
            yield tracked

    def track_sequence(sequence: FrameSequence) -> TrackedSequence:
        source = FrameSource(sequence)
        region_pixels = None if region is None else Region(region, source.size)
        if region_pixels is not None:
            queries = make_queries(region_pixels.positions, start, source)
        elif grid is not None:
            queries = make_queries(grid_points(source.size, grid), start, source)
        else:
            queries = parse_queries(points, source, footage.sequence_names[footage.sequences.index(sequence)])
        summary.point_count += len(queries.positions)
        tracked_frames = track_queries(job.estimator.predictor, source, queries, **job.get_estimation_options())
        return region_pixels, record_frames(tracked_frames)

    with job.open_outputs() as outputs:
        staged_path, tracked_sequences = outputs.add_file(output), map(track_sequence, sequences)
        if is_video:
            frame_rate = to_frame_rate(fps) or footage.frame_rate
            video_writer.write_video(staged_path, _render_overlays(tracked_sequences), frame_rate)
        elif is_stack:
            metadata = tiff_writer.build_stack_metadata(sequences[0].source, sequences[0].indices, values_kept=False)
            tiff_writer.write_stack(staged_path, _render_masks(*next(tracked_sequences)), {"T": total_count}, metadata)
        else:
            _write_table(staged_path, tracked_sequences, has_sequence_column=len(sequences) > 1)
    return summary


def _write_table(path: Path, sequences: Iterable[TrackedSequence], has_sequence_column: bool) -> None:
    with path.open("w", newline="") as file:
        writer = TrackTableWriter(file, has_sequence_column)
        for _, tracked_frames in sequences:
            for tracked in tracked_frames:
                writer.write_frame(tracked.number, tracked.positions, tracked.visible)
            writer.end_sequence()


def _render_overlays(sequences: Iterable[TrackedSequence]) -> Iterator[np.ndarray]:
    for region, tracked_frames in sequences:
        trails = TrailRenderer()
        for _, frame, positions, visible in tracked_frames:
            if region is None:
                yield trails.draw(frame_to_rgb8(frame), positions, visible)
            else:
                yield draw_region(frame_to_rgb8(frame), region.rasterize(positions, visible))


def _render_masks(region: Region | None, tracked_frames: Iterable[TrackedFrame]) -> Iterator[np.ndarray]:
    assert region is not None
    return (region.rasterize(tracked.positions, tracked.visible) * np.uint8(255) for tracked in tracked_frames)
