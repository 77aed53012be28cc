"""The output policy: no existing file is replaced without `overwrite`, and a run resumes only its own work."""

import errno
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from solune.errors import SoluneError
from solune.files import PathLike, translate_write_errors
from solune.footage.discovery import MANIFEST_NAME
from solune.jobs.locking import hold_lock
from solune.jobs.manifest import Manifest, find_settings_conflict, read_manifest, write_manifest
from solune.jobs.migrations import EARLIER_RELEASE_KEY

_LOCK_NAME = ".output.lock"
_STAGING_NAME = "staging"
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[PathLike], overwrite: bool = False) -> None:
    """Raise `SoluneError` for an output that is not writable, or whose writing would lose data.

    Args:
        outputs: The files that will be written.
        inputs: The files that the run reads. They are never replaced, whichever link or relative path names them.
        overwrite: Whether other existing files may be replaced.

    >>> from solune.sample import FRAMES
    >>> check_outputs([FRAMES[1]], inputs=[])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    solune.errors.SoluneError: ...bunny_2.jpg: exists; choose another output, or pass `overwrite` to replace it
    """
    input_ids = {_get_file_id(Path(path)) for path in inputs if Path(path).exists()}
    writable_directories: set[Path] = set()
    for path in outputs:
        if path.is_dir():
            raise SoluneError("cannot be written (it is a directory)", path)
        if path.exists() and _get_file_id(path) in input_ids:
            raise SoluneError("is an input and would be overwritten; choose another output", path)
        if os.path.lexists(path) and not overwrite:
            raise SoluneError("exists; choose another output, or pass `overwrite` to replace it", path)
        if path.parent not in writable_directories:
            with translate_write_errors(path):
                tempfile.TemporaryFile(dir=next(parent for parent in path.parents if parent.exists())).close()
            writable_directories.add(path.parent)


@dataclass(frozen=True)
class _Output:
    path: Path  # as the caller named it
    directory: Path  # receives the staged files
    work_directory: Path
    patterns: list[str]  # match the files in `directory` that belong to the output

    @property
    def staging_directory(self) -> Path:
        return self.work_directory / _STAGING_NAME

    def find_existing_files(self) -> list[Path]:
        return [path for pattern in self.patterns for path in sorted(self.directory.glob(pattern))]

    def find_staged_files(self) -> dict[Path, Path]:
        """Return each staged file by its final path."""
        files = (path for path in sorted(self.staging_directory.rglob("*")) if path.is_file())
        return {self.directory / path.relative_to(self.staging_directory): path for path in files}

    def find_resumable_files(self) -> list[Path]:
        paths = (path for path in self.work_directory.glob("[!.]*") if path.name not in (MANIFEST_NAME, _STAGING_NAME))
        return [path for path in paths if path.is_file() or any(path.glob("[!.]*"))]


