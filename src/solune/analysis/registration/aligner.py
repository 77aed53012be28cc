"""Estimation of the motion from a template to each frame."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solune.analysis.registration.fitting import fit_flow_robustly, fit_motion, remove_shrinkage
from solune.analysis.registration.images import FrameSampler, MaskedImage, Template
from solune.analysis.registration.matching import Match, find_rotation
from solune.analysis.registration.motion import Constraints, Motion, average_cells
from solune.inference.estimate import Estimate

MIN_INFORMATION = 8  # nats that a frame must share with the template to match it; unrelated frames reach about 4
_POOR_MATCH_RATIO = 0.5  # of the previous frame's information: below it, slower searches are tried
_MIN_NOISELESS_COHERENCE = 0.97  # with the previous frame, on a quarter of the area
_MIN_UNCHANGED_COHERENCE = 0.8  # with the template, likewise
_MAX_ITERATIONS = 6
_TOLERANCE = 0.01  # px: the mean step at which refinement stops
_CELLS_PER_NETWORK_ERROR = 4  # the network's errors are correlated over about this many cells

EstimateFunction = Callable[[np.ndarray, np.ndarray], Estimate]


class Alignment(NamedTuple):
    """A candidate motion, the frame warped with it, and its match with the template."""

    motion: Motion
    warped: MaskedImage
    match: Match

    @property
    def information(self) -> float:
        return self.match.information


class PairAligner:
    """Aligns one `frame` with a `template` under the motion `model`."""

    def __init__(self, template: MaskedImage, frame: FrameSampler, model: str) -> None:
        self._template, self._frame, self._model = template, frame, model

    def evaluate_motion(self, motion: Motion) -> Alignment:
        """Warp the frame with `motion` and compare it with the template."""
        warped = self._frame.warp(motion)
        return Alignment(motion, warped, Match(self._template, warped))

    def search_shift(self, initial: Motion) -> Alignment:
        """Return `initial` with the whole-pixel shift that phase correlation finds."""
        start = self.evaluate_motion(initial)
        shifts = start.match.find_shifts()
        return _choose_best(
            *(self.evaluate_motion(initial.translate(shift)) if shift.any() else start for shift in shifts)
        )

    def search_rotation(self, start: Alignment) -> Alignment:
        """Return the best of `start` and the large rotations from it that the spectra suggest."""
        angle = find_rotation(self._template.pixels, start.warped.pixels)
        candidates = [self.search_shift(start.motion.rotate(angle + offset)) for offset in (0, math.pi)]
        best = _choose_best(*candidates)
        return best if _POOR_MATCH_RATIO * best.information > max(MIN_INFORMATION, start.information) else start

    def fit_network_flow(self, start: Alignment, estimate_flow: EstimateFunction) -> Alignment:
        """Fit the model to the flow that `estimate_flow` finds after `start`, weighted by its uncertainty."""
        template, warped = self._template, start.warped
        validity = template.validity * warped.validity
        # Equal pixels outside the overlap leave the network no false edge to follow.
        estimate = estimate_flow(template.pixels, np.where(validity > 0, warped.pixels, template.pixels))
        residual_flow = average_cells(estimate.flow) @ start.motion.transform[:, :2].T.astype(np.float32)
        flow = start.motion.compute_cell_flow() + residual_flow
        assert estimate.uncertainty is not None
        uncertainty = np.maximum(estimate.uncertainty, _TOLERANCE)
        precision = average_cells((validity / uncertainty**2).astype(np.float32)) / _CELLS_PER_NETWORK_ERROR
        if self._model == "dense":
            return self.evaluate_motion(fit_motion(Constraints.from_flow(flow, precision), "dense", start.motion))
        if not precision.any():
            return start
        return self.evaluate_motion(fit_flow_robustly(flow, precision, self._model, start.motion))

    def refine(self, alignment: Alignment) -> Alignment:
        """Return `alignment` after Gauss-Newton steps on the intensities."""
        for _ in range(_MAX_ITERATIONS):
            previous = alignment.motion
            motion = fit_motion(alignment.match.compute_constraints(previous), self._model, previous)
            alignment = self.evaluate_motion(motion)
            if np.abs(motion.compute_cell_flow() - previous.compute_cell_flow()).mean() < _TOLERANCE:
                break
        return alignment


class FrameMotion(NamedTuple):
    """The result for one frame."""

    motion: Motion  # if the frame does not match, that of the last one that did
    matched: bool
    template_motion: Motion  # with which the frame entered the template, if it matched


class SequenceAligner:
    """Aligns consecutive frames with a running mean of the reference and the frames aligned so far.

    Args:
        reference: The frame whose grid all others are warped onto.
        estimate_flow: Runs the network on two grayscale images.
        model: The motion model.
        polish: Whether the motion is refined on the intensities.
    """

    def __init__(self, reference: FrameSampler, estimate_flow: EstimateFunction, model: str, polish: bool) -> None:
        self._estimate_flow, self._model, self._polish = estimate_flow, model, polish
        self._motion = Motion(reference.size)
        self._previous_image = reference.warp(self._motion)
        self._previous_information = math.inf
        self._template = Template(self._previous_image)

    def align_frame(self, frame: FrameSampler) -> FrameMotion:
        """Return the motion of `frame`, which is adjacent to the one before, and add it to the template."""
        alignment = self._find_alignment(PairAligner(self._template.image, frame, self._model))
        if alignment.information < MIN_INFORMATION:
            return FrameMotion(self._motion, False, self._motion)
        template_motion, image = alignment.motion, alignment.warped
        if self._model == "dense" and self._polish:
            template_motion = remove_shrinkage(alignment.match.compute_constraints(alignment.motion), alignment.motion)
            image = frame.warp(template_motion)
        recent_match = Match(self._previous_image, image)
        # Averaging helps against noise and change. Without either, it only lets a slow object drag a global fit along.
        if (
            self._model == "dense"
            or _compute_upper_quartile(recent_match) < _MIN_NOISELESS_COHERENCE
            or _compute_upper_quartile(alignment.match) < _MIN_UNCHANGED_COHERENCE
        ):
            # If the previous frame predicts this one far better than the mean does, the mean forgets old frames.
            decay = alignment.information / max(alignment.information, _POOR_MATCH_RATIO * recent_match.information)
            self._template.add_image(image, decay=decay)
        self._motion, self._previous_image, self._previous_information = alignment.motion, image, alignment.information
        return FrameMotion(alignment.motion, True, template_motion)

    def _find_alignment(self, aligner: PairAligner) -> Alignment:
        start = aligner.search_shift(self._motion)
        if self._model != "translation" and self._is_poor(start):
            start = aligner.search_rotation(start)
        if not self._polish:
            return aligner.fit_network_flow(start, self._estimate_flow)
        if self._model == "dense":
            return aligner.refine(_choose_best(start, aligner.fit_network_flow(start, self._estimate_flow)))
        refined = aligner.refine(start)
        if not self._is_poor(refined):  # a global model then skips the network, which costs more than all the rest
            return refined
        return _choose_best(refined, aligner.refine(aligner.fit_network_flow(start, self._estimate_flow)))

    def _is_poor(self, alignment: Alignment) -> bool:
        return alignment.information < _POOR_MATCH_RATIO * self._previous_information


def refine_against_mean(mean: Template, frame: FrameSampler, first_pass: FrameMotion, model: str) -> FrameMotion:
    """Refine the motion of a frame against the mean of all other frames.

    Args:
        mean: The mean of all matched frames.
        frame: The frame. It is removed from a copy of `mean`, or its own noise would hold it in place.
        first_pass: Its result from a `SequenceAligner`.
        model: The motion model.
    """
    if first_pass.matched:
        mean = copy.copy(mean)
        mean.add_image(frame.warp(first_pass.template_motion), weight=-1)
    aligner = PairAligner(mean.image, frame, model)
    alignment = aligner.refine(aligner.search_shift(first_pass.motion))
    if alignment.information < MIN_INFORMATION:
        return first_pass
    return first_pass._replace(motion=alignment.motion, matched=True)


def _compute_upper_quartile(match: Match) -> float:
    return float(np.quantile(match.compute_local_coherence(), 0.75))


def _choose_best(*alignments: Alignment) -> Alignment:
    """Rank by information times the fraction of the area that agrees, so that a static caption does not win."""
    if len(alignments) == 1:
        return alignments[0]
    return max(alignments, key=lambda item: item.information * item.match.compute_local_coherence().mean())
