"""Double exposures: frames stored as A, B, A, B, and images with exposure A above exposure B."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from solune.errors import SoluneError
from solune.footage.sequences import FrameSequence
from solune.footage.similarity import compute_majority, is_same_scene, sample_ends_and_middle
from solune.formats.clips import Clip


class StackedExposureClip(Clip):
    """A view of a clip that yields the top and then the bottom half of each frame.

    Args:
        source_clip: The clip whose frames each contain two exposures.
    """

    def __init__(self, source_clip: Clip) -> None:
        self.source_clip = source_clip
        self.path = source_clip.path
        self.label = source_clip.label

    def __len__(self) -> int:
        return 2 * len(self.source_clip)

    def read(self, indices: range) -> Iterator[np.ndarray]:
        """Yield the selected halves.

        Args:
            indices: Increasing indices; 2n and 2n + 1 are the halves of stored frame n.
        """
        stored_indices = range(indices[0] // 2, indices[-1] // 2 + 1)
        for number, frame in zip(stored_indices, self.source_clip.read(stored_indices), strict=True):
            height, remainder = divmod(len(frame), 2)
            if remainder:
                raise SoluneError(f"has {len(frame)} rows, which do not split into two exposures", self.path)
            for index, half in ((2 * number, frame[:height]), (2 * number + 1, frame[height:])):
                if index in indices:
                    yield half


def split_into_pairs(source: list[Path] | Clip, indices: range) -> list[FrameSequence]:
    """Return disjoint two-frame sequences: frames 0 and 1 of `indices`, frames 2 and 3, and so on.

    Args:
        source: A chain of image files, or a clip.
        indices: The consecutive frame indices to pair.
    """
    return [FrameSequence(source, range(index, index + 2)) for index in indices[:-1:2]]


def select_pairs(
    pairs: list[FrameSequence], frames: slice, stride: int, frames_per_pair: int = 2
) -> list[FrameSequence]:
    """Return the pairs whose stored frames all lie in a range.

    Args:
        pairs: The two-frame sequences of one recording.
        frames: The range, counted in stored frames.
        stride: The step between selected pairs.
        frames_per_pair: The stored frames per pair: 1 for stacked exposures, otherwise 2.
    """
    stored_indices = range(len(pairs) * frames_per_pair)[frames]
    first = (stored_indices.start + frames_per_pair - 1) // frames_per_pair
    return pairs[first : stored_indices.stop // frames_per_pair : stored_indices.step * stride]


def verify_double_exposure_tag(clips: list[Clip]) -> bool:
    """Return whether tagged clips contain stacked exposures. The camera's software tags single exposures too.

    Args:
        clips: One stack, or the images of one directory, with a double-shutter camera's tag.

    Raises:
        SoluneError: If neither the halves nor consecutive frames show the same scene.
    """
    frames = [(clip, index) for clip in clips for index in range(len(clip))]

    def read_frame(position: int) -> np.ndarray:
        clip, index = frames[position]
        return next(clip.read(range(index, index + 1)))

    half_votes = [
        is_same_scene(*np.array_split(read_frame(index), 2)) for index in sample_ends_and_middle(range(len(frames)))
    ]
    if compute_majority(half_votes) is not False:
        return True
    if len(frames) == 1 or any(
        is_same_scene(read_frame(index), read_frame(index + 1))
        for index in sample_ends_and_middle(range(len(frames) - 1))
    ):
        return False
    raise SoluneError(
        "is tagged by a double-shutter camera, but neither its halves nor adjacent frames match; "
        "pass --pairing stacked (one exposure above the other) or --pairing chain (one exposure per image)",
        clips[0].path,
    )


def has_alternating_exposures(source: list[Path] | Clip) -> bool:
    """Return whether the frames are A, B, A, B: each A matches its B, and no B matches the next A.

    Args:
        source: A chain of image files, or a clip.
    """
    sequence = FrameSequence(source, range(len(source)))

    def is_pair_similar(index: int) -> bool | None:
        return is_same_scene(*sequence.read(range(index, index + 2)))

    a_indices, b_indices = range(0, len(source), 2), range(1, len(source) - 1, 2)
    try:
        # Continuous footage fails the first comparison, so only two frames are decoded.
        are_shots_unrelated = all(is_pair_similar(index) is False for index in sample_ends_and_middle(b_indices))
        return are_shots_unrelated and all(is_pair_similar(index) for index in sample_ends_and_middle(a_indices))
    except SoluneError:
        return False  # a corrupt frame is reported when its pair is read
