"""Data sets in their official layouts: labeled pairs for evaluation, and unlabeled pairs for training."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from solune.data.datasets import benchmarks
from solune.data.datasets.dataset import Dataset, GroundTruth, Part, Sample
from solune.data.datasets.directory import open_directory
from solune.errors import SoluneError
from solune.files import PathLike

__all__ = ["Dataset", "GroundTruth", "Part", "Sample", "list_training_pairs", "open_dataset"]

# Each name's reader and splits. The first split is the one that the paper evaluates on.
DATASETS: dict[str, tuple[Callable[..., Dataset], tuple[str, ...]]] = {
    "chairs": (benchmarks.open_chairs, ("validation", "training", "all")),
    "sintel": (benchmarks.open_sintel, ("training", "test")),
    "sintel-clean": (partial(benchmarks.open_sintel, passes=("clean",)), ("training", "test")),
    "sintel-final": (partial(benchmarks.open_sintel, passes=("final",)), ("training", "test")),
    "kitti2015": (partial(benchmarks.open_kitti, year=2015), ("training", "test")),
    "kitti2012": (partial(benchmarks.open_kitti, year=2012), ("training", "test")),
    "middlebury": (benchmarks.open_middlebury, ("training",)),
    "spring": (benchmarks.open_spring, ("training",)),
    "folder": (open_directory, ("all",)),
}

TRAINING_SETS: dict[str, Callable[[Path], list[Sample]]] = {
    "chairs": lambda root: benchmarks.open_chairs(root, "training", labeled=False).samples,
    "sintel-test": partial(benchmarks.list_sintel_pairs, split="test"),
    "sintel-training": partial(benchmarks.list_sintel_pairs, split="training"),
    "kitti-multiview": benchmarks.list_kitti_multiview_pairs,
    "kitti-multiview-stereo": benchmarks.list_kitti_stereo_pairs,
}


def open_dataset(name: str, root: PathLike, split: str | None = None, **footage_options: Any) -> Dataset:
    """List a data set's pairs that have both frames and, except in the test split, ground truth.

    Args:
        name: One of `DATASETS`.
        root: The data set's root directory.
        split: The default is the split that the paper evaluates on.
        **footage_options: For the name "folder", the `pairing` and `time_axis` of `open_footage`.

    Raises:
        SoluneError: If `name` or `split` is unknown, or `root` has no such pair.
    """
    if name not in DATASETS:
        raise SoluneError(f"unknown data set {name!r}: expected one of {', '.join(DATASETS)}")
    read, splits = DATASETS[name]
    split = split or splits[0]
    if split not in splits:
        raise SoluneError(f"{name} has no split {split!r}: expected {' or '.join(splits)}")
    labeled = split != "test"
    dataset = read(_check_root(root, name), split, labeled, **footage_options)
    if not dataset.samples:
        requirement = "both frames and a flow file" if labeled else "both frames"
        raise SoluneError(f"no pair of {name} (split {dataset.split!r}) has {requirement}", root)
    return dataset


def list_training_pairs(name: str, root: PathLike) -> list[tuple[Path, Path]]:
    """List the frame paths of each pair of the training set `name` under `root`. Ground truth is not needed."""
    if name not in TRAINING_SETS:
        raise SoluneError(f"unknown training set {name!r}: expected one of {', '.join(TRAINING_SETS)}")
    samples = TRAINING_SETS[name](_check_root(root, name))
    if not samples:
        raise SoluneError(f"no training pair of {name} has both frames", root)
    return [(sample.first, sample.second) for sample in samples]


def _check_root(root: PathLike, name: str) -> Path:
    path = Path(root).expanduser()
    if not path.is_dir():
        raise SoluneError(f"no such directory; expected the root of the data set {name!r}", root)
    return path
