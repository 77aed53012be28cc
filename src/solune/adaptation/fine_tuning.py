"""Fine-tuning within a time budget, with periodic validation on the holdout."""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from torch import Tensor

from solune.adaptation.pseudo_labels import PseudoLabeler
from solune.adaptation.selection import Selection
from solune.adaptation.validation import Comparison, HoldoutPrediction, compare_predictions, predict_holdout
from solune.data.loading import load_groups
from solune.data.samples import SampleGenerator
from solune.data.sources import StoredPairs
from solune.errors import SoluneError
from solune.estimator import Estimator
from solune.footage import missing_pixels
from solune.jobs.options import ProgressCallback
from solune.training import Recipe
from solune.training.loop import TrainingLoop
from solune.training.preparation import check_stages, get_teacher_infos, read_teachers
from solune.training.provenance import build_weights_info
from solune.training.stage_runner import StageRunner
from solune.training.watchdog import CollapseError

LABELING_TIME_FRACTION, VALIDATION_TIME_FRACTION = 0.2, 0.1
STEPS_PER_LABEL = 10  # limits the number of labeled pairs when there is no time budget
MAX_VALIDATIONS = 5  # fewer if they would exceed their fraction of the time
RESERVED_VALIDATIONS, RESERVED_SECONDS = 1.5, 1  # the time reserved for the last validation and for writing


class Validation(NamedTuple):
    """One set of weights, and its results on the holdout."""

    weights: dict[str, Tensor]
    prediction: HoldoutPrediction
    comparison: Comparison  # with the initial weights


