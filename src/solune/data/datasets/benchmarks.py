"""The official layouts of the public data sets. Frames are paired by number, so a gap never makes a false pair."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from solune.data.datasets.dataset import Dataset, Part, Sample
from solune.errors import SoluneError

CHAIRS_SPLIT_FILE = "FlyingChairs_train_val.txt"
DIGIT = "[0-9]"
KITTI_EXCLUDED_SUFFIXES = ("_09", "_10", "_11", "_12")  # the labeled pair is frames 10 and 11


def open_chairs(root: Path, split: str, labeled: bool) -> Dataset:
    """List FlyingChairs' pairs of `split` under `root`; with `labeled`, only those with a flow file."""
    split_file, note = root / CHAIRS_SPLIT_FILE, ""
    if split == "validation" and not split_file.is_file():
        split, note = "all", f"{CHAIRS_SPLIT_FILE} is missing, so all pairs were scored, training pairs included."
    numbers = [first.name[:5] for first in _find_frames(root, f"data/{DIGIT * 5}_img1.ppm")]
    if split != "all":
        split_labels = _read_chairs_split(split_file, pair_count=int(numbers[-1]))
        numbers = [
            number for number in numbers if split_labels[int(number) - 1] == ("1" if split == "training" else "2")
        ]
    data = root / "data"
    samples = (
        Sample(number, data / f"{number}_img1.ppm", data / f"{number}_img2.ppm", data / f"{number}_flow.flo")
        for number in numbers
    )
    total = {"training": 22_232, "validation": 640, "all": 22_872}[split]
    return Dataset("chairs", root, split, [Part("chairs", _filter_existing(samples, labeled), total)], note)


def _read_chairs_split(split_file: Path, pair_count: int) -> list[str]:
    if not split_file.is_file():
        raise SoluneError(
            "not found; this list of the splits is a separate download on the FlyingChairs page", split_file
        )
    split_labels = split_file.read_text(encoding="utf-8-sig", errors="replace").split()
    if len(split_labels) < pair_count or not set(split_labels) <= {"1", "2"}:
        raise SoluneError(
            f"expected a line for each of {pair_count:,} pairs, 1 (training) or 2 (validation)", split_file
        )
    return split_labels


def open_sintel(root: Path, split: str, labeled: bool, passes: tuple[str, ...] = ("clean", "final")) -> Dataset:
    """List Sintel's pairs of `split` and `passes` under `root`; with `labeled`, only those with a flow file."""

    def iterate_samples(name: str) -> Iterator[Sample]:
        for first in sorted(root.glob(f"{split}/{name}/*/frame_{DIGIT * 4}.png")):
            frame = f"{first.parent.name}/{first.stem}"
            flow, occlusions = root / split / f"flow/{frame}.flo", root / split / f"occlusions/{frame}.png"
            yield Sample(f"{name}/{frame}", first, _get_next_frame(first, 4), flow, occlusions)

    _find_frames(root, f"{split}/{passes[0] if len(passes) == 1 else '*'}/*/frame_{DIGIT * 4}.png")
    parts = [
        Part(name, _filter_existing(iterate_samples(name), labeled), 1041 if split == "training" else 552)
        for name in passes
    ]
    return Dataset("sintel", root, split, parts)


def list_sintel_pairs(root: Path, split: str) -> list[Sample]:
    """List the pairs of both passes of `split` under `root`, with or without ground truth."""
    return [sample for name in ("clean", "final") for sample in open_sintel(root, split, False, (name,)).samples]


