"""The directory of a training run: its checkpoint, weights, TensorBoard logs, frozen teachers and pseudo-labels."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock

from solune.data.sources import StoredPairs
from solune.errors import SoluneError
from solune.files import PathLike
from solune.training.checkpoint import Checkpoint, read_checkpoint
from solune.training.recipe import Recipe
from solune.training.recipe_files import diff_recipes

MAX_LISTED_CHANGES = 4


class RunLockedError(SoluneError):
    """Another process is training in the directory."""


class RunDirectory:
    """The paths in the run directory `path`, its lock, and the checks before resuming."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.checkpoint_path = self.path / "checkpoint.pt"
        self.weights_path = self.path / "weights.safetensors"
        self.last_good_path = self.path / "last-good.safetensors"
        self.log_directory = self.path / "curves"

    def get_teacher_path(self, stage_index: int) -> Path:
        """Return the path of the weights that were frozen at the start of the stage `stage_index`."""
        return self.path / "teachers" / f"before-stage-{stage_index + 1}.safetensors"

    def get_label_directory(self, stage_index: int, source_name: str) -> Path:
        """Return the directory of the pseudo-labels of the source `source_name` in the stage `stage_index`."""
        return self.path / "labels" / f"stage-{stage_index + 1}" / source_name

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Lock the directory, or raise `RunLockedError`. The operating system releases the lock of a killed process."""
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise RunLockedError("another run is training here", self.path) from error
        except OSError as error:
            raise SoluneError(f"cannot be written ({error.strerror})", self.path) from error
        with lock:
            for temporary_path in self.path.glob(".checkpoint.*.partial.pt"):
                temporary_path.unlink()
            yield

    def read_matching_checkpoint(
        self, recipe: Recipe, sources: Mapping[str, StoredPairs], teacher_hashes: Mapping[str, str]
    ) -> Checkpoint | None:
        """Return the checkpoint to resume from, or None for a new run.

        Args:
            recipe: The recipe of the requested run.
            sources: Its stored data sources by name.
            teacher_hashes: The SHA-256 of its external teachers by stage.

        Raises:
            SoluneError: If the directory holds a run with another recipe, other data or other teachers.
        """
        if not self.checkpoint_path.exists():
            if self.weights_path.exists():
                raise SoluneError("exists without its checkpoint; train into another directory", self.weights_path)
            return None
        checkpoint = read_checkpoint(self.checkpoint_path)
        # Teachers are compared by hash, so their paths may differ.
        old, new = (each.rename_teachers(lambda _: "frozen weights") for each in (checkpoint.recipe, recipe))
        if changes := diff_recipes(old, new):
            command = f"solune train --resume {shlex.quote(str(self.path))}"
            same_data = " and the same `data`" if checkpoint.pairs else ""
            raise self._make_mismatch_error(changes, f"resume it with `{command}`{same_data}")
        if changes := _find_changed_inputs(checkpoint, sources, teacher_hashes):
            raise self._make_mismatch_error(changes, "pass its original inputs")
        return checkpoint

    def _make_mismatch_error(self, changes: list[str], hint: str) -> SoluneError:
        listed = "; ".join(changes[:MAX_LISTED_CHANGES])
        if len(changes) > MAX_LISTED_CHANGES:
            listed += f"; and {len(changes) - MAX_LISTED_CHANGES} more"
        return SoluneError(f"holds a different run ({listed}); {hint}, or train into another directory", self.path)


def _find_changed_inputs(
    checkpoint: Checkpoint, sources: Mapping[str, StoredPairs], teacher_hashes: Mapping[str, str]
) -> list[str]:
    changes = []
    for name, source in sources.items():
        if checkpoint.pairs[name] != source.count:
            changes.append(f"{name} had {checkpoint.pairs[name]} pairs, now {source.count}")
        elif checkpoint.fingerprints.get(name, source.fingerprint) != source.fingerprint:
            changes.append(f"{name} had other frames" + (", or another mask" if name == "footage" else ""))
    for stage_name, sha256 in checkpoint.teachers.items():
        if teacher_hashes[stage_name] != sha256:
            changes.append(f"the teacher of stages.{stage_name} had other weights")
    return changes
