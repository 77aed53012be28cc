"""Matching a run's sequences to those in a results directory: which resume, which are new, and which conflict."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from solune.footage.file_footage import FileFootage
from solune.jobs.fingerprints import FootageHasher, is_in_memory
from solune.jobs.flow.storage import Storage
from solune.jobs.manifest import SequenceEntry


class Reconciliation(NamedTuple):
    """The result of `reconcile_manifest`. The integers are indices of the requested sequences."""

    entries: dict[int, SequenceEntry]  # the accepted sequences, under the names that their results have or get
    resumed: dict[int, list[SequenceEntry]]  # the stored entries whose results now belong to a requested sequence
    replaced: list[SequenceEntry]  # the stored entries whose files must be deleted before any write
    unrelated: list[SequenceEntry]  # the stored entries that stay unchanged
    rejected: list[int]  # the sequences whose names are in use by results of other footage


def create_entry(clip: FileFootage, hasher: FootageHasher) -> SequenceEntry:
    """Return the manifest entry of the single-sequence `clip`, with fingerprints from `hasher`."""
    (sequence,) = clip.sequences
    files = sequence.source if isinstance(sequence.source, list) else [] if is_in_memory(sequence) else clip.files
    directories = {directory: directory.resolve() for directory in {file.parent for file in files}}
    return SequenceEntry(
        name=clip.name,
        pairs=clip.names,
        fingerprints=hasher.hash_pairs(sequence),
        frames=(sequence.indices.start, sequence.indices.stop, sequence.indices.step),
        files=[str(directories[file.parent] / file.name) for file in files],  # a symbolic link keeps its own name
    )


def add_clip_prefix(entry: SequenceEntry, clip: FileFootage) -> SequenceEntry:
    """Return the `entry` of `clip` with its pairs in a subdirectory, if their names are bare frame numbers."""
    is_named_after_images = isinstance(clip.sequences[0].source, list) or entry.pairs[0] == entry.name
    if is_named_after_images or "/" in entry.pairs[0]:
        return entry
    prefix = entry.name.partition("/")[0]
    return entry.model_copy(update={"pairs": [f"{prefix}/{name}" for name in entry.pairs]})


def reconcile_manifest(
    requested: list[SequenceEntry], stored: list[SequenceEntry], storage: Storage, overwrite: bool
) -> Reconciliation:
    """Match the `requested` entries to the `stored` ones, whose results are in `storage`.

    An entry with the same name and other hashes is rejected, or replaces the stored one if `overwrite` is true.
    """
    matches = _match_entries(requested, stored)
    entries = [_adopt_names(entry, matches.get(index)) for index, entry in enumerate(requested)]
    conflicts = _find_conflicts(entries, stored)
    conflicting_entries = {old.name: old for group in conflicts for old in group}
    done_pairs = {
        name: set(compress(_list_pair_keys(old), storage.read_done_flags(old)))
        for name, old in conflicting_entries.items()
    }

    def is_superset(index: int) -> bool:
        """Return whether each conflicting result is of one of the sequence's own pairs, as after an image is added."""
        pairs = set(_list_pair_keys(entries[index]))
        return all(done_pairs[old.name] <= pairs for old in conflicts[index])

    def can_resume(index: int) -> bool:
        has_same_locations = all(storage.has_same_locations(old, entries[index]) for old in conflicts[index])
        return bool(conflicts[index]) and has_same_locations and is_superset(index)

    resumable = {index for index in range(len(entries)) if can_resume(index)}
    protected_names = {old.name for index in resumable for old in conflicts[index] if done_pairs[old.name]}
    accepted: set[int] = set()
    used_names: set[tuple[str, str]] = set()
    for index in sorted(range(len(entries)), key=lambda index: index not in resumable):
        is_unprotected = protected_names.isdisjoint(old.name for old in conflicts[index])
        can_replace = is_unprotected and (overwrite or is_superset(index))
        names = _get_reserved_names(entries[index])
        if (index in resumable or can_replace) and used_names.isdisjoint(names):
            accepted.add(index)
            used_names |= names

    superseded_names = {old.name for index in accepted for old in conflicts[index]}
    return Reconciliation(
        entries={index: entries[index] for index in sorted(accepted)},
        resumed={index: conflicts[index] for index in accepted & resumable},
        replaced=list({old.name: old for index in accepted - resumable for old in conflicts[index]}.values()),
        unrelated=[old for old in stored if old.name not in superseded_names],
        rejected=[index for index in range(len(entries)) if index not in accepted],
    )


def _get_reserved_names(entry: SequenceEntry) -> set[tuple[str, str]]:
    """Return the names that `entry` reserves in a directory on a case-insensitive file system."""
    return {("sequence", entry.name.casefold()), *(("pair", name.casefold()) for name in entry.pairs)}


def _match_entries(requested: list[SequenceEntry], stored: list[SequenceEntry]) -> dict[int, SequenceEntry]:
    """Return the `stored` entry, if any, for each index of `requested`.

    Names mirror the footage's directories and change when a sibling directory is added, so content takes precedence.
    """
    key_functions: list[Callable[[SequenceEntry], Hashable]] = [
        lambda entry: (entry.name, entry.fingerprints[0]),
        lambda entry: (*(Path(file).name for file in entry.files[:1]), entry.fingerprints[0]),
        lambda entry: entry.name,
    ]
    matches: dict[int, SequenceEntry] = {}
    for get_key in key_functions:
        matched_names = {entry.name for entry in matches.values()}
        candidates = defaultdict(list)
        for entry in reversed(stored):
            if entry.name not in matched_names:
                candidates[get_key(entry)].append(entry)
        for index, entry in enumerate(requested):
            if index not in matches and candidates[get_key(entry)]:
                matches[index] = candidates[get_key(entry)].pop()
    return matches


def _adopt_names(entry: SequenceEntry, old: SequenceEntry | None) -> SequenceEntry:
    """Return `entry` under the names that its results have in the stored entry `old`."""
    if old is None:
        return entry
    if entry.fingerprints == old.fingerprints:
        pairs = old.pairs
    else:
        directory = PurePosixPath(old.pairs[0]).parent
        pairs = [(directory / PurePosixPath(name).name).as_posix() for name in entry.pairs]
    return entry.model_copy(update={"name": old.name, "pairs": pairs})


def _find_conflicts(entries: list[SequenceEntry], stored: list[SequenceEntry]) -> list[list[SequenceEntry]]:
    """Return, for each of `entries`, the `stored` entries that reserve any of its names."""
    owners = {name: index for index, old in enumerate(stored) for name in _get_reserved_names(old)}
    owner_sets = ({owners[name] for name in _get_reserved_names(entry) if name in owners} for entry in entries)
    return [[stored[index] for index in sorted(indices)] for indices in owner_sets]


def _list_pair_keys(entry: SequenceEntry) -> list[tuple[str, str]]:
    return list(zip(entry.pairs, entry.fingerprints, strict=True))
