"""The sources of a page's pairs: footage with estimators, or stored results."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solune.errors import SoluneError
from solune.files import PathLike
from solune.footage import Footage, FramePair
from solune.footage.discovery import MANIFEST_NAME
from solune.footage.file_footage import FileFootage, SkippedInput
from solune.footage.frame_source import PairReader
from solune.footage.sequences import format_count
from solune.jobs.flow import compact
from solune.jobs.flow.reader import StoredSequence, open_results
from solune.jobs.job import format_names
from solune.jobs.options import MessageCallback

if TYPE_CHECKING:
    from solune.estimator import Estimate

EstimateFunction = Callable[[np.ndarray, np.ndarray], "Estimate"]

_FORMAT_FLOW_STEPS = {"compact": compact.STEPS["flow"], "kitti": 1 / 64}  # px; the other formats store floats


@dataclass(frozen=True)
class PairLocation:
    """The position of a pair in its sequence."""

    sequence: str
    frame_numbers: range  # of the sequence's selected frames, in their clip
    index: int  # the pair consists of frame_numbers[index] and frame_numbers[index + 1]
    name: str


class PairData(NamedTuple):
    """The frames and estimates of a pair."""

    pair: FramePair | None  # None if the footage of stored results is unavailable
    estimates: list["Estimate"]  # one for each pane


class PairSource(ABC):
    """The pairs that a page can show, in panes with these `labels`. Nothing is decoded until a pair is read."""

    def __init__(self, labels: list[str]) -> None:
        self.labels = labels
        self.locations: list[PairLocation] = []
        self.notes: list[str] = []  # shown on the page, which may be shared, so they contain no paths
        self.skipped: list[SkippedInput] = []
        self.frame_rate: Fraction | None = None
        self.flow_step = 0.0  # px: the step to which the flow is already quantized
        self._reader = PairReader()

    @abstractmethod
    def read_pair(self, location: PairLocation) -> PairData:
        """Return the frames and estimates of the pair at `location`."""

    @abstractmethod
    def find_failed_file(self, location: PairLocation, error: SoluneError) -> Path:
        """Return the file that caused `error` when the pair at `location` was read."""


class FootageSource(PairSource):
    """Footage whose flow is estimated for the page.

    Args:
        footage: The opened footage.
        labels: The label of each pane.
        estimators: For each pane, a function from two frames to their estimate.
    """

    def __init__(self, footage: FileFootage, labels: list[str], estimators: list[EstimateFunction]) -> None:
        super().__init__(labels)
        self._estimators = estimators
        self._clips = {clip.name: clip for clip in footage.split()}
        self.locations = [
            PairLocation(name, clip.sequences[0].indices, index, pair_name)
            for name, clip in self._clips.items()
            for index, pair_name in enumerate(clip.names)
        ]
        self.skipped = list(footage.skipped)
        self.frame_rate = footage.frame_rate

    def read_pair(self, location: PairLocation) -> PairData:
        pair = self._reader.read(self._clips[location.sequence], location.index)
        return PairData(pair, [estimator(pair.first, pair.second) for estimator in self._estimators])

    def find_failed_file(self, location: PairLocation, error: SoluneError) -> Path:
        return error.path or self._clips[location.sequence].sequences[0].get_path(
            location.frame_numbers[location.index]
        )


class ResultsSource(PairSource):
    """The stored results of one run, or of two runs on the same footage.

    Args:
        paths: Each run's results directory or compact file.
        sequence: The name of the only sequence to show, or None for all.
        frames: The frame numbers to show, or None for all.
        on_message: Called with the reason if the footage of a sequence is unavailable.

    Raises:
        SoluneError: If the runs have no finished pair in common, or were made from different frames.
    """

    def __init__(
        self, paths: list[Path], sequence: str | None, frames: slice | None, on_message: MessageCallback
    ) -> None:
        super().__init__(make_labels(list(paths)))
        self._paths, self._on_message = paths, on_message
        runs = [open_results(path) for path in paths]
        names = [name for name in runs[0] if all(name in run for run in runs)]
        if not names:
            raise SoluneError("has no sequence" + (f" in common with {paths[0]}" if runs[1:] else ""), paths[-1])
        if sequence is not None:
            if sequence not in names:
                raise SoluneError(f"has no sequence {sequence!r}; choose among {format_names(names)}", paths[0])
            names = [sequence]
        elif unshared_count := len(set().union(*runs)) - len(names):
            self.notes.append(
                f"Left out: {format_count(unshared_count, 'sequence')} that only one of the two results has."
            )
        self._stored = {name: [run[name] for run in runs] for name in names}
        self._footage: dict[str, Footage | None] = {}

        locations = [location for name in names for location in self._list_locations(name, frames or slice(None))]
        self.locations = list(filter(self._is_done, locations))
        if not self.locations:
            raise SoluneError("has no finished pair" + (" within `frames`" if frames else ""), paths[0])
        if unfinished_count := len(locations) - len(self.locations):
            self.notes.append(f"Left out: {format_count(unfinished_count, 'pair')} without a result.")
        self.flow_step = max(_FORMAT_FLOW_STEPS.get(run[names[0]].settings["--format"], 0) for run in runs)

    def read_pair(self, location: PairLocation) -> PairData:
        index = self._get_stored_index(location)
        estimates = [stored[index] for stored in self._stored[location.sequence]]
        if len({estimate.flow.shape for estimate in estimates}) > 1:
            raise SoluneError(f"{location.name}: its size in {self._paths[1]} differs from that in {self._paths[0]}")
        if location.sequence not in self._footage:
            self._footage[location.sequence] = self._open_footage(self._stored[location.sequence])
        footage = self._footage[location.sequence]
        return PairData(self._reader.read(footage, index) if footage else None, estimates)

    def find_failed_file(self, location: PairLocation, error: SoluneError) -> Path:
        return self._paths[0]

    def _list_locations(self, name: str, frames: slice) -> list[PairLocation]:
        """Return the pairs of the sequence `name` whose frame numbers are both within `frames`."""
        stored, *others = self._stored[name]
        if not all(_has_same_frames(stored, other) for other in others):
            raise SoluneError(f"{name} was made from other frames than in {self._paths[0]}", self._paths[1])
        requested_numbers = range(stored.frames[-1] + 1)[frames]
        indices = [index for index, number in enumerate(stored.frames) if number in requested_numbers]
        if not indices:
            return []
        numbers, pair_names = stored.frames[indices[0] : indices[-1] + 1], stored.names[indices[0] : indices[-1]]
        return [PairLocation(name, numbers, index, pair_name) for index, pair_name in enumerate(pair_names)]

    def _get_stored_index(self, location: PairLocation) -> int:
        return self._stored[location.sequence][0].frames.index(location.frame_numbers[location.index])

    def _is_done(self, location: PairLocation) -> bool:
        return all(stored.done[self._get_stored_index(location)] for stored in self._stored[location.sequence])

    def _open_footage(self, runs: list[StoredSequence]) -> Footage | None:
        for stored in runs:
            try:
                footage = stored.footage()
            except SoluneError as error:
                self._on_message(str(error))
            else:
                self.frame_rate = self.frame_rate or footage.frame_rate
                return footage
        return None


def is_results_path(path: Path) -> bool:
    """Return whether `path` is a results directory or a compact file, as opposed to footage."""
    return path.suffix.lower() == compact.SUFFIX or os.path.isfile(path / MANIFEST_NAME)  # noqa: PTH113 (any pattern)


def make_labels(paths: list[PathLike]) -> list[str]:
    """Return the last component of each of `paths` or URLs, and its parent too if the last ones are not unique.

    >>> make_labels(["lite", "/home/me/mine.safetensors"]), make_labels(["old/flow", "new/flow"])
    (['lite', 'mine.safetensors'], ['old/flow', 'new/flow'])
    """
    # A URL's query may contain an access token.
    stripped_paths = [str(path).partition("?")[0] if "://" in str(path) else path for path in paths]
    split_paths = [Path(os.path.abspath(path)).parts for path in stripped_paths]  # noqa: PTH100 (keeps a link's name)
    is_unique = len({parts[-1] for parts in split_paths}) == len(set(split_paths))
    return ["/".join(parts[-1:] if is_unique else parts[-2:]) for parts in split_paths]


def _has_same_frames(first: StoredSequence, second: StoredSequence) -> bool:
    has_fingerprints = first.fingerprints and second.fingerprints
    return first.frames == second.frames and (not has_fingerprints or first.fingerprints == second.fingerprints)
