"""The job behind `solune register`: from footage to an aligned stack or video, and the motion of each frame."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from solune.analysis.registration.alignment import AlignedFrame, Reference, register, warp_frame
from solune.analysis.registration.fitting import compute_angle
from solune.analysis.registration.planes import StackPlanes, find_planes, get_stack_key
from solune.errors import SoluneError
from solune.files import PathLike, translate_write_errors
from solune.footage import FrameSequence, apply_mask
from solune.footage.arrays import ArrayClip
from solune.footage.frame_source import FrameSource
from solune.formats import exr, tiff_writer, video_writer
from solune.formats.calibration import read_calibration
from solune.formats.clips import to_frame_rate
from solune.formats.flow import write_flow
from solune.jobs.job import Job
from solune.jobs.options import JobOptions
from solune.visualization.frames import frame_to_rgb8

_TABLE_HEADER = "frame,dx,dy,angle,xx,xy,yx,yy,correlation_before,correlation_after,matched"


@dataclass
class RegistrationSummary:
    """The result of `write_registered`."""

    frame_count: int
    missing_fraction: float = 0.0  # of all pixels: those that have no source
    unmatched_frames: list[int] = field(default_factory=list)  # the numbers of frames that do not match the reference


def write_registered(
    sources: Any,
    output: PathLike,
    *,
    model: str = "dense",
    reference: Reference = None,
    channel: int = 0,
    nearest: bool = False,
    flow: PathLike | None = None,
    transforms: PathLike | None = None,
    fps: float | None = None,
    **options: Unpack[JobOptions],
) -> RegistrationSummary:
    """Align footage with a reference and write it, as `solune register` does.

    Args:
        sources: Paths or frames that form one sequence, or the planes of one stack.
        output: A .tif stack, or a .mp4, .mov or .mkv video.
        model: "dense" for a smooth deformation, or "translation", "rigid" or "affine".
        reference: The number of the frame that stays as it is, by default the first; or "mean" for the aligned mean.
        channel: The channel of a TIFF on which the motion is estimated.
        nearest: Whether to resample by nearest neighbor, as label images need, instead of bilinearly.
        flow: A directory that receives the flow from the reference to each frame.
        transforms: A .csv file that receives each frame's transform, and its correlation with the reference.
        fps: The playback rate of a video.
        **options: The shared options; see `JobOptions`. `polish` is on by default.

    Raises:
        SoluneError: If no other frame matches the reference.

    >>> import tempfile
    >>> from solune.sample import FRAMES
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_registered(FRAMES, Path(directory, "aligned.tif"), scale=0.125, polish=False).frame_count
    2
    """
    job = Job(options, polish=True)
    output = Path(output).expanduser()
    is_video = output.suffix.lower() in video_writer.SUFFIXES
    if not is_video and output.suffix.lower() not in tiff_writer.SUFFIXES:
        raise SoluneError("aligned footage is written as .tif, .mp4, .mov or .mkv", output)
    video_writer.check_frame_rate(fps, output, is_video)
    flow_directory = None if flow is None else Path(flow).expanduser()
    if flow_directory and not flow_directory.is_dir() and (flow_directory.suffix or flow_directory.exists()):
        raise SoluneError("`flow`: expected a directory, which receives a .flo file for each frame", flow_directory)
    table_path = None if transforms is None else Path(transforms).expanduser()
    if table_path and table_path.suffix.lower() != ".csv":
        raise SoluneError("`transforms`: expected a .csv file", table_path)
    planes = find_planes(job.open_footage(sources, group_key=get_stack_key, single_group=True), channel)
    guide = planes.guide
    summary = RegistrationSummary(len(guide))
    table_rows = [_TABLE_HEADER]

    def record_frames(aligned_frames: Iterable[AlignedFrame]) -> Iterator[AlignedFrame]:
        for index, aligned in enumerate(aligned_frames):
            if staged_flow_directory:
                write_flow(staged_flow_directory / f"{aligned.number:06}.flo", aligned.flow)
            summary.missing_fraction += float(aligned.missing.mean()) / len(guide)
            table_rows.append(_format_table_row(aligned))
            if not aligned.matched:
                summary.unmatched_frames.append(aligned.number)
            if len(summary.unmatched_frames) == len(guide) - 1:
                reason = "no other frame matches the reference; choose another `reference` or `channel`"
                raise SoluneError(reason, guide.get_path(guide.indices[0]))
            job.report_progress(index + 1, len(guide))
            yield aligned

    with job.open_outputs() as outputs:
        staged_path = outputs.add_file(output)
        staged_flow_directory = flow_directory and outputs.add_directory(flow_directory, "[0-9]" * 6 + "*.flo")
        staged_table_path = table_path and outputs.add_file(table_path)
        reference_number = guide.indices[0]
        if not (reference is None or isinstance(reference, str)):
            reference_number = guide.indices[FrameSource(guide).find_frame_index(reference, "`reference`")]
        aligned_frames = record_frames(
            register(job.estimator, guide, reference, model=model, nearest=nearest, **job.get_estimation_options())
        )
        if is_video:
            _write_video(staged_path, guide, aligned_frames, reference_number, fps)
        else:
            _write_stack(staged_path, planes, aligned_frames, reference_number, nearest)
        if staged_table_path:
            with translate_write_errors(staged_table_path):
                staged_table_path.write_text("\n".join(table_rows) + "\n", encoding="utf-8")
    return summary


def _format_table_row(aligned: AlignedFrame) -> str:
    center = (np.array(aligned.missing.shape[::-1]) - 1) / 2
    shift = aligned.transform @ (*center, 1) - center
    motion = (*shift, math.degrees(compute_angle(aligned.transform)), *aligned.transform[:, :2].ravel())
    numbers = (f"{value:z.6f}" for value in (*motion, aligned.correlation_before, aligned.correlation_after))
    return f"{aligned.number},{','.join(numbers)},{aligned.matched:d}"


def _write_video(
    path: Path, guide: FrameSequence, frames: Iterable[AlignedFrame], reference_number: int, fps: float | None
) -> None:
    """Encode the aligned `frames` of `guide` at the playback rate `fps`, and record their true times."""

    def render_frame(aligned: AlignedFrame) -> np.ndarray:
        image = frame_to_rgb8(apply_mask(aligned.frame, aligned.missing))
        image[aligned.missing] = 0
        return image

    calibration = None
    if not isinstance(guide.source, ArrayClip):
        calibration = read_calibration(guide.source, reference_number).select_frames(guide.indices)
    frame_rate = to_frame_rate(fps) or guide.frame_rate
    video_writer.write_video(path, map(render_frame, frames), frame_rate, "footage", calibration=calibration)


def _write_stack(
    path: Path, planes: StackPlanes, frames: Iterable[AlignedFrame], reference_number: int, nearest: bool
) -> None:
    """Write all `planes` with the source's metadata, each warped with the flow of the guide plane's `frames`."""
    guide, metadata, is_asinh = planes.guide, None, False
    if not isinstance(guide.source, ArrayClip):
        metadata = tiff_writer.build_stack_metadata(guide.source, guide.indices, reference_index=reference_number)
        is_asinh = exr.has_asinh_scale(guide.get_path(reference_number))

    def warp_planes() -> Iterator[np.ndarray]:
        readers = [None if plane is guide and not is_asinh else plane.read(plane.indices) for plane in planes.sequences]
        for aligned in frames:
            for reader in readers:
                if reader is None:
                    yield apply_mask(aligned.frame, aligned.missing)
                else:
                    frame = exr.to_linear(next(reader)) if is_asinh else next(reader)
                    yield apply_mask(*warp_frame(frame, aligned.flow, nearest))

    tiff_writer.write_stack(path, warp_planes(), planes.axes, metadata, "footage")
