"""A user's own pairs, with flow files beside the frames."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from solune.data.datasets.dataset import Dataset, Part, Sample
from solune.errors import SoluneError
from solune.footage import Footage, open_footage
from solune.footage.double_exposure import StackedExposureClip
from solune.footage.sequences import FrameSequence
from solune.formats.flow import SUFFIXES


def open_directory(root: Path, split: str, labeled: bool, **footage_options: Any) -> Dataset:
    """List the pairs that have a flow file beside their first frame.

    Args:
        root: The directory to search.
        split: The name of the split, which is only recorded.
        labeled: Ignored, because every listed pair has ground truth.
        **footage_options: Passed to `open_footage`.
    """
    footage = open_footage(root, **footage_options)
    files = set(footage.files)
    starts = [(sequence, index) for sequence in footage.sequences for index in sequence.indices[:-1]]
    samples: dict[Path, Sample] = {}
    for pair_index, (sequence, index) in enumerate(starts):
        first, name = sequence.get_path(index), footage.names[pair_index]
        candidates = _list_label_candidates(first.parent, _get_frame_stem(sequence, index))
        labels = [path for path in candidates if path not in files and path.is_file()]
        if len(labels) > 1:
            raise SoluneError(f"both {labels[0].name} and {labels[1].name} could be its label; keep one", first)
        for label in labels:
            if label in samples:
                raise SoluneError(f"could be the label of both {samples[label].name} and {name}", label)
            decode = partial(_read_frames, footage, pair_index)
            samples[label] = Sample(name, first, sequence.get_path(index + 1), label, decode=decode)
    if not samples:
        raise SoluneError("no flow file beside any pair; expected names like x_flow.flo for x_img1.tif", root)
    return Dataset("folder", root, split, [Part("folder", list(samples.values()), len(footage))], footage.summary)


def _get_frame_stem(sequence: FrameSequence, index: int) -> str:
    """Return the stem of the file of frame `index`, with the frame number if that file holds several pairs."""
    stem, source = sequence.get_path(index).stem, sequence.source
    if isinstance(source, list) or len(source) == 2:
        return stem
    page_index = index // 2 if isinstance(source, StackedExposureClip) else index
    return f"{stem}_{page_index:06}"


def _list_label_candidates(parent: Path, stem: str) -> list[Path]:
    """Return the possible paths in `parent` of the ground truth of the pair whose first frame is named `stem`."""
    stems = {
        stem,
        f"{stem}_flow",
        re.sub(r"(^|(?<=[_.-]))((img|image|frame)?1|a)$", "flow", stem),
        re.sub(r"frame(?=_?\d+$)", "flow", stem),
    }
    return [parent / (name + suffix) for name in sorted(stems) for suffix in SUFFIXES]


def _read_frames(footage: Footage, pair_index: int) -> tuple[np.ndarray, np.ndarray]:
    pair = footage[pair_index]
    return pair.first, pair.second
