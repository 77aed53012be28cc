"""How a directory stores a sequence's results: as files for each pair, or as one compact file."""

import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from solune.jobs.flow import compact
from solune.jobs.flow.field_files import FILE_FORMATS, get_extra_fields, get_field_suffix, read_field, write_fields
from solune.jobs.manifest import Manifest, SequenceEntry

if TYPE_CHECKING:
    from solune.estimator import Estimate


class Storage(ABC):
    """The files in the `directory` that `manifest` describes. A pair is addressed by its sequence's entry and index."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.directory, self.manifest = directory, manifest
        self.fields = ["flow", *get_extra_fields(manifest.settings)]

    @abstractmethod
    def list_paths(self, entry: SequenceEntry) -> list[Path]:
        """Return every path that the results of `entry` can have."""

    @abstractmethod
    def read_done_flags(self, entry: SequenceEntry) -> list[bool]:
        """Return, for each pair of `entry`, whether all its fields are stored."""

    @abstractmethod
    def write(self, entry: SequenceEntry, index: int, estimate: "Estimate") -> None:
        """Store the `estimate` of the pair `index` of `entry`."""

    @abstractmethod
    def read(self, entry: SequenceEntry, index: int) -> dict[str, np.ndarray]:
        """Return the fields of the pair `index` of `entry`, by their names in `Estimate`."""

    def find_pending_pairs(self, entry: SequenceEntry) -> list[int]:
        """Return the indices of the pairs of `entry` that are not stored yet."""
        return [index for index, is_done in enumerate(self.read_done_flags(entry)) if not is_done]

    def has_same_locations(self, old: SequenceEntry, new: SequenceEntry) -> bool:
        """Return whether each pair that `old` and `new` have in common is stored at the same location under both."""
        return True

    def finish(self, entry: SequenceEntry) -> None:  # noqa: B027 (optional hook)
        """Finalize `entry`, after every process has written its pairs. This is idempotent."""


def create_storage(directory: Path, manifest: Manifest) -> Storage:
    """Return the storage in `directory` for the format in the settings of `manifest`."""
    storage_class = CompactStorage if manifest.settings.get("--format") == "compact" else FileStorage
    return storage_class(directory, manifest)


class FileStorage(Storage):
    """`NAME.flo` for each pair, and the same names under a subdirectory for each extra field."""

    def list_paths(self, entry: SequenceEntry) -> list[Path]:
        return [path for name in entry.pairs for path in self._get_field_paths(name).values()]

    def read_done_flags(self, entry: SequenceEntry) -> list[bool]:
        return [all(map(_has_content, self._get_field_paths(name).values())) for name in entry.pairs]

    def write(self, entry: SequenceEntry, index: int, estimate: "Estimate") -> None:
        write_fields(self._get_field_paths(entry.pairs[index]), estimate, self.manifest.radius)

    def read(self, entry: SequenceEntry, index: int) -> dict[str, np.ndarray]:
        return {field: read_field(field, path) for field, path in self._get_field_paths(entry.pairs[index]).items()}

    def _get_field_paths(self, name: str) -> dict[str, Path]:
        flow_suffix = FILE_FORMATS[self.manifest.settings["--format"]]
        directories = {field: self.directory if field == "flow" else self.directory / field for field in self.fields}
        return {field: path / f"{name}{get_field_suffix(field, flow_suffix)}" for field, path in directories.items()}


class CompactStorage(Storage):
    """`NAME.h5` for each sequence. Until it is finished, each pair has its own file in `NAME.h5.parts/`.

    An HDF5 file allows only one writer, and a kill can corrupt it. Merging the pair files only copies their chunks.
    """

    def list_paths(self, entry: SequenceEntry) -> list[Path]:
        return [self._get_path(entry), *(self._get_pair_path(entry, index) for index in range(len(entry.pairs)))]

    def read_done_flags(self, entry: SequenceEntry) -> list[bool]:
        done_indices = {*self._read_merged_indices(entry), *self._find_pair_files(entry)}
        return [index in done_indices for index in range(len(entry.pairs))]

    def write(self, entry: SequenceEntry, index: int, estimate: "Estimate") -> None:
        compact.write_pair(self._get_pair_path(entry, index), {name: getattr(estimate, name) for name in self.fields})

    def read(self, entry: SequenceEntry, index: int) -> dict[str, np.ndarray]:
        path = self._get_pair_path(entry, index)
        return compact.read_pair(path, 0) if _has_content(path) else compact.read_pair(self._get_path(entry), index)

    def has_same_locations(self, old: SequenceEntry, new: SequenceEntry) -> bool:
        return old.name == new.name and all(
            old_pair == new_pair for old_pair, new_pair in zip(old.pairs, new.pairs, strict=False)
        )

    def finish(self, entry: SequenceEntry) -> None:
        path, parts_directory = self._get_path(entry), self._get_pair_path(entry, 0).parent
        for pair_file in self.merge(entry, path, path.parent):
            pair_file.unlink(missing_ok=True)
        if not any(parts_directory.glob("[!.]*")):  # hidden files are the temporary files of a killed run
            shutil.rmtree(parts_directory, ignore_errors=True)

    def merge(self, entry: SequenceEntry, target: Path, final_directory: Path) -> list[Path]:
        """Write the stored pairs of `entry` to the file `target`, if there are new ones. Return the merged pair files.

        The footage paths in `target` are relative to `final_directory`.
        """
        path, pair_files = self._get_path(entry), self._find_pair_files(entry)
        if not pair_files:
            return []
        merged_indices = self._read_merged_indices(entry)
        size = compact.read_size(path if merged_indices else pair_files[min(pair_files)])
        # A file has one frame size. If a chain of images changes its size, the later pairs keep their own files.
        pair_files = {index: file for index, file in pair_files.items() if compact.read_size(file) == size}
        if pair_files:
            sources = {index: (path, index) for index in merged_indices}
            sources |= {index: (file, 0) for index, file in pair_files.items()}
            manifest = self.manifest.model_copy(update={"sequences": [entry]})
            compact.merge_files(target, sources, manifest, final_directory)
        return list(pair_files.values())

    def _get_path(self, entry: SequenceEntry) -> Path:
        return self.directory / f"{entry.name}{compact.SUFFIX}"

    def _get_pair_path(self, entry: SequenceEntry, index: int) -> Path:
        return self.directory / f"{entry.name}{compact.SUFFIX}.parts" / f"{index:06}.piece"

    def _find_pair_files(self, entry: SequenceEntry) -> dict[int, Path]:
        files = self._get_pair_path(entry, 0).parent.glob("[0-9]*.piece")
        return {int(file.stem): file for file in files if _has_content(file)}

    def _read_merged_indices(self, entry: SequenceEntry) -> list[int]:
        path = self._get_path(entry)
        return np.flatnonzero(compact.read_done_flags(path)).tolist() if _has_content(path) else []


def _has_content(path: Path) -> bool:
    """Return whether `path` exists and is not empty, as a power failure can leave it."""
    return path.exists() and path.stat().st_size > 0