def open_kitti(root: Path, split: str, labeled: bool, year: int) -> Dataset:
    """List the pairs of `split` of KITTI `year` under `root`; with `labeled`, only those with a flow file."""
    base = root / ("training" if split == "training" else "testing")
    images = "image_2" if year == 2015 else "colored_0"
    note = ""
    if year == 2012 and not (base / images).is_dir() and (base / "image_0").is_dir():
        images, note = "image_0", "colored_0 is missing, so the gray frames of image_0 were used."
    samples = (
        Sample(
            first.stem,
            first,
            _get_next_frame(first, 2),
            base / "flow_occ" / first.name,
            visible_flow=base / "flow_noc" / first.name,
            objects=base / "obj_map" / first.name,
        )
        for first in _find_frames(root, f"{base.name}/{images}/{DIGIT * 6}_10.png")
    )
    name, total = f"kitti{year}", 200 if year == 2015 else 194 if split == "training" else 195
    return Dataset(name, root, split, [Part(name, _filter_existing(samples, labeled), total)], note)


def list_kitti_multiview_pairs(root: Path) -> list[Sample]:
    """List the consecutive left frames of the test sequences under `root`."""
    return _list_multiview_pairs(root, "testing/image_2")


def list_kitti_stereo_pairs(root: Path) -> list[Sample]:
    """List the consecutive frames of both cameras and splits under `root`, except those around the labeled pair."""
    directories = [f"{split}/{camera}" for split in ("training", "testing") for camera in ("image_2", "image_3")]
    samples = [sample for directory in directories for sample in _list_multiview_pairs(root, directory)]
    return [
        sample
        for sample in samples
        if not any(frame.stem.endswith(KITTI_EXCLUDED_SUFFIXES) for frame in (sample.first, sample.second))
    ]


def _list_multiview_pairs(root: Path, directory: str) -> list[Sample]:
    frames = _find_frames(root, f"{directory}/{DIGIT * 6}_{DIGIT * 2}.png")
    if all(frame.stem.endswith(("_10", "_11")) for frame in frames):
        raise SoluneError("has only frames 10 and 11; expected the multi-view extension, 00 to 20", frames[0].parent)
    return _filter_existing((Sample(first.stem, first, _get_next_frame(first, 2)) for first in frames), labeled=False)


def open_middlebury(root: Path, split: str, labeled: bool) -> Dataset:
    """List Middlebury's pairs under `root` as `split`; with `labeled`, only those with a flow file."""
    samples = (
        Sample(
            first.parent.name, first, _get_next_frame(first, 2), root / f"other-gt-flow/{first.parent.name}/flow10.flo"
        )
        for first in _find_frames(root, "other-data/*/frame10.png")
    )
    return Dataset("middlebury", root, split, [Part("middlebury", _filter_existing(samples, labeled), 8)])


def open_spring(root: Path, split: str, labeled: bool) -> Dataset:
    """List Spring's pairs under `root` as `split`; with `labeled`, only those with a flow file."""

    def iterate_samples() -> Iterator[Sample]:
        for direction, step in [("FW", 1), ("BW", -1)]:
            for first in _find_frames(root, f"train/{DIGIT * 4}/frame_*/frame_*_{DIGIT * 4}.png"):
                kind = first.parent.name.replace("frame", f"flow_{direction}")
                name = f"{first.parents[1].name}/{kind}/{kind}_{first.stem[-4:]}"
                yield Sample(name, first, _get_next_frame(first, 4, step), root / f"train/{name}.flo5", truth_scale=2)

    total = (5000 - 37) * 4  # 5,000 frames in 37 sequences; two cameras, two directions
    return Dataset("spring", root, split, [Part("spring", _filter_existing(iterate_samples(), labeled), total)])


def _find_frames(root: Path, pattern: str) -> list[Path]:
    if paths := sorted(root.glob(pattern)):
        return paths
    raise SoluneError(f"expected frames named {pattern.replace(DIGIT, 'N')} in it, and found none", root)


def _get_next_frame(frame: Path, digits: int, step: int = 1) -> Path:
    """Return `frame` with `step` added to the number in the last `digits` characters of its stem."""
    return frame.with_stem(f"{frame.stem[:-digits]}{int(frame.stem[-digits:]) + step:0{digits}}")


def _filter_existing(samples: Iterable[Sample], labeled: bool) -> list[Sample]:
    return [
        sample
        for sample in samples
        if sample.second.is_file() and (not labeled or (sample.flow and sample.flow.is_file()))
    ]
