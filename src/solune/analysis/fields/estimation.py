"""The estimator's pass over a recording: one journal entry for each pair, or for each frame of a displacement field."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np

from solune.analysis.fields.background import (
    MIN_BACKGROUND_FRAMES,
    BackgroundMethod,
    compute_background,
    has_foreground_motion,
    has_static_pattern,
)
from solune.analysis.fields.blocks import average_blocks
from solune.analysis.fields.dense import DenseField
from solune.analysis.fields.displacement import add_strain, create_reference_field, measure_displacement
from solune.analysis.fields.duplicates import has_motion
from solune.analysis.fields.evidence import convert_to_gray
from solune.analysis.fields.journal import Journal
from solune.analysis.fields.recording import Recording
from solune.analysis.fields.sampling import Arrays, FieldSampler
from solune.analysis.fields.velocity import sample_velocity
from solune.errors import SoluneError
from solune.jobs.job import Job
from solune.prefetch import prefetch

MAX_BATCH_SIZE = 4  # pairs
_MAX_BATCH_PIXELS = 2**18  # in larger batches, the intermediate maps exceed the CPU cache
_PROBED_PAIR_COUNT = 3  # are tested for a motion that the background masks
_PROBE_BACKGROUND_PAIR_COUNT = 12  # form the background of that test
_MAX_PROBE_SIDE = 2048  # px: of the central crop that is tested

ImagePair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class FieldEstimation:
    """Runs the estimator of a job over a recording."""

    job: Job
    recording: Recording
    sampler: FieldSampler

    def estimate_velocities(self, start: int, background: BackgroundMethod | None) -> Iterator[Arrays]:
        """Yield the entry of each pair.

        Args:
            start: The index of the first pair.
            background: What to subtract from the frames. None is "none", after checking that it hides no motion.
        """
        pairs = self.recording.read_pairs(start)
        if background in MIN_BACKGROUND_FRAMES:
            backgrounds = self._compute_backgrounds(background)
            pairs = (
                (convert_to_gray(first) - backgrounds[0], convert_to_gray(second) - backgrounds[1])
                for first, second in pairs
            )
        elif background is None and start == 0:
            self._check_background_ambiguity()
        batch_size = min(MAX_BATCH_SIZE, max(1, _MAX_BATCH_PIXELS // math.prod(self.recording.frame_source.size)))
        for batch in batched(prefetch(pairs), batch_size):
            yield from self._measure_batch(batch)

    def estimate_displacements(self, order: list[int], journal: Journal, strain_window: float) -> Iterator[Arrays]:
        """Yield the entry of each frame that the journal lacks.

        Args:
            order: The result of `order_from_reference`.
            journal: The caller appends each entry to it.
            strain_window: In px.
        """
        reference = convert_to_gray(self.recording.frame_source.read_frame(order[0]), self.job.mask)
        zero_prediction = np.zeros((*average_blocks(reference).shape, 2), np.float32)
        start = len(journal)
        frames = prefetch(map(convert_to_gray, self.recording.read_frames(order[start:], order[0])))
        for position, frame in enumerate(frames, start):
            prediction = zero_prediction
            if position == 0:
                field = create_reference_field(reference)
            else:
                if abs(order[position] - order[0]) > 1:
                    prediction = journal.read_entry(position - 1)["prediction"]
                field, prediction = measure_displacement(reference, frame, prediction, self._estimate_flow)
                refined_frames = (reference, frame) if self.job.options["polish"] else None
                field = add_strain(field, refined_frames, strain_window, self.sampler.aspect)
            yield self._sample_field(field) | {"prediction": prediction}

    @cached_property
    def _options(self) -> dict[str, Any]:
        return self.job.get_estimation_options()

    def _measure_batch(self, pairs: Sequence[ImagePair]) -> Iterator[Arrays]:
        for pair, estimate in zip(pairs, self.job.estimator.estimate_batch(pairs, **self._options), strict=True):
            assert estimate.uncertainty is not None
            entry = sample_velocity(pair, estimate.flow, estimate.uncertainty, self.sampler, self.job.mask)
            is_moving = has_motion(entry["u"], entry["v"], entry["uncertainty"], entry["flag"])
            yield entry | {"is_moving": np.array(is_moving)}

    def _estimate_flow(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the flow and its uncertainty between two gray images, in which the mask is already NaN."""
        options: dict[str, Any] = self._options | {"mask": None}
        (estimate,) = self.job.estimator.estimate_batch([(first, second)], **options)
        assert estimate.uncertainty is not None
        return estimate.flow, estimate.uncertainty

    def _sample_field(self, field: DenseField) -> Arrays:
        return self.sampler.sample_bands(lambda: ((rows, field.crop_rows(rows)) for rows in self.sampler.split_rows()))

    def _compute_backgrounds(self, method: BackgroundMethod) -> ImagePair:
        """Return the backgrounds of first and second frames, which differ for the two pulses of double exposures."""
        recording = self.recording
        if recording.exposure_indices is None:
            frames = recording.frame_source.read_forward()
            background = compute_background(map(convert_to_gray, prefetch(frames)), method)
            return background, background
        stacks = (np.stack([convert_to_gray(frame) for frame in pair]) for pair in prefetch(recording.read_pairs(0)))
        first, second = compute_background(stacks, method)
        return first, second

    def _check_background_ambiguity(self) -> None:
        """Raise `SoluneError` if the mean background hides a motion in most of a few pairs."""
        if self.recording.sample_count < MIN_BACKGROUND_FRAMES["mean"]:
            return
        footage, mask = self.recording.footage, self.job.mask
        crop = tuple(
            slice(max(0, (side - _MAX_PROBE_SIDE) // 2), (side + _MAX_PROBE_SIDE) // 2)
            for side in self.recording.frame_source.size
        )

        def read_spread_pairs(count: int) -> Iterator[list[np.ndarray]]:
            for index in np.unique(np.linspace(0, len(footage) - 1, count).round().astype(int)).tolist():
                pair = self.recording.read_pair(index)
                yield [convert_to_gray(frame[crop], None if mask is None else mask[crop]) for frame in pair]

        (first_frame, _), (_, last_frame) = read_spread_pairs(2)
        if not has_static_pattern(first_frame, last_frame):
            return
        frames = (frame for pair in read_spread_pairs(_PROBE_BACKGROUND_PAIR_COUNT) for frame in pair)
        background = compute_background(frames, "mean")
        results = [
            has_foreground_motion((first, second), background, self._estimate_flow)
            for first, second in read_spread_pairs(_PROBED_PAIR_COUNT)
        ]
        if sum(results) > len(results) / 2:
            raise SoluneError(
                "the frames show a motion in front of a static pattern, which would be measured instead; "
                "pass --background mean or min to measure the motion, or --background none to measure the pattern"
            )


def reduce_default_iterations(job: Job) -> None:
    """Halve the network's iterations unless the caller chose them. The polish makes up for the rest.

    Args:
        job: A job that measures polished velocities. Its option `iterations` is set.
    """
    if job.options["iterations"] is None and job.estimator.predictor.iterations is None:
        job.options["iterations"] = [math.ceil(count / 2) for count in job.estimator.network.resolve_iterations(None)]


def order_from_reference(frame_count: int, reference_position: int) -> list[int]:
    """Return the positions of a sequence's frames in the order in which each can predict the next.

    Args:
        frame_count: The length of the sequence.
        reference_position: The position of the reference frame in it.

    >>> order_from_reference(5, 2)
    [2, 3, 4, 1, 0]
    """
    return [*range(reference_position, frame_count), *reversed(range(reference_position))]
