"""Training samples. Each depends only on (seed, stage, step, sample), not on the process that generates it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from solune.data.cropping import Crop, CropSettings, ZoomSettings, crop_frames, draw_flips
from solune.data.jitter import (
    LUMA,
    JitterSettings,
    degrade_frames,
    draw_shutter,
    erase_boxes,
    jitter_colors,
    shuffle_channels,
)
from solune.data.scenes import SceneSettings, generate_frames
from solune.data.sources import SourceName, StoredPairs
from solune.settings import Settings, UnitInterval

# The third element of a random generator's seed, which makes the streams independent. Validation scenes use 2.
SAMPLE_RNG_STREAM, ORDER_RNG_STREAM = 0, 1


class StudentSettings(Settings):
    """A recipe's `data.student` table: the augmentation for self-supervision."""

    geometry: Literal["diverse", "fixed"] = "diverse"  # a random zoom and flips, or SMURF's fixed crop
    zoom: ZoomSettings = ZoomSettings()
    cut: NonNegativeInt = 64  # px from each side, for the fixed geometry
    jitter: bool = True  # apply color jitter and erase boxes a second time
    unequal_colours: UnitInterval = 0.4  # the probability that a pair's two frames get different color jitter


class DataSettings(Settings):
    """A recipe's `data` table."""

    sources: dict[SourceName, NonNegativeFloat] = Field(min_length=1)  # sampling weights
    scenes: SceneSettings = SceneSettings()
    crop: CropSettings = CropSettings()
    shuffle_channels: bool = False  # for the losses too, unlike the jitter's
    jitter: JitterSettings = JitterSettings()
    student: StudentSettings = StudentSettings()


class Batch(NamedTuple):
    """A loss group of B pairs. Images are in [0, 1], and their first axis indexes a pair's frames."""

    clean: Tensor  # 2×B×3×H×W
    jittered: Tensor  # 2×B×3×H×W
    window: Tensor  # 2×B×1×H'×W': the clean pair in gray, with the margin for full-image warping
    bounds: Tensor  # B×4: the first and last pixel of the window that is not padding, as (x, y, x, y)
    student: Tensor  # 4×B×3×H×W before its geometry: both directions' first frames, then their second; or empty
    zoom: Tensor  # B×2: the student's magnification about the center as (x, y), negative for a flip
    slow: Tensor  # 4×B×3×H×W: the teacher's pair, then each of its frames after a short interval; or empty
    interval: Tensor  # B: the short interval, as a fraction of the pair's
    speckled: Tensor  # B: whether those frames have speckle textures
    shutter: Tensor  # B: the exposure time for motion blur, as a fraction of the pair's interval
    missing: Tensor = torch.empty(
        0
    )  # like the window, 1 where it has no data; empty if the sources have no missing data
    labels: Tensor = torch.empty(0)  # D×B×3×H×W: (u, v, valid) forward and, if D is 2, backward; or empty

    def flip_horizontally(self) -> "Batch":
        """Return the same pairs, flipped horizontally."""
        left, top, right, bottom = self.bounds.unbind(1)
        last = self.window.shape[-1] - 1
        names = ("clean", "jittered", "window", "student", "slow", "missing", "labels")
        images = {name: getattr(self, name).flip(-1) for name in names}
        if self.labels.numel():
            images["labels"][:, :, 0].neg_()
        return self._replace(bounds=torch.stack([last - right, top, last - left, bottom], dim=1), **images)