class OutputTransaction:
    """A context manager that gives a run's output files their final paths together, if its block succeeds.

    Each output has a locked work directory, `OUTPUT.parts/`, where its files are staged. After a failure that directory
    remains only if it holds resumable work. After a kill, the next run for the same output cleans it up.

    Args:
        inputs: The files that the run reads, which are never replaced.
        overwrite: Whether existing files may be replaced, and another run's unfinished work discarded.

    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with OutputTransaction() as outputs:
    ...         _ = outputs.add_file(Path(directory, "table.csv")).write_text("x,y")
    ...         print(os.listdir(directory))
    ...     print(os.listdir(directory))
    ['table.csv.parts']
    ['table.csv']
    """

    def __init__(self, inputs: Collection[PathLike] = (), overwrite: bool = False) -> None:
        self._inputs, self._overwrite = inputs, overwrite  # not copied: a job may add inputs later
        self._outputs: dict[Path, _Output] = {}
        self.cleanup = ExitStack()  # unwound after the commit, or after a failure
        self._is_committed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, error: BaseException | None, traceback: Any) -> None:
        with self.cleanup:
            if error is None:
                self._commit()
            elif isinstance(error, OSError) and error.errno in _NO_SPACE_ERRNOS and self._outputs:
                raise SoluneError(f"cannot be written ({error.strerror})", next(iter(self._outputs))) from error
            elif isinstance(error, SoluneError) and error.path:
                for output in self._outputs.values():
                    if error.path.is_relative_to(output.staging_directory):
                        final_path = output.directory / error.path.relative_to(output.staging_directory)
                        raise SoluneError(error.reason, final_path) from error

    def add_file(self, path: Path, companions: Iterable[str] = (), resumable: bool = False) -> Path:
        """Check and lock the output file `path`, and return the staging path to write instead.

        Files and directories that are written beside the staging path are committed beside `path`.

        Args:
            path: The final path.
            companions: Glob patterns, relative to the directory of `path`, of further files that belong to this output.
                Existing matches require `overwrite`, and the commit replaces or deletes all of them.
            resumable: Whether the caller will call `resume`. Otherwise unfinished work requires `overwrite`.
        """
        check_outputs([path], self._inputs, self._overwrite)
        output = _Output(path, path.parent, path.with_name(f"{path.name}.parts"), list(companions))
        self._add_output(output, resumable)
        return output.staging_directory / path.name

    def add_directory(self, path: Path, pattern: str) -> Path:
        """Check and lock the output directory `path`, and return the staging directory to write into instead.

        Existing files that match the glob `pattern` require `overwrite`, and the commit replaces or deletes them.
        """
        if (path / MANIFEST_NAME).exists():
            raise SoluneError("holds the results of `solune flow`; choose another directory", path)
        output = _Output(path, path, path / "solune.parts", [pattern])  # inside, since `path` may be a mount point
        self._add_output(output, resumable=False)
        return output.staging_directory

    def resume(self, path: Path, manifest: Manifest) -> Path:
        """Return the work directory of the resumable output `path`, in which the caller keeps its unfinished work.

        The files in it were written under the settings of `manifest`. The caller must write them crash-safely.

        Raises:
            SoluneError: If it holds work under other settings. With `overwrite`, that work is discarded instead.
        """
        output = self._outputs[path]
        if output.find_resumable_files():
            stored = read_manifest(output.work_directory)
            release = stored and stored.settings.get(EARLIER_RELEASE_KEY)
            conflict = f"was begun by solune {release}" if release else find_settings_conflict(stored, manifest)
            if conflict is None:
                return output.work_directory
            self.discard_work(path, conflict)
        write_manifest(output.work_directory, manifest)
        return output.work_directory

    def discard_work(self, path: Path, reason: str) -> None:
        """Delete the unfinished work of the output `path`. Without `overwrite`, raise `SoluneError` with `reason`."""
        output = self._outputs[path]
        if not self._overwrite:
            raise SoluneError(
                f"{reason}; choose another output, or pass `overwrite` to discard it", output.work_directory
            )
        for file in output.find_resumable_files():
            shutil.rmtree(file) if file.is_dir() else file.unlink()

    def _add_output(self, output: _Output, resumable: bool) -> None:
        if any(other.path.resolve() == output.path.resolve() for other in self._outputs.values()):
            raise SoluneError("is given for two outputs", output.path)
        work_directory = output.work_directory
        check_outputs(output.find_existing_files(), self._inputs, self._overwrite)
        if not (work_directory / MANIFEST_NAME).exists() and any(work_directory.glob("[!.]*")):
            raise SoluneError(
                "is needed for unfinished work but holds other files; choose another output", work_directory
            )
        self.cleanup.enter_context(_create_directory(work_directory, output.path))
        self.cleanup.enter_context(hold_lock(work_directory / _LOCK_NAME, output.path))
        self.cleanup.callback(self._clean_work_directory, output)
        self._outputs[output.path] = output
        if not output.find_resumable_files():
            write_manifest(work_directory, Manifest(settings={}))  # marks the directory as ours, and as no footage
        elif not resumable:
            self.discard_work(output.path, "holds the unfinished work of another command")
        shutil.rmtree(output.staging_directory, ignore_errors=True)  # left by a killed run
        with translate_write_errors(output.path):
            output.staging_directory.mkdir()

    def _commit(self) -> None:
        outputs = self._outputs.values()
        staged_files: dict[Path, Path] = {}
        for output in outputs:
            files = output.find_staged_files()
            if duplicates := files.keys() & staged_files.keys():
                raise SoluneError("is given for two outputs", min(duplicates))
            staged_files |= files
        paths = {*staged_files, *(path for output in outputs for path in output.find_existing_files())}
        check_outputs(sorted(paths), self._inputs, self._overwrite)  # a file may have appeared during the run
        # Delete all old files first, and move the named outputs last: an interrupted commit then never mixes two runs.
        ordered_paths = sorted(paths, key=self._outputs.__contains__)
        for path in reversed(ordered_paths) if len(paths) > 1 or not staged_files else ():
            path.unlink(missing_ok=True)
        for path in filter(staged_files.__contains__, ordered_paths):
            with translate_write_errors(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                staged_files[path].replace(path)
        for directory in {path.parent for path in paths} - {output.directory for output in outputs}:
            with suppress(OSError):
                directory.rmdir()  # if it held only stale companions
        self._is_committed = True

    def _clean_work_directory(self, output: _Output) -> None:
        shutil.rmtree(output.staging_directory, ignore_errors=True)
        if self._is_committed or not output.find_resumable_files():
            # The manifest goes last, so that a directory whose cleanup was interrupted is still recognized as ours.
            for path in sorted(output.work_directory.iterdir(), key=lambda path: path.name == MANIFEST_NAME):
                if path.name != _LOCK_NAME:
                    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def _create_directory(directory: Path, output: Path) -> Iterator[None]:
    """Create `directory` for `output`. Afterwards remove it and the parents that were created, if they are empty."""
    new_parents = [parent for parent in directory.parents if not parent.exists()]
    with translate_write_errors(output):
        directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in (directory, *new_parents):
                path.rmdir()


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
