"""Choosing the format and the writer from the output's name, and validating the options that depend on them."""

import os
from fractions import Fraction
from pathlib import Path
from typing import Any

from solune.errors import SoluneError, check_positive
from solune.footage.file_footage import FileFootage
from solune.formats import video_writer
from solune.jobs.flow import compact
from solune.jobs.flow.compact_writer import CompactFileWriter
from solune.jobs.flow.directory_writer import DirectoryWriter
from solune.jobs.flow.field_files import FILE_FORMATS, get_extra_fields
from solune.jobs.flow.pair_writer import PairWriter
from solune.jobs.flow.video_writer import VideoWriter
from solune.jobs.flow.writer import FlowWriter
from solune.jobs.job import Job
from solune.jobs.outputs import OutputTransaction

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
DEFAULT_FRAME_RATE = 10  # Hz, for footage that states none
_MAX_RATE_DENOMINATOR = 1001  # as in NTSC's 30000/1001

# "color" precedes "kitti", so .png without a format is a color image.
_SUFFIXES_BY_FORMAT = {
    **{name: (suffix,) for name, suffix in FILE_FORMATS.items()},
    "color": IMAGE_SUFFIXES + video_writer.SUFFIXES,
    "compact": (compact.SUFFIX,),
}


def choose_format(output: str, requested_format: str | None) -> str:
    """Return `requested_format` if it suits the name `output`, or the default format for that name if it is None.

    >>> choose_format("out/", None), choose_format("out.png", None), choose_format("out.png", "kitti")
    ('flo', 'color', 'kitti')
    """
    if requested_format is not None and requested_format not in _SUFFIXES_BY_FORMAT:
        raise SoluneError(f"`format`: expected one of {', '.join(_SUFFIXES_BY_FORMAT)}, got {requested_format!r}")
    if _is_directory(output):
        return requested_format or "flo"
    formats = [name for name, suffixes in _SUFFIXES_BY_FORMAT.items() if Path(output).suffix.lower() in suffixes]
    if not formats:
        known = " ".join(dict.fromkeys(suffix for suffixes in _SUFFIXES_BY_FORMAT.values() for suffix in suffixes))
        raise SoluneError(f"unknown kind of output; end a directory with /, or a file with one of {known}", output)
    if requested_format is not None and requested_format not in formats:
        suffix = _SUFFIXES_BY_FORMAT[requested_format][0]
        raise SoluneError(f"`format={requested_format}` needs a directory/ or a name that ends in {suffix}", output)
    return requested_format or formats[0]


def check_output_options(output: str, settings: dict[str, Any], fps: float | None) -> None:
    """Raise `SoluneError` if `fps` or one of the flow `settings` is invalid, or would have no effect on `output`."""
    check_positive("radius", settings["--radius"])
    if settings["--radius"] is not None and settings["--format"] != "color":
        raise SoluneError(f"`radius`: sets the color scale, but {output} stores vectors; leave it out")
    video_writer.check_frame_rate(fps, output, _is_video(output))
    if _is_video(output) and (extra_fields := get_extra_fields(settings)):
        raise SoluneError(f"a video holds forward flow only; `{extra_fields[0]}` needs a directory/", output)


def create_writer(
    output: str, footage: FileFootage, job: Job, settings: dict[str, Any], fps: float | None, outputs: OutputTransaction
) -> FlowWriter:
    """Return the writer for the name `output`.

    Args:
        output: The output's name, which keeps a trailing slash.
        footage: The footage to estimate.
        job: The shared options.
        settings: The settings that only `flow` has.
        fps: The frame rate of a video, if not that of `footage`.
        outputs: The transaction that stages the output and holds its lock.
    """
    if _is_directory(output):
        return DirectoryWriter(Path(output), footage, job, settings, outputs)
    if _is_video(output):
        frame_rate = Fraction(fps or footage.frame_rate or DEFAULT_FRAME_RATE).limit_denominator(_MAX_RATE_DENOMINATOR)
        return VideoWriter(Path(output), footage, job, settings | {"--fps": str(frame_rate)}, outputs)
    writer_class = CompactFileWriter if settings["--format"] == "compact" else PairWriter
    return writer_class(Path(output), footage, job, settings, outputs)


def _is_directory(output: str) -> bool:
    return output.endswith(("/", os.sep)) or not Path(output).suffix or Path(output).is_dir()


def _is_video(output: str) -> bool:
    return not _is_directory(output) and Path(output).suffix.lower() in video_writer.SUFFIXES
