"""The results of any number of sequences, in a directory that later and concurrent runs can add to."""

import re
import uuid
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from solune.errors import SoluneError
from solune.files import translate_write_errors
from solune.footage.discovery import MANIFEST_NAME
from solune.footage.file_footage import FileFootage, SkippedInput
from solune.formats.flow import SUFFIXES as FLOW_SUFFIXES
from solune.jobs.fingerprints import FootageHasher
from solune.jobs.flow.reconciliation import add_clip_prefix, create_entry, reconcile_manifest
from solune.jobs.flow.storage import Storage, create_storage
from solune.jobs.flow.writer import FlowWriter
from solune.jobs.job import Job
from solune.jobs.locking import hold_lock, is_locked
from solune.jobs.manifest import Manifest, SequenceEntry, find_settings_conflict, read_manifest, write_manifest
from solune.jobs.migrations import EARLIER_RELEASE_KEY, match_version_1_sequences
from solune.jobs.outputs import OutputTransaction, check_outputs

if TYPE_CHECKING:
    from solune.estimator import Estimate

_LOCK_TIMEOUT = 120  # seconds
_TEMPORARY_FILE_PATTERN = re.compile(r"\.(?P<stem>.*)\.\d+\.partial(?P<suffix>\.\w+)")  # from `write_atomically`
_OVERWRITE_HINT = "choose another output, or pass `overwrite` to replace them"


