"""The recording that a field is measured on: one sequence, or a series of double exposures."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.footage import FramePair, FrameSequence
from solune.footage.double_exposure import StackedExposureClip, has_alternating_exposures
from solune.footage.file_footage import FileFootage
from solune.footage.frame_source import FrameSource
from solune.formats.calibration import Calibration, read_calibration
from solune.formats.video_reader import Video
from solune.jobs.fingerprints import FootageHasher, is_in_memory
from solune.jobs.job import Job


@dataclass(frozen=True)
class Recording:
    """Pairs of one field of view, so that statistics over them are meaningful."""

    footage: FileFootage
    exposure_indices: np.ndarray | None  # of each double exposure in its series; None for a sequence

    @property
    def frame_numbers(self) -> np.ndarray:
        """N×2: the indices of each pair's frames in their clip or chain."""
        return np.array([pair for sequence in self.footage.sequences for pair in pairwise(sequence.indices)])

    @property
    def sample_count(self) -> int:
        """The number of frames of a sequence, or the number of double exposures."""
        return len(self.footage) + (self.exposure_indices is None)

    @cached_property
    def frame_source(self) -> FrameSource:
        """The frames of the first sequence."""
        return FrameSource(self.footage.sequences[0])

    def read_frames(self, positions: list[int], reference_position: int = 0) -> Iterator[np.ndarray]:
        """Yield frames of the first sequence.

        Args:
            positions: Consecutive positions up from `reference_position` or above, and then down from below it to 0.
            reference_position: Separates the two runs.
        """
        if forward := [position for position in positions if position >= reference_position]:
            yield from self.frame_source.read_forward(forward[0], forward[-1] + 1)
        if backward := positions[len(forward) :]:
            yield from self.frame_source.read_backward(backward[0])

    def read_pairs(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the frames of each pair from the index `start` on."""
        return map(self._check_size, self.footage.pairs(start))

    def read_pair(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the frames of the pair at `index`."""
        return self._check_size(self.footage[index])

    def read_calibration(self) -> Calibration:
        """Return the scales that the recording's files state."""
        sequence = self.footage.sequences[0]
        source = sequence.source.source_clip if isinstance(sequence.source, StackedExposureClip) else sequence.source
        return Calibration() if is_in_memory(sequence) else read_calibration(source)

    def hash_pairs(self) -> list[str]:
        """Return a content hash for each pair."""
        hasher = FootageHasher()
        return [digest for sequence in self.footage.sequences for digest in hasher.hash_pairs(sequence)]

    def _check_size(self, pair: FramePair) -> tuple[np.ndarray, np.ndarray]:
        height, width = self.frame_source.size
        if pair.first.shape[:2] != (height, width):
            raise SoluneError(f"is not {height}×{width} like the first pair, and a field has one grid", pair.paths[0])
        return pair.first, pair.second


def open_recording(job: Job, footage: Any, has_dates: bool = False) -> Recording:
    """Open the one recording that the options of a job select.

    Args:
        job: The job, whose option `sequence` selects among several recordings.
        footage: One path, several paths, or a list or an array of frames.
        has_dates: Whether each frame has a date, so that uneven steps in the file names do not end a sequence.
    """
    try:
        opened = job.open_footage(footage, group_key=_get_recording_key, single_group=True)
    except SoluneError:
        if not has_dates or job.options["pairing"] != "auto":
            raise
        job.options["pairing"] = "chain"
        return open_recording(job, footage)
    first, frames = opened.sequences[0], job.options["frames"]
    if len(opened.sequences) == 1 and not _is_double_exposure(first, job.options["pairing"]):
        return Recording(opened, None)
    if all(sequence.source is first.source for sequence in opened.sequences):
        return Recording(opened, np.array([sequence.indices[0] // 2 for sequence in opened.sequences]))
    return Recording(opened, np.arange(len(opened)) * job.options["stride"] * ((frames and frames.step) or 1))


def _get_recording_key(sequence: FrameSequence) -> Hashable:
    """Return what the sequences of one recording share: their source or, for files of one pair each, the directory."""
    source = sequence.source
    is_standalone = len(source) > 2 or isinstance(source, Video) or (not isinstance(source, list) and source.label)
    return id(source) if is_standalone else sequence.get_path(0).parent


def _is_double_exposure(sequence: FrameSequence, pairing: str) -> bool:
    """Return whether the only `sequence` is a double exposure, such as one that `frames` selected from a series."""
    if isinstance(sequence.source, StackedExposureClip) or pairing == "pairs":
        return True
    is_part_of_series = len(sequence) == 2 and len(sequence.source) > 3 and not isinstance(sequence.source, Video)
    return pairing == "auto" and is_part_of_series and has_alternating_exposures(sequence.source)
