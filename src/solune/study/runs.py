"""Training and evaluating the runs of a study."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from solune.data.datasets import Dataset, open_dataset
from solune.data.scenes import SceneSettings
from solune.distributed import get_rank, get_world_size, join_process_group, wait_for_all_ranks
from solune.errors import SoluneError
from solune.estimator import load
from solune.evaluation import evaluate
from solune.evaluation.scenes import TEST_SCENES, compute_scene_errors
from solune.files import PathLike, write_atomically
from solune.study.plan import StudyRun
from solune.study.table import Errors, Results
from solune.training import RunOptions, train
from solune.training.preparation import build_initial_network
from solune.training.run_directory import RunDirectory, RunLockedError
from solune.training.watchdog import CollapseError

REGIONS = ("all", "visible", "occluded")
FORMAT_VERSION = 1


class StudyResult(NamedTuple):
    """The result of `run_study`."""

    results: Results  # empty while there are `pending_runs`
    notes: list[str]  # caveats about the labeled data sets
    path: Path  # of results.json
    pending_runs: list[StudyRun]  # the runs that another process is still training


def run_study(
    runs: Sequence[StudyRun],
    directory: PathLike,
    evaluation: Mapping[str, str] | None = None,
    options: RunOptions | None = None,
) -> StudyResult:
    """Train or resume the runs of a study, evaluate them, and write `results.json`.

    Under torchrun, every process must call this.

    Args:
        runs: The result of `plan_runs`.
        directory: The parent of the runs' directories and of `results.json`.
        evaluation: The root directory of each labeled data set to evaluate on, by name.
        options: The options of every run. Its `on_step` receives the step counts of the whole study.
    """
    directory, options = Path(directory), options or RunOptions()
    datasets = {name: open_dataset(name, root) for name, root in (evaluation or {}).items()}
    notes = [f"note on {name}: {note}" for name, dataset in datasets.items() for note in dataset.notes]
    path = directory / "results.json"
    with join_process_group(options.device):
        check_runs(runs, list(datasets.values()))
        for index in range(len(runs)):
            _train_run(runs, index, directory, options)
        if pending_runs := [run for run in runs if not _has_ended(RunDirectory(directory / run.name))]:
            return StudyResult({}, notes, path, pending_runs)
        options.on_message(f"evaluating {len(runs)} runs")
        results: Results = {run.ablation: {} for run in runs}
        for run in runs:
            errors = _evaluate_run(run, directory, list(datasets.values()), options.device)
            results[run.ablation][run.recipe.seed] = errors
        if get_rank() == 0:
            content = {"format_version": FORMAT_VERSION, "errors": results, "notes": notes}
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(content, indent=2) + "\n")
    return StudyResult(results, notes, path, pending_runs=[])


def check_runs(runs: Sequence[StudyRun], datasets: Sequence[Dataset]) -> None:
    """Raise `SoluneError` if one of `runs` is invalid, or if there are neither `datasets` nor scenes to evaluate on."""
    for run in runs:
        build_initial_network(run.recipe)
    if not datasets and _get_scene_settings(runs[0]) is None:
        raise SoluneError("nothing to evaluate the runs on; name a labeled set (--evaluate DATASET=ROOT)")


def _train_run(runs: Sequence[StudyRun], index: int, directory: Path, options: RunOptions) -> None:
    """Train or resume `runs[index]` unless it is locked, so that several commands can share a study."""
    run = runs[index]
    earlier_steps, total_steps = (sum(each.recipe.steps for each in subset) for subset in (runs[:index], runs))
    run_options = replace(
        options,
        on_message=lambda text: options.on_message(f"{run.name}: {text}"),
        on_step=lambda step, _, status: options.on_step(earlier_steps + step, total_steps, f"{run.name} {status}"),
    )
    try:
        train(run.recipe, directory / run.name, run_options)
    except RunLockedError:
        if get_world_size() > 1:  # only rank 0 takes the lock, so the other ranks cannot skip the run
            raise
    except CollapseError as error:  # a collapse is a valid result
        run_options.on_message(str(error))
    wait_for_all_ranks()  # until rank 0 has written the weights


def _has_ended(run_directory: RunDirectory) -> bool:
    return run_directory.weights_path.exists() or run_directory.last_good_path.exists()


def _evaluate_run(run: StudyRun, directory: Path, datasets: Sequence[Dataset], device: str) -> Errors | None:
    """Return the errors of `run` in fp32, or None if it collapsed."""
    weights_path = RunDirectory(directory / run.name).weights_path
    if not weights_path.exists():
        return None
    estimator = load(weights_path, device, "fp32")
    errors: dict[str, Mapping[str, float]] = {}
    if scenes := _get_scene_settings(run):
        scene_errors = compute_scene_errors(estimator, scenes, TEST_SCENES)
        errors["scenes"] = scene_errors | {"all": scene_errors["epe"]}
    for dataset in datasets:
        report = evaluate(estimator, dataset)
        for part in dataset.parts:
            name = f"{dataset.name}/{part.name}" if len(dataset.parts) > 1 else dataset.name
            errors[name] = {region: metrics["epe"] for region, metrics in report.compute_metrics(part).items()}
    return {name: {key: values[key] for key in REGIONS if key in values} for name, values in errors.items()}


def _get_scene_settings(run: StudyRun) -> SceneSettings | None:
    return list(run.recipe.stages.values())[-1].scenes