class DirectoryWriter(FlowWriter):
    """Adds new sequences, resumes unfinished ones, and never mixes a changed sequence with its old results.

    The directory is locked only while its manifest is read or changed, so runs on different clips can overlap.
    """

    def __init__(
        self, directory: Path, footage: FileFootage, job: Job, settings: dict[str, Any], outputs: OutputTransaction
    ) -> None:
        super().__init__(footage)
        self._cleanup: ExitStack = outputs.cleanup
        self.needs_clip_radius = settings["--format"] == "color"
        self._directory, self._inputs, self._overwrite = directory, job.input_paths, job.options["overwrite"]
        check_outputs([directory / MANIFEST_NAME], [], overwrite=True)
        resolved_directory = directory.resolve()
        input_directories = {file.parent for file in footage.files if file.exists()}
        if any(path.resolve().is_relative_to(resolved_directory) for path in input_directories):
            raise SoluneError(f"holds the footage; choose a separate directory, such as {directory}/flow/", directory)
        self._hasher = FootageHasher()
        self._requested = [create_entry(clip, self._hasher) for clip in self.clips]
        self.manifest = job.create_manifest(settings)
        self._storage = create_storage(directory, self.manifest)
        if directory.exists():
            with self._lock():
                self._plan(read_manifest(directory))
                self._check_untracked_files()
        else:
            self._plan(None)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cleanup": None}  # only rank 0 holds the run's lock

    def open(self) -> None:
        with translate_write_errors(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)
        with self._lock():
            if (current := read_manifest(self._directory)) != self._stored:  # another run has changed it since `_plan`
                planned = self.pending
                self._plan(current)
                if any(
                    index not in self.pending or set(self.pending[index]) - set(planned[index]) for index in planned
                ):
                    raise SoluneError("another run has written other results under the same names", self._directory)
                self._check_untracked_files()
            if self._has_active_runs() and self._obsolete_paths:  # they could write old results under the same names
                raise SoluneError("is being written by another run; wait for it before overwriting", self._directory)
            self._cleanup.enter_context(hold_lock(self._directory / f".run-{uuid.uuid4().hex}.lock", self._directory))
            for path in self._obsolete_paths:
                path.unlink(missing_ok=True)
            sequences = sorted([*self._unrelated_entries, *self._entries.values()], key=lambda entry: entry.name)
            write_manifest(self._directory, self.manifest.model_copy(update={"sequences": sequences}))
            _delete_temporary_files({self._directory / MANIFEST_NAME})

    def write(self, sequence_index: int, pair_index: int, estimate: "Estimate") -> None:
        self._storage.write(self._entries[sequence_index], pair_index, estimate)

    def finish_sequence(self, sequence_index: int) -> None:
        self._storage.finish(self._entries[sequence_index])

    def close(self) -> None:
        for entry in self._entries.values():
            self._storage.finish(entry)
        # The temporary files of other sequences may belong to a run that is still active.
        _delete_temporary_files(set(self._list_result_paths()))

    def _lock(self) -> AbstractContextManager[None]:
        return hold_lock(self._directory / ".manifest.lock", self._directory, _LOCK_TIMEOUT)

    def _has_active_runs(self) -> bool:
        """Return whether another run holds its lock file, and delete the lock files of killed runs."""
        return any([is_locked(path) for path in self._directory.glob(".run-*.lock")])  # noqa: C419 (visit all)

    def _plan(self, stored: Manifest | None) -> None:
        """Decide from the `stored` manifest which pairs are pending, their names, and which files are obsolete."""
        self._stored = stored
        stored_storage = create_storage(self._directory, stored) if stored else self._storage
        stored_entries = self._list_stored_entries(stored_storage)
        self._obsolete_paths: list[Path] = []
        if conflict := find_settings_conflict(stored, self.manifest):
            self._check_replaceable(stored_entries, conflict)
            self._obsolete_paths = [path for entry in stored_entries for path in stored_storage.list_paths(entry)]
            stored_entries = []
        elif stored:
            self.manifest.radius = stored.radius
            if release := stored.settings.get(EARLIER_RELEASE_KEY):
                self.manifest.settings[EARLIER_RELEASE_KEY] = release

        requested = list(map(add_clip_prefix, self._requested, self.clips)) if stored_entries else self._requested
        plan = reconcile_manifest(requested, stored_entries, self._storage, self._overwrite)
        self._entries, self._unrelated_entries = plan.entries, plan.unrelated
        self._obsolete_paths += [path for entry in plan.replaced for path in self._storage.list_paths(entry)]
        self._resumed_entries = [entry for entries in plan.resumed.values() for entry in entries]
        paths = self._list_result_paths()
        if len(set(paths)) < len(paths):
            raise SoluneError("a sequence has the name of an extra field's directory; rename it", self._directory)
        self.pending = {
            index: self._storage.find_pending_pairs(entry) if index in plan.resumed else list(range(len(entry.pairs)))
            for index, entry in plan.entries.items()
        }
        hint = "choose another output" if self._overwrite else _OVERWRITE_HINT
        cause = f"{self._directory}: holds results from other footage under this name; {hint}"
        self.rejected = [SkippedInput(self.clips[index].files[0], cause) for index in plan.rejected]

    def _list_stored_entries(self, storage: Storage) -> list[SequenceEntry]:
        if self._stored is None:
            return []
        if self._stored.version > 1:
            return self._stored.sequences
        indices = match_version_1_sequences(
            self._directory,
            self._stored.settings.get("footage"),
            [any(storage.read_done_flags(entry)) for entry in self._requested],
            lambda indices: self._hasher.hash_footage(self.clips[index] for index in indices),
        )
        return [self._requested[index] for index in indices]

    def _check_replaceable(self, stored_entries: list[SequenceEntry], conflict: str) -> None:
        """Results with a settings `conflict` need `overwrite`, and this run must recompute all `stored_entries`."""
        keys = {key for entry in self._requested for key in (entry.name, entry.fingerprints[0])}
        if any(keys.isdisjoint([entry.name, *entry.fingerprints[:1]]) for entry in stored_entries):
            raise SoluneError(f"{conflict}; choose another output, or delete that directory", self._directory)
        if not self._overwrite:
            raise SoluneError(f"{conflict}; {_OVERWRITE_HINT}", self._directory)

    def _list_result_paths(self) -> list[Path]:
        return [path for entry in self._entries.values() for path in self._storage.list_paths(entry)]

    def _check_untracked_files(self) -> None:
        """Apply the output policy to existing files that the manifest does not list."""
        paths = self._list_result_paths()
        resumed_paths = (path for entry in self._resumed_entries for path in self._storage.list_paths(entry))
        tracked_paths = {*self._obsolete_paths, *resumed_paths}
        check_outputs(tracked_paths, self._inputs, overwrite=True)
        untracked_paths = [path for path in paths if path not in tracked_paths]
        check_outputs(untracked_paths, self._inputs, self._overwrite)
        self._obsolete_paths += filter(Path.exists, untracked_paths)  # or a resumed run would count them as results
        if self._stored is None:
            directories = {self._directory, *(path.parent for path in paths)}
            files = {file for directory in directories for file in directory.glob("[!.]*")}.difference(paths)
            if flow_files := [file for file in files if file.suffix.lower() in FLOW_SUFFIXES]:
                name = min(flow_files).relative_to(self._directory)
                raise SoluneError(f"holds {name}, which is not from this run; choose a new directory", self._directory)


def _delete_temporary_files(paths: set[Path]) -> None:
    """Delete the temporary files that a killed run left while it wrote any of `paths`."""
    for directory in {path.parent for path in paths}:
        for file in directory.glob(".*.partial.*"):
            match = _TEMPORARY_FILE_PATTERN.fullmatch(file.name)
            if match and directory / (match["stem"] + match["suffix"]) in paths:
                file.unlink(missing_ok=True)