class SampleGenerator:
    """Generates the augmented pairs of one stage, by sample index.

    Args:
        settings: The sources and the augmentation.
        stored: The stored sources by name.
        seed: The run's seed.
        stage: The stage's index.

    >>> settings = DataSettings(sources={"scenes": 1}, scenes={"photographs": False}, crop={"size": (32, 48)})
    >>> samples = SampleGenerator(settings, stored={}, seed=0, stage=0)
    >>> samples.make_group(range(3), progress=0.5, student=False).clean.shape
    torch.Size([2, 3, 3, 32, 48])
    """

    def __init__(self, settings: DataSettings, stored: Mapping[str, StoredPairs], seed: int, stage: int) -> None:
        self.settings, self.stored = settings, stored
        self.key = (seed, stage)
        # Fixed for the stage, because all batches must have the same shapes.
        self.has_missing = any(pairs.may_have_missing for name, pairs in stored.items() if name in settings.sources)
        self.has_labels = any(pairs.labels for name, pairs in stored.items() if name in settings.sources)

    def make_group(self, indices: range, progress: float, student: bool, slow_motion: bool = False) -> Batch:
        """Generate one loss group.

        Args:
            indices: The sample indices, step · batch size + position in the batch.
            progress: The completed fraction of the stage, for the scenes' motion warm-up.
            student: Whether to include the frames for self-supervision.
            slow_motion: Whether to include the frames for the slow-motion teacher.
        """
        samples = [self._make_sample(index, progress, student, slow_motion) for index in indices]
        fields = {}
        for name, array in samples[0].items():
            batch_axis = 1 if array.ndim > 1 else 0  # in images, after the axis of the frames
            fields[name] = torch.from_numpy(np.stack([sample[name] for sample in samples], axis=batch_axis))
        return Batch(**fields)

    def _make_sample(self, index: int, progress: float, student: bool, slow_motion: bool) -> dict[str, np.ndarray]:
        """Return the `Batch` fields of one pair. Changing the order of the random draws changes every seeded run."""
        jitter = self.settings.jitter
        rng = np.random.default_rng([*self.key, SAMPLE_RNG_STREAM, index])
        crop, interval, speckled, is_specimen = self._draw_crop(index, progress, slow_motion, rng)
        (top, left), (height, width) = self.settings.crop.margin, self.settings.crop.size
        if self.settings.shuffle_channels:
            crop = crop._replace(window=shuffle_channels(crop.window, rng))
        without_margin = crop.window[:, top : top + height, left : left + width]
        clean, slow = without_margin[:2], without_margin[2:]
        if slow_motion and not len(slow):
            slow = np.concatenate([clean, clean[::-1]])  # stored footage has no frames in between
        jittered = degrade_frames(jitter_colors(clean, jitter, rng), jitter, rng, is_specimen)
        jittered[1] = erase_boxes(jittered[1], jitter, rng)
        window = np.stack([cv2.transform(frame, LUMA[None])[..., None] for frame in crop.window[:2]])
        images = {
            "clean": clean,
            "jittered": jittered,
            "window": window,
            "student": self._augment_student_frames(jittered, rng) if student else jittered[:0],
            "slow": slow,
            "missing": window[:0],
        }
        if self.has_missing:
            images["missing"] = np.zeros_like(window) if crop.missing is None else crop.missing
        if crop.labels is not None:
            images["labels"] = crop.labels[:, top : top + height, left : left + width]
        elif self.has_labels:
            images["labels"] = np.zeros((2, height, width, 3), np.float32)  # valid nowhere
        channels_first = {name: np.ascontiguousarray(frames.transpose(0, 3, 1, 2)) for name, frames in images.items()}
        return channels_first | {
            "bounds": crop.bounds,
            "zoom": self._draw_student_zoom(rng)[::-1].astype(np.float32),
            "interval": np.array(interval, np.float32),
            "speckled": np.array(speckled),
            "shutter": np.array(draw_shutter(jitter, rng), np.float32),
        }

    def _draw_crop(
        self, index: int, progress: float, slow_motion: bool, rng: Generator
    ) -> tuple[Crop, float, bool, bool]:
        """Draw a source. Return a crop of its frames, and the other fields of `SceneFrames`."""
        settings = self.settings
        weights = np.array(list(settings.sources.values()))
        source = list(settings.sources)[rng.choice(len(weights), p=weights / weights.sum())]
        if source == "scenes":
            scene = generate_frames(settings.scenes, rng, progress, slow_motion)
            return crop_frames(list(scene.frames), (0, 1), settings.crop, rng), *scene[1:]
        pairs = self.stored[source]
        epoch, position = divmod(index, pairs.count)
        pair_index = int(_get_epoch_order(pairs.count, *self.key, epoch)[position])
        labels = pairs.labels(pair_index) if pairs.labels else ()
        return crop_frames(pairs[pair_index], None, settings.crop, rng, self.has_missing, labels), 1, False, False

    def _augment_student_frames(self, pair: np.ndarray, rng: Generator) -> np.ndarray:
        if not self.settings.student.jitter:
            return np.concatenate([pair, pair[::-1]])
        jitter = self.settings.jitter
        frames1 = jitter_colors(pair, jitter, rng)
        frames2 = jitter_colors(pair, jitter, rng) if rng.uniform() < self.settings.student.unequal_colours else frames1
        return np.stack([*frames1, *(erase_boxes(frame, jitter, rng) for frame in frames2[::-1])])

    def _draw_student_zoom(self, rng: Generator) -> np.ndarray:
        student, size = self.settings.student, np.array(self.settings.crop.size)
        if student.geometry == "fixed":
            return size / (size - 2 * student.cut)
        zoom = student.zoom.draw(rng)
        magnification = 1 if zoom is None else np.maximum(zoom, 1)
        return magnification * draw_flips(self.settings.crop, rng)


@lru_cache(maxsize=4)
def _get_epoch_order(count: int, seed: int, stage: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, stage, ORDER_RNG_STREAM, epoch]).permutation(count)
