"""The pseudo-labels of one data source on disk. Each file is written atomically, so labeling can resume."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from solune.data.sources import Frames, StoredPairs
from solune.distributed import get_rank, get_world_size, wait_for_all_ranks
from solune.errors import SoluneError
from solune.files import write_atomically
from solune.formats.flow import read_flow, write_flow
from solune.inference.predictor import Predictor
from solune.losses.labels import LabelSettings
from solune.training.pseudo_labels import compute_three_frame_label, compute_two_frame_labels

FORMAT_VERSION = 1
MAX_STORED_COMPONENT = 511  # px; the range of KITTI's 16-bit format
CACHE_KEY_SETTINGS = {"frames", "iterations", "size", "fit_steps"}
PROGRESS_MESSAGE_COUNT = 10  # for a whole source


class LabelCache:
    """Labels in KITTI's flow format, named by pair index and direction.

    Args:
        directory: The directory of the label files and their manifest.
        source: The pairs to label.
        settings: How the labels are computed.
    """

    def __init__(self, directory: Path, source: StoredPairs, settings: LabelSettings) -> None:
        self.directory, self.source, self.settings = directory, source, settings
        self.pair_indices: Sequence[int] = source.indices_with_previous if settings.frames == 3 else range(source.count)

    def write_missing_labels(
        self,
        teacher: Predictor,
        teacher_sha256: str,
        on_message: Callable[[str], None],
        is_stop_requested: Callable[[], bool],
    ) -> None:
        """Compute the labels that are not cached yet. Every rank must call this, and labels a subset.

        Args:
            teacher: The frozen teacher.
            teacher_sha256: The hash of its weights, which is part of the cache key.
            on_message: Called with each line of status text.
            is_stop_requested: Polled before each label.

        Raises:
            SoluneError: If the directory holds labels with another cache key.
            KeyboardInterrupt: If a stop was requested.
        """
        self._check_manifest(teacher_sha256)
        pending = [index for index in self.pair_indices if not all(path.is_file() for path in self._get_paths(index))]
        wait_for_all_ranks()  # so that `pending` is the same on every rank
        total_count, reported_part = len(self.pair_indices), -1
        for offset in range(0, len(pending), get_world_size()):
            completed_count = total_count - len(pending) + offset
            if is_stop_requested():
                on_message(f"stopped after {completed_count:,} of {total_count:,} labels; the same command resumes")
                raise KeyboardInterrupt
            if (part := PROGRESS_MESSAGE_COUNT * completed_count // total_count) > reported_part:
                reported_part = part
                on_message(f"labeling: {completed_count:,} of {total_count:,} pairs in {self.directory}")
            if offset + get_rank() < len(pending):
                self._write_labels(pending[offset + get_rank()], teacher)
        wait_for_all_ranks()

    def get_labeled_pairs(self) -> StoredPairs:
        """Return the subset of the source that has labels, together with those labels."""
        count = len(self.pair_indices)
        return replace(
            self.source, count=count, read=self._read_pair, labels=self._read_labels, indices_with_previous=()
        )

    def _get_paths(self, pair_index: int) -> list[Path]:
        directions = ("forward",) if self.settings.frames == 3 else ("forward", "backward")
        return [self.directory / f"{pair_index:06}_{direction}.png" for direction in directions]

    def _read_pair(self, index: int) -> Frames:
        return self.source.read(self.pair_indices[index])

    def _read_labels(self, index: int) -> list[np.ndarray]:
        return [read_flow(path) for path in self._get_paths(self.pair_indices[index])]

    def _write_labels(self, pair_index: int, teacher: Predictor) -> None:
        pair = self.source.read(pair_index)
        if self.settings.frames == 3:
            previous, _ = self.source.read(pair_index - 1)
            labels = [compute_three_frame_label(teacher, [previous, *pair], self.settings)]
        else:
            labels = compute_two_frame_labels(teacher, pair, self.settings)
        for path, label in zip(self._get_paths(pair_index), labels, strict=True):
            write_flow(path, np.where(np.abs(label) > MAX_STORED_COMPONENT, np.nan, label))

    def _check_manifest(self, teacher_sha256: str) -> None:
        """Write the manifest if there is none, and raise `SoluneError` if it has another cache key."""
        path = self.directory / "labels.json"
        expected = {"format": FORMAT_VERSION, "teacher": teacher_sha256, "footage": self.source.fingerprint}
        expected |= self.settings.model_dump(mode="json", include=CACHE_KEY_SETTINGS)
        if get_rank() == 0 and not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(expected, indent=2) + "\n")
        wait_for_all_ranks()
        try:
            actual = dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise SoluneError("damaged; delete its directory to recompute the labels", path) from error
        if changed := " and ".join(key for key in expected if actual.get(key) != expected[key]):
            reason = f"holds labels that differ in their {changed}; delete it, or train into another directory"
            raise SoluneError(reason, self.directory)
