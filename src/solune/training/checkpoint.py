"""The checkpoint file of a training run."""

import io
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from solune.errors import SoluneError
from solune.files import write_atomically
from solune.jobs.migrations import migrate_checkpoint_v1
from solune.settings import format_validation_error
from solune.training.recipe import Recipe

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    """The state that a run resumes from. The field names are the keys in the file."""

    recipe: Recipe
    pairs: dict[str, int]  # pair count by stored source
    fingerprints: dict[str, str]  # content hash by stored source
    teachers: dict[str, str]  # SHA-256 of the external teacher by stage
    options: dict[str, Any] | None  # the network's options, which may come from the initial weights
    info: dict[str, str] | None  # the metadata of the weights file
    step: int
    skipped: int  # number of steps with a non-finite gradient
    network: dict[str, Tensor]
    optimizer: dict[str, Any]
    watchdog: dict[str, Any]

    def write(self, path: Path) -> None:
        """Replace the file `path` atomically."""
        # Serialize in memory, because `torch.save` reports an I/O error as a corrupt archive.
        buffer = io.BytesIO()
        torch.save({"format": FORMAT_VERSION, **vars(self), "recipe": self.recipe.model_dump_json()}, buffer)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.write(buffer.getbuffer())
            file.flush()
            os.fsync(file.fileno())  # otherwise a power failure could leave an empty file at `path`


def read_checkpoint(path: Path) -> Checkpoint:
    """Read the checkpoint at `path`, in the current or an earlier format.

    Raises:
        SoluneError: If the file is damaged, has a later format, or has a recipe that is invalid in this installation.
    """
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        version = state.pop("format")
        if version == 1:
            state = migrate_checkpoint_v1(state)
        if version in (1, FORMAT_VERSION):
            return Checkpoint(**state | {"recipe": Recipe.model_validate_json(state["recipe"])})
    except ValidationError as error:  # for example, the package of a network or a loss term is not installed
        raise SoluneError(format_validation_error(error, Recipe), path) from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError, AttributeError) as error:
        raise SoluneError("damaged, or not a solune checkpoint", path) from error
    raise SoluneError(f"unsupported format version {version}; supported: 1 to {FORMAT_VERSION}; upgrade solune", path)
