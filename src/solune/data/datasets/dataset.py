"""The common representation of all data sets: their pairs on disk, and the expected number of pairs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from solune.errors import SoluneError
from solune.formats.flow import read_flow
from solune.formats.images import read_image


@dataclass(frozen=True)
class GroundTruth:
    """A pair's ground truth.

    `flow` is H×W×K×2, with K vectors per pixel (4 in Spring, otherwise 1) and NaN where it is unknown. `regions` holds
    H×W masks by name.
    """

    flow: np.ndarray
    regions: dict[str, np.ndarray] = field(default_factory=dict)
    visible: np.ndarray | None = (
        None  # KITTI's separate ground truth for visible pixels; 2012's vectors differ from `flow`'s
    )


@dataclass(frozen=True)
class Sample:
    """The files of one pair. `name` is unique in its data set, and is the pair's path in a submission."""

    name: str
    first: Path
    second: Path
    flow: Path | None = None
    occlusions: Path | None = None  # an image that is non-zero where occluded
    visible_flow: Path | None = None  # flow that is known only where visible
    objects: Path | None = None  # an image that is non-zero in the foreground
    truth_scale: int = 1  # ground-truth vectors per pixel, along each axis
    decode: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None  # for frames that are not one image per file

    def read_frames(self) -> tuple[np.ndarray, np.ndarray]:
        """Read the pair's two frames."""
        first, second = self.decode() if self.decode else (read_image(self.first), read_image(self.second))
        _check_size(second, first.shape[:2], self.second)
        return first, second

    def read_ground_truth(self, size: tuple[int, ...]) -> GroundTruth:
        """Read the ground truth for frames of `size` (height, width), with the regions whose masks exist."""
        if self.flow is None:
            raise SoluneError(f"{self.name} has no label")
        (height, width), scale = size, self.truth_scale
        flow = _check_size(read_flow(self.flow), (height * scale, width * scale), self.flow)
        flow = flow.reshape(height, scale, width, scale, 2).swapaxes(1, 2).reshape(height, width, -1, 2)
        regions: dict[str, np.ndarray] = {}
        for path, zero, non_zero in [
            (self.occlusions, "visible", "occluded"),
            (self.objects, "background", "foreground"),
        ]:
            if path and path.is_file():
                mask = np.atleast_3d(_check_size(read_image(path), size, path)).max(axis=2) > 0
                regions |= {zero: ~mask, non_zero: mask}
        visible = None
        if self.visible_flow and self.visible_flow.is_file():
            visible = _check_size(read_flow(self.visible_flow), size, self.visible_flow)[:, :, None]
            regions["occluded"] = np.isnan(visible[..., 0, 0])
        return GroundTruth(flow, regions, visible)


@dataclass(frozen=True)
class Part:
    """Pairs that are scored together, such as one of Sintel's passes. `total` is their number in the full data set."""

    name: str
    samples: list[Sample]
    total: int

    @property
    def complete(self) -> bool:
        """Whether all pairs are on disk."""
        return len(self.samples) >= self.total

    @property
    def coverage(self) -> str:
        """The part's name, with the actual and the expected number of pairs."""
        return f"{self.name}: {len(self.samples):,} of {self.total:,} pairs"


@dataclass(frozen=True)
class Dataset:
    """The pairs of one split that are on disk. `note` is a caveat about any result on them."""

    name: str
    root: Path
    split: str
    parts: list[Part]
    note: str = ""

    @property
    def samples(self) -> list[Sample]:
        """The pairs of all parts."""
        return [sample for part in self.parts for sample in part.samples]

    @property
    def complete(self) -> bool:
        """Whether all parts are complete."""
        return all(part.complete for part in self.parts)

    @property
    def notes(self) -> list[str]:
        """The caveats to report with a result: `note`, and each incomplete part."""
        partial = [f"{part.coverage} (partial: not comparable with full results)" for part in self.parts]
        lines = [line for line, part in zip(partial, self.parts, strict=True) if not part.complete]
        return [self.note, *lines] if self.note else lines

    def __len__(self) -> int:
        return len(self.samples)


def _check_size(array: np.ndarray, size: tuple[int, ...], path: Path) -> np.ndarray:
    if array.shape[:2] != size:
        raise SoluneError(f"is {array.shape[0]}×{array.shape[1]}, but its pair needs {size[0]}×{size[1]}", path)
    return array
