"""Results as a color video. It is concatenated from segments, so that an interrupted run loses little work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

import av

from solune.errors import SoluneError
from solune.footage.file_footage import FileFootage, SkippedInput
from solune.formats.video_writer import SegmentEncoder, concatenate_segments
from solune.jobs.fingerprints import FootageHasher
from solune.jobs.flow.writer import FlowWriter
from solune.jobs.job import Job
from solune.jobs.manifest import read_manifest, write_manifest
from solune.jobs.outputs import OutputTransaction
from solune.jobs.sharding import get_chunk_index, make_failure_error, read_pairs
from solune.visualization.color import colorize

if TYPE_CHECKING:
    from solune.estimator import Estimate


class VideoWriter(FlowWriter):
    """Writes `flow.mp4`. Until that is complete, `flow.mp4.parts/` holds segments named by their range of frames.

    A segment never spans two chunks, so its content does not depend on which process encodes it.
    """

    def __init__(
        self, path: Path, footage: FileFootage, job: Job, settings: dict[str, Any], outputs: OutputTransaction
    ) -> None:
        super().__init__(footage)
        self.needs_clip_radius = True
        self._path, self._staging_path = path, outputs.add_file(path, resumable=True)
        self._frame_rate = Fraction(settings["--fps"])
        self._size = self._read_first_frame_size()
        self.manifest = job.create_manifest(settings | {"footage": FootageHasher().hash_footage(self.clips)})
        self._work_directory = outputs.resume(path, self.manifest)
        self.manifest.radius = (read_manifest(self._work_directory) or self.manifest).radius
        self._frame_offsets = [0, *accumulate(len(clip) for clip in self.clips)]  # of each sequence in the video
        encoded_frames = {frame for frames in self._find_segments() for frame in frames}
        for sequence_index, pair_indices in self.pending.items():
            offset = self._frame_offsets[sequence_index]
            pair_indices[:] = [index for index in pair_indices if offset + index not in encoded_frames]
        self._encoder: SegmentEncoder | None = None
        self._segment_start = 0
        self._segment_chunk = (0, 0)

    def open(self) -> None:
        write_manifest(self._work_directory, self.manifest)  # which now has the radius

    def write(self, sequence_index: int, pair_index: int, estimate: "Estimate") -> None:
        frame_index = self._frame_offsets[sequence_index] + pair_index
        chunk = (sequence_index, get_chunk_index(pair_index))
        if self._encoder and (chunk != self._segment_chunk or frame_index != self._segment_start + self._encoder.count):
            self.flush()
        with self._translate_encoder_errors():
            if self._encoder is None:
                self._segment_start, self._segment_chunk = frame_index, chunk
                self._encoder = SegmentEncoder(self._get_open_segment_path(), self._size, self._frame_rate)
            self._encoder.add_frame(colorize(estimate.flow, self.manifest.radius))

    def flush(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder and encoder.count:
            with self._translate_encoder_errors():
                encoder.close()
            start, stop = self._segment_start, self._segment_start + encoder.count
            self._get_open_segment_path().replace(self._work_directory / f"{start}-{stop}.segment")

    def close(self) -> None:
        with self._translate_encoder_errors():
            concatenate_segments(self._find_segments().values(), self._staging_path, self._frame_rate)

    def _get_open_segment_path(self) -> Path:
        return self._work_directory / f".{self._segment_start}.{os.getpid()}.unfinished"

    def _find_segments(self) -> dict[range, Path]:
        """Return the finished segments by their frame range, sorted and without overlap."""
        paths = self._work_directory.glob("[0-9]*-[0-9]*.segment")
        segments, previous_stop = {}, 0
        for (start, stop), path in sorted((tuple(map(int, path.stem.split("-"))), path) for path in paths):
            if start >= previous_stop and path.stat().st_size:
                segments[range(start, stop)] = path
                previous_stop = stop
        return segments

    def _read_first_frame_size(self) -> tuple[int, int]:
        skipped: list[SkippedInput] = []
        for _, _, pair in read_pairs(self.clips, self.pending, skipped.append):
            return pair.first.shape[:2]
        raise make_failure_error(skipped)

    @contextmanager
    def _translate_encoder_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            self._encoder = None  # its segment may be corrupt, so `flush` must not rename it
            raise SoluneError(f"cannot be written ({error.strerror})", self._path) from error
