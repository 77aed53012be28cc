"""`solune.json`: what a directory's results were made from, so that a later run can tell whether it may resume."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from solune.errors import SoluneError
from solune.files import write_atomically
from solune.footage.discovery import MANIFEST_NAME
from solune.jobs.migrations import MANIFEST_VERSION, migrate_manifest


class SequenceEntry(BaseModel):
    """One sequence of a results directory."""

    name: str
    pairs: list[str]  # the name of each pair's results, without a suffix
    fingerprints: list[str]  # the hash of each pair's two frames
    frames: tuple[int, int, int]  # the frame numbers in their clip, as the start, stop and step of a range
    files: list[str]  # the footage: absolute in memory, and stored relative to the file that holds the manifest


class Manifest(BaseModel):
    """The settings that determine a directory's results, and its sequences."""

    version: int = MANIFEST_VERSION  # of the file that it was read from
    settings: dict[str, Any]
    bundled_weights: str | None = None  # the name of the weights, if they are bundled with solune
    radius: float | None = None  # px: the flow magnitude that gets full color
    sequences: list[SequenceEntry] = []


def parse_manifest(content: bytes, path: Path) -> Manifest:
    """Parse the JSON `content`, of any format version, that the file `path` holds."""
    try:
        manifest = Manifest.model_validate(migrate_manifest(json.loads(content), path))
    except SoluneError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise SoluneError(f"is not a valid manifest ({str(error).splitlines()[0]})", path) from error
    directory = path.resolve().parent
    for entry in manifest.sequences:
        entry.files = [os.path.normpath(directory / file) for file in entry.files]
    return manifest


def format_manifest(manifest: Manifest, directory: Path) -> str:
    """Format `manifest` as JSON in the current format version, for a file in `directory`."""
    content: dict[str, Any] = manifest.model_dump() | {"version": MANIFEST_VERSION}
    directory = directory.resolve()
    for entry in content["sequences"]:
        entry["files"] = [_make_relative(Path(file), directory) for file in entry["files"]]
    # Pydantic's encoder rejects file names that are not UTF-8. An option's value may be a NumPy scalar.
    return json.dumps(content, indent=2, default=lambda scalar: scalar.item())


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of `directory`, or None if it has none."""
    path = directory / MANIFEST_NAME
    return parse_manifest(path.read_bytes(), path) if path.exists() else None


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest` into `directory` atomically."""
    with write_atomically(directory / MANIFEST_NAME) as temporary_path:
        temporary_path.write_text(format_manifest(manifest, directory) + "\n")


def find_settings_conflict(stored: Manifest | None, requested: Manifest) -> str | None:
    """Return why a run with the `requested` settings cannot add to the `stored` results, or None if it can."""
    for name, value in requested.settings.items():
        if stored is None or stored.settings.get(name) == value:
            continue
        if name == "weights" and requested.bundled_weights and requested.bundled_weights == stored.bundled_weights:
            return f"was begun with another release's {stored.bundled_weights}, and the bundled weights have changed"
        values = f" ({stored.settings.get(name)}, not {value})" if name.startswith("--") else ""
        return f"holds results from other {name}{values}"
    return None


def _make_relative(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, or its bare name if it is on another drive."""
    return Path(os.path.relpath(path, directory)).as_posix() if path.drive == directory.drive else path.name
