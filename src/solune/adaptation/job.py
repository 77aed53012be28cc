"""`adapt`: reads the footage and the weights, fine-tunes, and writes the best weights with a comparison image."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from solune.adaptation.fine_tuning import FineTuner
from solune.adaptation.planning import check_overrides, fit_recipe, read_adaptation_recipe
from solune.adaptation.selection import select_pairs
from solune.adaptation.validation import Comparison
from solune.errors import SoluneError, check_positive
from solune.estimator import Estimator
from solune.files import PathLike
from solune.footage import Footage
from solune.jobs.job import Job
from solune.jobs.options import JobOptions
from solune.training.signals import defer_stop_signals
from solune.training.watchdog import CollapseError
from solune.visualization.comparison import write_comparison
from solune.weights import save_weights

DEFAULT_MINUTES = 5
SELECTION_TIME_FRACTION = 0.08
UNSUPPORTED_OPTIONS = ("scale", "polish", "iterations")  # the recipe determines these


@dataclass(frozen=True)
class AdaptationResult:
    """The result of `adapt`.

    Attributes:
        weights: The path of the written weights.
        picture: The path of the image that shows the flow before and after.
        improved: Whether any validated weights were better. If not, `weights` holds the initial weights.
        steps: The number of training steps.
        verdict: The holdout errors of the best weights or, if none were better, of the last ones.
        interrupted: Whether a signal ended the training early.
        collapse: The cause, if training collapsed after it had found better weights.
    """

    weights: Path
    picture: Path
    improved: bool
    steps: int
    verdict: Comparison
    interrupted: bool
    collapse: str | None = None


def adapt(
    footage: Any,
    output: PathLike,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    overrides: Sequence[str] = (),
    **options: Unpack[JobOptions],
) -> AdaptationResult:
    """Fine-tune weights on footage without labels, and write the best ones. SIGINT and SIGTERM end it early.

    Args:
        footage: One path, several paths, a list or an array of frames, or a `Footage`.
        output: The `.safetensors` file to write. The comparison image is written beside it.
        minutes: The total time budget. The default is 5.
        steps: A fixed number of training steps instead of `minutes`, for a reproducible result.
        overrides: `key=value` strings that change the adaptation recipe.
        **options: The shared options, except `scale`, `polish` and `iterations`; see `JobOptions`. An `Estimator` that
            is passed as `weights` is not modified.

    Raises:
        SoluneError: If an argument is invalid, an output exists, or the footage has no motion to train on.
        CollapseError: If training collapses before it finds better weights. Nothing is written then.

    >>> import tempfile
    >>> from solune.sample import FRAMES
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     overrides = ["data.crop.size=[64,64]", "loss.labels.weight=0"]
    ...     result = adapt(FRAMES, f"{directory}/mine.safetensors", steps=1, overrides=overrides)
    >>> result.steps, result.picture.name
    (1, 'mine.before-after.png')
    """
    start_time, time_budget = time.monotonic(), _get_time_budget(minutes, steps)
    if unsupported := [name for name in UNSUPPORTED_OPTIONS if name in options]:
        raise TypeError(f"unexpected keyword argument {unsupported[0]!r}")
    weights_path = Path(output)
    if weights_path.suffix != ".safetensors":
        raise SoluneError("expected a name that ends in .safetensors", weights_path)
    image_path = weights_path.with_suffix(".before-after.png")
    job = Job(options)
    if isinstance(footage, Footage):
        job.add_inputs(*footage.files)
    else:
        footage = job.open_footage(footage)

    with job.open_outputs() as outputs:
        staged_weights, staged_image = outputs.add_file(weights_path), outputs.add_file(image_path)
        initial = job.estimator
        estimator = Estimator(copy.deepcopy(initial.network), initial.info, initial.device, initial.precision)
        estimator.predictor.hold_still = initial.predictor.hold_still
        recipe = read_adaptation_recipe(estimator.network)
        check_overrides(recipe, overrides)
        selection = select_pairs(footage, estimator, time.monotonic() + SELECTION_TIME_FRACTION * time_budget, job.mask)
        job.report_message(selection.summary.capitalize())
        recipe = fit_recipe(recipe, estimator.network, selection, overrides, gpu=estimator.device.type != "cpu")
        tuner, collapse = FineTuner(estimator, recipe, selection), None
        with defer_stop_signals() as is_stop_requested:
            try:
                tuner.train(steps, start_time + time_budget, is_stop_requested, job.report_progress)
            except CollapseError as error:
                if tuner.best is None:
                    raise CollapseError(f"adapting {error}; no weights were written") from error
                collapse = str(error)
            if tuner.best:
                estimator.network.load_state_dict(tuner.best.weights)
                save_weights(staged_weights, estimator.network, tuner.info)
            else:
                save_weights(staged_weights, initial.network, initial.info)
            reported = tuner.best or tuner.latest
            assert reported is not None
            flows = {"before": tuner.baseline.flows[0], "after": reported.prediction.flows[0]}
            write_comparison(staged_image, selection.holdout[0].first, flows)
    return AdaptationResult(
        weights_path, image_path, bool(tuner.best), tuner.loop.step, reported.comparison, tuner.interrupted, collapse
    )


def _get_time_budget(minutes: float | None, steps: int | None) -> float:
    """Return `minutes` in seconds, or infinity if `steps` sets the length of the run."""
    if minutes is not None and steps is not None:
        raise SoluneError("`steps` and `minutes` both set the length of the run; give one of them")
    check_positive("minutes", minutes)
    check_positive("steps", steps)
    return math.inf if steps else 60 * (minutes or DEFAULT_MINUTES)
