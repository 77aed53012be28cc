"""Reading stored flow results, by sequence and pair."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from solune.errors import SoluneError
from solune.files import PathLike
from solune.footage import Footage, FrameSequence
from solune.footage.discovery import MANIFEST_NAME
from solune.footage.double_exposure import StackedExposureClip
from solune.formats.clips import Clip
from solune.formats.containers import open_clips
from solune.jobs.fingerprints import FootageHasher
from solune.jobs.flow import compact
from solune.jobs.flow.field_files import FILE_FORMATS
from solune.jobs.flow.storage import create_storage
from solune.jobs.manifest import Manifest, SequenceEntry, read_manifest
from solune.jobs.migrations import list_version_1_sequences

if TYPE_CHECKING:
    from solune.estimator import Estimate


def open_results(path: PathLike) -> dict[str, "StoredSequence"]:
    """Open the results of `write_results`. No flow is read until a pair is accessed.

    Args:
        path: A results directory, or one compact `.h5` file.

    Returns:
        The sequences by name.

    Raises:
        SoluneError: If `path` holds no results, only color images, or a newer format version.

    >>> import tempfile
    >>> from solune.jobs.flow.job import write_results
    >>> from solune.sample import FRAMES
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = write_results(FRAMES, directory, occlusion=True, scale=0.25)
    ...     sequence = open_results(directory)["bunny_1"]
    ...     len(sequence), sequence[0].flow.shape, sequence[0].occlusion.shape, sequence.footage()[0].first.shape
    (1, (360, 640, 2), (360, 640), (360, 640, 3))
    """
    path = Path(path).expanduser()
    if path.is_dir():
        return _open_directory(path)
    manifest = compact.read_embedded_manifest(path)
    (entry,) = manifest.sequences
    return {
        entry.name: StoredSequence(
            entry, manifest, partial(compact.read_pair, path), partial(compact.read_done_flags, path)
        )
    }


class StoredSequence:
    """One sequence's results. `sequence[index]` is the `Estimate` of a pair, with the fields that were stored.

    It keeps no file open and can be pickled, so a data loader's workers can use it.

    Attributes:
        name: The name of the sequence.
        names: The name of each pair.
        frames: The frame numbers. Pair `index` leads from `frames[index]` to `frames[index + 1]`.
        files: The footage's files. Empty for frames from memory, and in format version 1.
        settings: The options of the run, and the SHA-256 of its weights.
        fingerprints: The hash of each pair's frames. Empty in format version 1.
    """

    def __init__(
        self,
        entry: SequenceEntry,
        manifest: Manifest,
        read_pair: Callable[[int], dict[str, np.ndarray]],
        read_done_flags: Callable[[], list[bool]],
    ) -> None:
        self.name = entry.name
        self.names = entry.pairs
        self.frames = range(*entry.frames)
        self.files = [Path(file) for file in entry.files]
        self.settings = manifest.settings
        self.fingerprints = entry.fingerprints
        self._read_pair, self._read_done_flags = read_pair, read_done_flags

    def __len__(self) -> int:
        """The number of pairs, with or without a result."""
        return len(self.names)

    def __getitem__(self, index: int) -> "Estimate":
        from solune.estimator import Estimate

        index = range(len(self))[index]
        if not self.done[index]:
            raise SoluneError(f"{self.names[index]}: has no result; its run has not reached it, or skipped it")
        return Estimate(**self._read_pair(index))

    def __iter__(self) -> Iterator["Estimate"]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def done(self) -> list[bool]:
        """For each pair, whether it has a result."""
        return self._read_done_flags()

    def footage(self) -> Footage:
        """Return the pairs of frames. Raises `SoluneError` if their files are missing or have changed."""
        if not self.files:
            raise SoluneError(f"{self.name}: these results store no footage paths")
        for file in self.files:
            if not file.exists():
                raise SoluneError(f"is missing, so the frames of {self.name} cannot be read", file)
        hasher = FootageHasher()
        for source in self._list_candidate_sources():
            sequence = FrameSequence(source, self.frames)
            if self.frames[-1] < len(source) and hasher.hash_pairs(sequence) == self.fingerprints:
                return Footage([sequence], self.names)
        raise SoluneError(f"has changed since the results of {self.name} were made", self.files[0])

    def _list_candidate_sources(self) -> list[list[Path] | Clip]:
        """Return the chain of images, or else each clip of the one file, as it is and as stacked exposures."""
        if len(self.files) > 1:
            return [self.files]
        clips = open_clips(self.files[0], self.settings["--time-axis"])
        return [*clips, *map(StackedExposureClip, clips)]


def _open_directory(directory: Path) -> dict[str, StoredSequence]:
    manifest = read_manifest(directory)
    if manifest is None:
        raise SoluneError(f"is not a results directory (it has no {MANIFEST_NAME})", directory)
    if manifest.settings.get("--format", "color") == "color":
        raise SoluneError("holds no flow vectors, only color images or unfinished work", directory)
    # Each sequence is pickled with its storage, which therefore must not reference the other sequences.
    storage = create_storage(directory, manifest.model_copy(update={"sequences": []}))
    entries = manifest.sequences
    if manifest.version == 1:
        suffix = FILE_FORMATS[manifest.settings["--format"]]
        entries = [SequenceEntry(**entry) for entry in list_version_1_sequences(directory, suffix, storage.fields[1:])]
    return {
        entry.name: StoredSequence(
            entry, storage.manifest, partial(storage.read, entry), partial(storage.read_done_flags, entry)
        )
        for entry in entries
    }
