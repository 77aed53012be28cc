"""Reading what earlier releases stored. The rest of the job layer handles only the current formats.

| format | version | change |
|---|---|---|
| manifest | 2 | lists its sequences; version 1 has one hash of all footage, as the setting "footage" |
| manifest | 3 | footage paths are relative; absolute ones still resolve |
| checkpoint | 2 | has content hashes of the data and teachers, and the metadata of the weights |
| compact file | 2 | embeds a manifest of version 3, and may hold `uncertainty` |
| field | 2 | states its quantity and units; has uncertainty and correlation, which version 1 lacks |
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from solune.errors import SoluneError
from solune.footage.pairing import make_natural_sort_key

MANIFEST_VERSION = 3
COMPACT_VERSION = 2
FIELD_VERSION = 2
# The setting that names the release which began a directory. Those releases zeroed static flow by other rules.
EARLIER_RELEASE_KEY = "begun by release"

# Version 1 does not say whether its weights were bundled. Only solune 0.1.0 wrote it, and this was its `lite`.
_FIRST_LITE_SHA256 = "fb0a3d1df30f87326e11756e2b05dd564d6d7d95a1626e7c1f8965f09a7e1111"
# The settings that are newer than some manifests, with the value that those runs had in effect.
_IMPLICIT_SETTINGS = {"--polish": False, "--three-frames": False, "--hold-still": True, "--uncertainty": False}
_RELEASES_BY_VERSION = {1: "0.1.0", 2: "0.2.0"}


def check_version(version: Any, current_version: int, path: Path) -> None:
    """Raise `SoluneError` unless the format `version` of the file `path` is from 1 to `current_version`."""
    if version not in range(1, current_version + 1):
        raise SoluneError(f"unsupported format version {version}; supported: 1 to {current_version}", path)


def migrate_manifest(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the parsed manifest `content` of the file `path` with all current fields. Its `version` is unchanged."""
    check_version(content["version"], MANIFEST_VERSION, path)
    if content["version"] < MANIFEST_VERSION:
        content["settings"] = _IMPLICIT_SETTINGS | content["settings"]
        content["settings"][EARLIER_RELEASE_KEY] = _RELEASES_BY_VERSION[content["version"]]
    if content["version"] == 1 and content["settings"].get("weights") == _FIRST_LITE_SHA256:
        content["bundled_weights"] = "lite"
    return content


def migrate_field_description(values: dict[str, str], path: Path) -> dict[str, str]:
    """Return the stored description `values` of the field file `path` with all current keys."""
    check_version(int(values["format_version"]), FIELD_VERSION, path)
    return {"quantity": "velocity", "units": f"{values['length_unit']}/{values['time_unit']}"} | values


def list_version_1_sequences(directory: Path, suffix: str, field_names: Collection[str]) -> list[dict[str, Any]]:
    """Return the sequence entries of a version 1 `directory`: one for each subdirectory with flow files.

    Args:
        directory: The results directory.
        suffix: The suffix of its flow files.
        field_names: The subdirectories that hold other fields than the flow.
    """
    names_by_parent = defaultdict(list)
    for file in sorted(directory.rglob(f"[!.]*{suffix}"), key=make_natural_sort_key):
        name = file.relative_to(directory).with_suffix("")
        if name.parts[0] not in field_names:
            names_by_parent[name.parent].append(name.as_posix())
    return [
        {
            "name": parent.as_posix() if parent.parts else names[0],
            "pairs": names,
            "fingerprints": [],
            "frames": (0, len(names) + 1, 1),
            "files": [],
        }
        for parent, names in names_by_parent.items()
    ]


def match_version_1_sequences(
    directory: Path, stored_hash: str | None, has_results: list[bool], hash_sequences: Callable[[list[int]], str]
) -> list[int]:
    """Return the indices of a run's sequences that a version 1 `directory` was made from.

    Its one hash covers either all of the run's sequences or, if clips were added, those that have results.

    Args:
        directory: The results directory, which the error names.
        stored_hash: Its setting "footage".
        has_results: For each of the run's sequences, whether the directory has any result of it.
        hash_sequences: Returns the footage hash of the sequences at the given indices.
    """
    all_indices = list(range(len(has_results)))
    for indices in (all_indices, [index for index in all_indices if has_results[index]]):
        if hash_sequences(indices) == stored_hash:
            return indices
    raise SoluneError(
        "holds results from other footage; choose another output or, to add to them, "
        "first run the command once with only the footage that they were made from",
        directory,
    )


def migrate_checkpoint_v1(state: dict[str, Any]) -> dict[str, Any]:
    """Return the `state` of a training checkpoint of version 1 in the layout of version 2."""
    recipe = json.loads(state["recipe"])
    for key, old_default in (("patience", 200), ("grace", 5000)):  # None scales them with the run's length
        if recipe["collapse"][key] == old_default:
            recipe["collapse"][key] = None
    return state | {
        "recipe": json.dumps(recipe),
        "fingerprints": {},
        "teachers": {},
        "options": None,
        "info": None,
        "watchdog": state["watchdog"] | {"skipped_in_a_row": 0},
    }
