"""`Job`: the shared options of one run, applied to its footage, estimator, outputs and progress."""

import os
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from solune.errors import SoluneError, check_positive
from solune.files import PathLike
from solune.footage import FrameSequence, load_mask, open_footage
from solune.footage.arrays import open_arrays
from solune.footage.file_footage import FileFootage
from solune.jobs.fingerprints import hash_mask
from solune.jobs.manifest import Manifest
from solune.jobs.options import OPTIONS, JobOptions, format_flag, format_frames
from solune.jobs.outputs import OutputTransaction

if TYPE_CHECKING:
    from solune.estimator import Estimator

_MAX_LISTED_NAMES = 6

GroupKey = Callable[[FrameSequence], Hashable]


class Job:
    """One run of a command over footage.

    Args:
        options: The caller's shared keyword arguments.
        **defaults: The command's own defaults, where they differ from those that `JobOptions` declares.

    Raises:
        TypeError: If `options` has a key that is no shared option.

    >>> job = Job({"stride": 2}, polish=True)
    >>> job.open_footage(np.zeros((5, 32, 32))).names, job.options["polish"]
    (['000000', '000002'], True)
    """

    def __init__(self, options: JobOptions, **defaults: Any) -> None:
        if unknown_names := options.keys() - OPTIONS.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
        declared_defaults = {name: option.default for name, option in OPTIONS.items()}
        if predictor := getattr(options.get("weights"), "predictor", None):
            declared_defaults["hold_still"] = predictor.hold_still
        self.options = cast(JobOptions, declared_defaults | defaults | dict(options))
        check_positive("scale", self.options["scale"])
        check_positive("stride", self.options["stride"])
        self.input_paths: list[Path] = []
        self.add_inputs(self.options["mask"], self.options["weights"])

    def add_inputs(self, *arguments: Any) -> None:
        """Protect the existing files among `arguments` from being overwritten. Arrays, URLs and None are ignored."""
        paths = (os.path.expanduser(value) for value in arguments if _is_path(value))  # noqa: PTH111
        self.input_paths += [Path(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113 (Path rejects long URLs)

    def open_footage(
        self, footage: Any, *, skip_bad: bool = False, group_key: GroupKey | None = None, single_group: bool = False
    ) -> FileFootage:
        """Open the footage that the options select, report what was found, and add its files to the inputs.

        Args:
            footage: One path, several paths, or a list or an array of frames.
            skip_bad: Whether files that cannot be opened are listed in the result's `skipped` instead of raising.
            group_key: Sequences with equal keys form a group, which the option `sequence` selects as a whole.
                By default each sequence is its own group.
            single_group: Whether to raise `SoluneError` if more than one group remains.
        """
        sources = [footage] if _is_path(footage) else footage
        if not hasattr(sources, "__getitem__"):
            raise SoluneError(f"footage: expected paths, or a list or an array of frames, got {type(footage).__name__}")
        frames, stride, pairing = self.options["frames"], self.options["stride"], self.options["pairing"]
        if all(map(_is_path, sources)):
            time_axis = self.options["time_axis"]
            opened = open_footage(
                *sources, frames=frames, stride=stride, pairing=pairing, time_axis=time_axis, skip_bad=skip_bad
            )
            self.add_inputs(*opened.files, *(path for path, _ in opened.skipped))
        else:
            opened = open_arrays(sources, frames, stride, pairing)
        self.report_message(f"Found {opened.summary}")
        return _select_group(opened, self.options["sequence"], group_key or id, single_group)

    def open_outputs(self) -> OutputTransaction:
        """Return the context manager through which the job writes its outputs."""
        return OutputTransaction(self.input_paths, self.options["overwrite"])

    @cached_property
    def mask(self) -> np.ndarray | None:
        """The option `mask` as a bool H×W array, true where the frames are ignored."""
        return None if self.options["mask"] is None else load_mask(self.options["mask"])

    @cached_property
    def estimator(self) -> "Estimator":
        """The estimator of the option `weights`. It is loaded on first use, so check the outputs before that."""
        return self.load_estimator(self.options["weights"])

    def load_estimator(self, weights: "PathLike | Estimator") -> "Estimator":
        """Load `weights`, unless they are an estimator already, and validate the option `iterations` against them."""
        if isinstance(weights, str | os.PathLike):
            from solune.estimator import load  # importing PyTorch takes seconds, which a rejected run should not cost

            weights = load(weights, self.options["device"], self.options["precision"])
        weights.network.resolve_iterations(self.options["iterations"])
        return weights.with_hold_still(self.options["hold_still"])

    def get_estimation_options(self) -> dict[str, Any]:
        """Return the keyword arguments that the methods of `Estimator` share."""
        options = self.options
        return {
            "iterations": options["iterations"],
            "scale": options["scale"],
            "mask": self.mask,
            "polish": options["polish"],
        }

    def create_manifest(self, command_settings: dict[str, Any]) -> Manifest:
        """Return the manifest of all that determines the results: the shared settings and `command_settings`.

        This loads the estimator. The values in `command_settings` must be equal after a round trip through JSON.
        """
        estimator = self.estimator
        values = {format_flag(name): value for name, value in self.options.items() if OPTIONS[name].is_setting}
        settings = {flag: format_frames(value) if isinstance(value, slice) else value for flag, value in values.items()}
        settings |= command_settings | {
            "mask": None if self.mask is None else hash_mask(self.mask),
            "weights": estimator.info.sha256,
            "--iterations": list(estimator.network.resolve_iterations(self.options["iterations"])),
            "--precision": estimator.precision,
        }
        name = estimator.info.origin.removesuffix(" (bundled)")
        return Manifest(settings=settings, bundled_weights=name if name != estimator.info.origin else None)

    def report_message(self, text: str) -> None:
        """Pass one line of `text` to the option `on_message`."""
        if callback := self.options["on_message"]:
            callback(text)

    def report_progress(self, completed_count: int, total_count: int) -> None:
        """Pass `completed_count` and `total_count` to the option `on_progress`."""
        if callback := self.options["on_progress"]:
            callback(completed_count, total_count)

    def report_resume(self, completed_count: int, total_count: int) -> None:
        """Report that an earlier run left `completed_count` of `total_count` pairs, unless it left none."""
        if completed_count:
            self.report_message(f"Resuming: {completed_count} of {total_count} pairs are already done")


def format_names(names: list[str]) -> str:
    """Join the first few of the sequence `names` for an error message."""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (", …" if names[_MAX_LISTED_NAMES:] else "")


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _select_group(footage: FileFootage, name: str | None, group_key: GroupKey, single_group: bool) -> FileFootage:
    """Return the group of `footage` that contains the sequence `name`, or all of `footage` if `name` is None."""
    if name is None and not single_group:
        return footage
    groups: dict[Hashable, list[FileFootage]] = {}
    for clip in footage.split():
        groups.setdefault(group_key(clip.sequences[0]), []).append(clip)
    if name is None and len(groups) == 1:
        return footage
    for clips in groups.values():
        if any(clip.name == name for clip in clips):
            return join_clips(clips)
    problem = f"has {len(groups)} sequences, expected one" if name is None else f"has no sequence {name!r}"
    names = format_names([clips[0].name for clips in groups.values()])
    raise SoluneError(f"the footage {problem}; choose with `sequence` among {names}")


def join_clips(clips: list[FileFootage]) -> FileFootage:
    """Return the single-sequence `clips` as one footage. This is the inverse of `FileFootage.split`."""
    pair_names = [name for clip in clips for name in clip.names]
    return FileFootage([clip.sequences[0] for clip in clips], pair_names, [clip.name for clip in clips])