class FineTuner:
    """Trains a network in place, and keeps a copy of the best weights that it has validated.

    Args:
        estimator: Holds the network, the device and the precision.
        recipe: A single-stage recipe from `fit_recipe`.
        selection: The training pairs and the holdout.
    """

    def __init__(self, estimator: Estimator, recipe: Recipe, selection: Selection) -> None:
        self.estimator, self.selection = estimator, selection
        self.network = estimator.network
        check_stages(recipe, self.network)
        ((name, self.stage),) = recipe.stages.items()
        teachers = read_teachers(recipe)
        self.info = build_weights_info(recipe, estimator.info, get_teacher_infos(teachers))
        slow_motion_teacher = teachers[name].network if "slow_motion" in self.stage.teachers else None
        self.runner = StageRunner(self.network, self.stage, estimator.precision, teacher=slow_motion_teacher)
        self.labeler: PseudoLabeler | None = None
        self.teacher_prediction: HoldoutPrediction | None = None
        if self.stage.loss.labels.weight:
            network, info = teachers[name] if "labels" in self.stage.teachers else (self.network, estimator.info)
            teacher = Estimator(network, info, estimator.device, estimator.precision)
            teacher.predictor.iterations = network.resolve_iterations(self.stage.loss.labels.iterations)
            self.labeler = PseudoLabeler(teacher, selection.training)
        sources = {"footage": _to_stored_pairs(selection, self.labeler)}
        self.samples = SampleGenerator(self.stage.data, sources, recipe.seed, stage=0)
        self.loop = TrainingLoop(self.network, recipe.collapse, self.stage.steps)
        self.best: Validation | None = None  # None while no weights are better than the initial ones
        self.latest: Validation | None = None
        self.progress = 0.0
        self.interrupted = False

        start_time = time.monotonic()
        self.baseline = predict_holdout(estimator, selection.holdout)
        self.validation_seconds = time.monotonic() - start_time
        if compare_predictions(self.baseline, self.baseline, selection.holdout) is None:
            raise SoluneError("nothing to validate on: the holdout has no data, or all of its flow is out of bounds")

    def train(
        self, steps: int | None, deadline: float, is_stop_requested: Callable[[], bool], on_progress: ProgressCallback
    ) -> None:
        """Compute pseudo-labels, train, and set `best` and `latest`.

        Args:
            steps: The number of training steps, or None for as many as fit before `deadline`.
            deadline: The `time.monotonic()` value by which to finish.
            is_stop_requested: Polled after each label and each step.
            on_progress: Called after each step with the completed percentage and 100.

        Raises:
            CollapseError: If training collapses. `best` remains valid.
        """
        self._compute_labels(steps, deadline, is_stop_requested)
        start_time = time.monotonic()
        seconds = max(deadline - start_time - RESERVED_VALIDATIONS * self.validation_seconds - RESERVED_SECONDS, 1e-3)
        max_count_in_budget = VALIDATION_TIME_FRACTION * seconds / max(self.validation_seconds, 1e-6)
        validation_count, completed_validations = max(1, int(min(MAX_VALIDATIONS, max_count_in_budget))), 0
        # A step's position in the schedule is unknown when its data is prefetched, so request the frames of every term.
        requests = itertools.chain.from_iterable(
            self.runner.iterate_step_requests(step, progress=1) for step in itertools.count()
        )
        groups = load_groups(self.samples, requests, workers=0)
        with closing(self.loop.run_steps(self.runner, groups, self._iterate_stage_steps())) as results:
            for _ in results:
                self.progress = min(1, self.loop.step / steps if steps else (time.monotonic() - start_time) / seconds)
                self.loop.watchdog.total_steps = round(self.loop.step / max(self.progress, 1e-6))
                self.interrupted = is_stop_requested()
                on_progress(int(100 * self.progress), 100)
                if self.interrupted or self.progress == 1:
                    break
                if int(self.progress * validation_count) > completed_validations:
                    completed_validations = int(self.progress * validation_count)
                    self._validate_weights()
        self.loop.check_final_weights(self.stage, self.samples, self.estimator.precision)
        self._validate_weights()
        if self.latest is None:
            raise CollapseError(f"collapsed by step {self.loop.step:,}: the flow is out of bounds or not finite")

    def _compute_labels(self, steps: int | None, deadline: float, is_stop_requested: Callable[[], bool]) -> None:
        """Label pairs for a fraction of the time until `deadline`, if the teacher beats the initial weights."""
        now = time.monotonic()
        if self.labeler is None or now > deadline:
            return
        end_time = now + LABELING_TIME_FRACTION * (deadline - now)
        self.teacher_prediction = self.labeler.evaluate_teacher(self.selection.holdout, self.baseline)
        if self.teacher_prediction:
            max_count = steps / STEPS_PER_LABEL if steps else math.inf
            self.labeler.label_pairs(max_count, should_stop=lambda: time.monotonic() > end_time or is_stop_requested())

    def _iterate_stage_steps(self) -> Iterator[int]:
        """Map `progress` onto the recipe's nominal steps, which select the learning rate and the loss weights."""
        while True:
            stage_step = int(self.progress * self.stage.steps)
            if self.stage.echo:  # data echoing happens at odd steps
                stage_step += self.loop.step % 2 - stage_step % 2
            yield stage_step

    def _validate_weights(self) -> None:
        self.network.eval()
        self.latest = None
        try:
            prediction = predict_holdout(self.estimator, self.selection.holdout)
        except SoluneError:  # the flow is not finite; the watchdog reports that if it persists
            return
        comparison = compare_predictions(self.baseline, prediction, self.selection.holdout, self.teacher_prediction)
        if comparison is None:
            return
        self.latest = Validation(copy.deepcopy(self.network.state_dict()), prediction, comparison)
        if comparison.is_improvement and (self.best is None or comparison.score < self.best.comparison.score):
            self.best = self.latest


def _to_stored_pairs(selection: Selection, labeler: PseudoLabeler | None) -> StoredPairs:
    pairs = selection.training
    has_missing = any(missing_pixels(frame) is not None for pair in pairs for frame in pair)
    get_labels = labeler.get_labels if labeler else None
    return StoredPairs(
        len(pairs), pairs.__getitem__, selection.summary, may_have_missing=has_missing, labels=get_labels
    )
