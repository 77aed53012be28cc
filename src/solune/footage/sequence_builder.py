"""Building frame sequences from the images and clips of one directory."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from solune.errors import SoluneError
from solune.footage.double_exposure import (
    StackedExposureClip,
    has_alternating_exposures,
    select_pairs,
    split_into_pairs,
    verify_double_exposure_tag,
)
from solune.footage.pairing import check_unique_stems, find_chains
from solune.footage.sequences import FrameSequence
from solune.formats.clips import Clip
from solune.formats.containers import check_image_sequence, find_metadata_sequences
from solune.formats.video_reader import Video
from solune.pairing_modes import Pairing

SequenceSource = list[Path] | Clip

# The A, B, A, B check decodes two frames per source, so it stops after this many negative results.
_MAX_NON_ALTERNATING_SOURCES = 20
_MIN_ALTERNATING_PAGES = 4
_MIN_ALTERNATING_IMAGES = 6  # four may be two short scenes


@dataclass
class SequenceBuilder:
    """Builds sequences from images and clips, and collects the facts for the footage summary.

    Attributes:
        frames: The frame range to select in each sequence.
        stride: The step between selected frames.
        pairing: The pairing mode.
        time_axis: The label or index of the number in file names that is time, or None to infer it.
    """

    frames: slice
    stride: int
    pairing: Pairing
    time_axis: str | None
    gaps: list[tuple[Path, Path]] = field(default_factory=list)
    excluded_pairs: list[FrameSequence] = field(default_factory=list)  # the B, A pairs between double exposures
    max_frame_count: int = 0  # of any source, before `frames` is applied
    used_names: bool = False
    used_time_axis: bool = False
    _non_alternating_count: int = 0

    def build_from_clip(self, clip: Clip) -> list[FrameSequence]:
        """Return the sequences in a video or stack.

        Args:
            clip: The video or stack.
        """
        if self._is_stacked([clip]):
            return self._build_from_stacked([clip])
        if self.pairing != "pairs":
            return self._build_from_source(clip)
        indices = range(len(clip))
        if len(indices) % 2 == 0:
            return self._select_pairs(split_into_pairs(clip, indices))
        # The unpaired frame may be at either end, so `frames` must exclude it.
        indices = indices[self.frames.start : self.frames.stop]
        if len(indices) % 2:
            raise SoluneError(
                f"--pairing pairs needs an even count of frames, not {len(indices)}; leave out the last "
                f"with --frames {indices.start}:{indices.stop - 1}, or the first with --frames "
                f"{indices.start + 1}:{indices.stop}",
                clip.path,
            )
        self.max_frame_count = max(self.max_frame_count, len(clip))
        return split_into_pairs(clip, indices)[:: self.stride * (self.frames.step or 1)]

    def build_from_images(
        self, images: list[Clip], unreadable: list[Path], is_single_pair: bool
    ) -> list[FrameSequence]:
        """Return the sequences among the images of one directory.

        Args:
            images: The single-frame clips.
            unreadable: Files in the same directory that failed to open. Chains are split at them.
            is_single_pair: Whether the whole footage consists of two images.
        """
        tagged = [image for image in images if image.double_exposure or self.pairing == "stacked"]
        sequences = []
        if tagged and self._is_stacked(tagged):
            check_unique_stems([image.path for image in tagged])
            sequences = self._build_from_stacked(tagged)
            images = [image for image in images if self.pairing != "stacked" and not image.double_exposure]
        files = [image.path for image in images]
        if self.pairing in ("auto", "chain") and not self.time_axis:
            metadata_chains = find_metadata_sequences(files)
            sequences += self.build_from_sources(list(metadata_chains))
            ordered_files = {path for chain in metadata_chains for path in chain}
            files = [path for path in files if path not in ordered_files]
        if not files:
            return sequences
        if self.pairing in ("chain", "pairs"):  # positional: a dropped file would shift the rest
            suffixes = {path.suffix for path in files}
            files += [path for path in unreadable if path.suffix in suffixes]
        chain_set = find_chains(files, self.pairing, self.time_axis, is_single_pair)
        self.gaps += chain_set.gaps
        self.used_names = True
        self.used_time_axis |= chain_set.used_time_axis
        unreadable_paths = set(unreadable)
        chains = [
            list(run)
            for chain in chain_set.chains
            for is_unreadable, run in groupby(chain, unreadable_paths.__contains__)
            if not is_unreadable
        ]
        sequences += self.build_from_sources(list(chains))
        for sequence in sequences:
            if isinstance(sequence.source, list):  # here, so that `skip_bad` can skip the directory
                check_image_sequence([sequence.get_path(index) for index in sequence.indices])
        return sequences

    def build_from_named_pair(self, images: list[Clip]) -> list[FrameSequence]:
        """Return two explicitly named images as one pair, or as two if each is a stacked double exposure.

        Args:
            images: The two images, in the order given.
        """
        if self._is_stacked(images):
            return self._build_from_stacked(images)
        return self._build_from_source([image.path for image in images])

    def build_from_sources(self, sources: list[SequenceSource]) -> list[FrameSequence]:
        """Return the sequences in the sources of one directory. Several two-frame sources are one recording of pairs.

        Args:
            sources: Chains of image files, or clips.
        """
        sequences = [FrameSequence(source, range(len(source))) for source in sources]
        pairs = [sequence for sequence in sequences if len(sequence) == 2]
        if len(pairs) > 1 and max(map(len, sequences)) == 2:
            return self._select_pairs(pairs) + [sequence for sequence in sequences if len(sequence) < 2]
        return [sequence for source in sources for sequence in self._build_from_source(source)]

    def is_single_pair_clip(self, clip: Clip) -> bool:
        """Return whether a clip is a two-page file that stores one pair.

        Args:
            clip: The clip to test.
        """
        is_single_exposure = self.pairing != "stacked" and not clip.double_exposure
        return len(clip) == 2 and is_single_exposure and not clip.label and not isinstance(clip, Video)

    def _build_from_source(self, source: SequenceSource) -> list[FrameSequence]:
        indices = range(len(source))
        if self._is_alternating(source):
            self.excluded_pairs += split_into_pairs(source, indices[1:])
            return self._select_pairs(split_into_pairs(source, indices))
        self.max_frame_count = max(self.max_frame_count, len(source))
        return [FrameSequence(source, indices[self.frames][:: self.stride])]

    def _build_from_stacked(self, clips: list[Clip]) -> list[FrameSequence]:
        pairs = [
            pair
            for stacked_clip in map(StackedExposureClip, clips)
            for pair in split_into_pairs(stacked_clip, range(len(stacked_clip)))
        ]
        return self._select_pairs(pairs, frames_per_pair=1)

    def _select_pairs(self, pairs: list[FrameSequence], frames_per_pair: int = 2) -> list[FrameSequence]:
        self.max_frame_count = max(self.max_frame_count, frames_per_pair * len(pairs))
        return select_pairs(pairs, self.frames, self.stride, frames_per_pair)

    def _is_stacked(self, clips: list[Clip]) -> bool:
        if self.pairing == "auto":
            return all(clip.double_exposure for clip in clips) and verify_double_exposure_tag(clips)
        return self.pairing == "stacked"

    def _is_alternating(self, source: SequenceSource) -> bool:
        min_frame_count = _MIN_ALTERNATING_IMAGES if isinstance(source, list) else _MIN_ALTERNATING_PAGES
        if self.pairing != "auto" or len(source) < min_frame_count or len(source) % 2 or isinstance(source, Video):
            return False
        if self._non_alternating_count >= _MAX_NON_ALTERNATING_SOURCES and not self.excluded_pairs:
            return False
        is_alternating = has_alternating_exposures(source)
        self._non_alternating_count += not is_alternating
        return is_alternating
