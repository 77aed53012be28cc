"""A training run: its stages in order, with logging, validation and checkpoints between the steps."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from solune.data.datasets import open_dataset
from solune.data.loading import load_groups
from solune.data.samples import SampleGenerator
from solune.data.sources import StoredPairs
from solune.distributed import get_rank, get_world_size, join_process_group, wait_for_all_ranks
from solune.errors import SoluneError
from solune.estimator import Estimator
from solune.files import PathLike
from solune.footage import Footage
from solune.hardware import choose_device, choose_precision
from solune.inference.predictor import Predictor
from solune.training.checkpoint import Checkpoint, read_checkpoint
from solune.training.label_cache import LabelCache
from solune.training.loop import TrainingLoop
from solune.training.optimizer import freeze_submodules
from solune.training.preparation import (
    LoadedWeights,
    build_initial_network,
    load_checkpoint_network,
    open_sources,
    read_teachers,
)
from solune.training.recipe import TERMS_WITH_TEACHER, Recipe, Stage
from solune.training.recipe_files import apply_overrides
from solune.training.run_directory import RunDirectory
from solune.training.signals import defer_stop_signals
from solune.training.stage_runner import StageRunner
from solune.training.tensorboard_logger import TensorBoardLogger
from solune.training.validation import compute_validation_metrics
from solune.training.watchdog import CollapseError
from solune.weights import WEIGHTS_NAMES, read_weights, save_weights

MAX_DEFAULT_WORKERS = 15  # each worker holds PyTorch and the textures in its own memory


@dataclass(frozen=True)
class RunOptions:
    """The options that are not in a recipe. All may change on resuming, except the content of `data` and `mask`.

    Attributes:
        data: The path of each of the recipe's stored sources, by name. The source "footage" may be a `Footage`.
        validation: The root directory of each labeled validation set, by name.
        device: "auto", or a PyTorch device.
        precision: "auto", "fp32", "bf16" or "fp16".
        recompute: Whether to use activation checkpointing.
        workers: The number of data loader processes. The default is 0 on a CPU, whose cores the network needs.
        checkpoint_every: The number of steps between checkpoints.
        validate_every: The number of steps between validations.
        on_message: Called with each line of status text.
        on_step: Called after each step with the completed steps, the total steps, and the latest loss as text.
        mask: An H×W array or an image's path, nonzero where the source "footage" is ignored.
    """

    data: Mapping[str, str | Footage] = field(default_factory=dict)
    validation: Mapping[str, str] = field(default_factory=dict)
    device: str = "auto"
    precision: str = "auto"
    recompute: bool = False
    workers: int | None = None
    checkpoint_every: int = 500
    validate_every: int = 2500
    on_message: Callable[[str], None] = lambda text: None
    on_step: Callable[[int, int, str], None] = lambda step, total_steps, status: None
    mask: Any = None


def train(recipe: Recipe, directory: PathLike, options: RunOptions | None = None) -> Path:
    """Train a network, or resume its run. Under torchrun, every process must call this.

    Args:
        recipe: The network and its training stages, usually from `read_recipe`.
        directory: The run's directory. If it holds a checkpoint of the same run, training resumes from that.
        options: The data paths, the device and the other options that are not in the recipe.

    Returns:
        The path of the trained weights.

    Raises:
        SoluneError: If an input is invalid, or `directory` holds another run.
        CollapseError: If training collapses. Only the last good weights are written then.
        KeyboardInterrupt: After SIGINT or SIGTERM, once a checkpoint is saved.

    >>> import tempfile
    >>> from solune.training import read_recipe
    >>> overrides = ["network.width=16", "data.scenes.size=[32,48]", "data.crop.size=[32,48]"]
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     train(read_recipe("lite-scenes", overrides, steps=2), directory).name
    'weights.safetensors'
    """
    options = options or RunOptions()
    with join_process_group(options.device):
        return Trainer(recipe, directory, options).run()


def resume(directory: PathLike, options: RunOptions | None = None) -> Path:
    """Resume a run with the recipe in its checkpoint, even if the recipe's file has changed.

    Args:
        directory: The run's directory.
        options: As for `train`.

    Returns:
        The path of the trained weights.
    """
    return train(read_saved_recipe(directory), directory, options)


def read_saved_recipe(directory: PathLike, overrides: Sequence[str] = ()) -> Recipe:
    """Return the recipe in a run's checkpoint.

    Args:
        directory: The run's directory.
        overrides: `key=value` strings. The run can resume only with overrides of `collapse` or of a teacher's path.
    """
    path = RunDirectory(directory).checkpoint_path
    if not path.is_file():
        raise SoluneError(f"no run to resume; expected a directory with {path.name}", directory)
    return apply_overrides(read_checkpoint(path).recipe, overrides)


class Trainer:
    """The implementation of `train`, with the same arguments. It validates them before it creates `directory`."""

    def __init__(self, recipe: Recipe, directory: PathLike, options: RunOptions) -> None:
        self.recipe, self.options = recipe, options
        self.directory = RunDirectory(directory)
        self.device = choose_device(options.device)
        self.precision = choose_precision(options.precision, self.device)
        self.sources = open_sources(recipe, options.data, options.mask)
        self.datasets = {name: open_dataset(name, root) for name, root in options.validation.items()}
        has_validation = self.datasets or any(stage.scenes for stage in recipe.stages.values())
        if options.validate_every != RunOptions.validate_every and not has_validation:
            raise SoluneError("`validate_every`: there is nothing to validate on; name a labeled validation set")
        self.teachers = read_teachers(recipe)
        self.teacher_hashes = {name: teacher.info.sha256 for name, teacher in self.teachers.items()}
        is_resuming = self.directory.checkpoint_path.exists()
        self.initial_weights = None if is_resuming else build_initial_network(recipe, self.teachers)
        self.status = ""

    def run(self) -> Path:
        """Train the remaining steps, and return the path of the weights."""
        directory = self.directory
        with ExitStack() as stack:
            if get_rank() == 0:
                stack.enter_context(directory.hold_lock())
            checkpoint = directory.read_matching_checkpoint(self.recipe, self.sources, self.teacher_hashes)
            self._initialize_state(checkpoint)
            self.logger = stack.enter_context(closing(TensorBoardLogger(directory.log_directory, self.loop.step)))
            self.is_stop_requested = stack.enter_context(defer_stop_signals())
            try:
                self._run_stages(checkpoint)
            except CollapseError as error:
                self._write_weights(directory.last_good_path)
                raise CollapseError(f"{error}; the last good weights are {directory.last_good_path}") from error
            self._write_weights(directory.weights_path)
        if self.loop.skipped_count:
            self.options.on_message(f"{self.loop.skipped_count:,} steps were skipped for a non-finite gradient")
        return directory.weights_path

    def _initialize_state(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self.network, self.info = load_checkpoint_network(checkpoint, self.directory.checkpoint_path, self.teachers)
        else:
            self.network, self.info = self.initial_weights or build_initial_network(self.recipe, self.teachers)
        self.network.to(self.device)
        self.network.recompute = self.options.recompute
        self.loop = TrainingLoop(self.network, self.recipe.collapse, self.recipe.steps, self._log_training_metrics)
        if checkpoint:
            self.loop.step, self.loop.skipped_count = checkpoint.step, checkpoint.skipped
            self.loop.watchdog.load_state_dict(checkpoint.watchdog)
            self.options.on_message(f"resuming after step {checkpoint.step:,} of {self.recipe.steps:,}")
        for name, source in self.sources.items():
            self.options.on_message(f"{name}: {source.summary}")

    def _run_stages(self, checkpoint: Checkpoint | None) -> None:
        first_step = 0
        for index, (name, stage) in enumerate(self.recipe.stages.items()):
            samples = SampleGenerator(stage.data, self.sources, self.recipe.seed, index)
            completed_steps = self.loop.step - first_step
            if completed_steps < stage.steps:
                if not completed_steps:
                    self._save_teacher_if_needed(index)
                if stage.loss.labels.weight:
                    samples = SampleGenerator(stage.data, self._label_sources(name, index), self.recipe.seed, index)
                teacher = self._load_teacher(name, "slow_motion").network if "slow_motion" in stage.teachers else None
                with freeze_submodules(self.network, stage.frozen):
                    runner = StageRunner(self.network, stage, self.precision, teacher=teacher, seed=samples.key)
                    if checkpoint and completed_steps:
                        runner.optimizer.load_state_dict(checkpoint.optimizer)
                    self._run_stage(runner, samples, completed_steps)
            first_step += stage.steps
        # Check even if no step was left, or repeating the command would write the weights of a collapsed run.
        self.loop.check_final_weights(stage, samples, self.precision)

    def _save_teacher_if_needed(self, stage_index: int) -> None:
        """Save the network at the start of the stage `stage_index`, if a stage uses those weights as its teacher."""
        recipe = self.recipe
        indices = {recipe.get_teacher_stage_index(name, term) for name in recipe.stages for term in TERMS_WITH_TEACHER}
        if stage_index in indices:
            if get_rank() == 0:  # without the recipe, so that equal weights have equal hashes and labels stay cached
                save_weights(self.directory.get_teacher_path(stage_index), self.network, replace(self.info, recipe=""))
            wait_for_all_ranks()

    def _load_teacher(self, stage_name: str, term: str) -> LoadedWeights:
        """Return the frozen teacher of the loss `term` in the stage `stage_name`."""
        stage_index = self.recipe.get_teacher_stage_index(stage_name, term)
        if stage_index is None:
            return self.teachers[stage_name]
        return LoadedWeights(*read_weights(self.directory.get_teacher_path(stage_index)))

    def _label_sources(self, stage_name: str, stage_index: int) -> dict[str, StoredPairs]:
        """Return the stored sources of the stage `stage_name` with their labels, computing any uncached ones."""
        stage, teacher = self.recipe.stages[stage_name], self._load_teacher(stage_name, "labels")
        predictor = Predictor(teacher.network, self.precision, hold_still=False).to(self.device)
        labeled: dict[str, StoredPairs] = {}
        for name, weight in stage.data.sources.items():
            if weight and name != "scenes":
                directory = self.directory.get_label_directory(stage_index, name)
                cache = LabelCache(directory, self.sources[name], stage.loss.labels)
                cache.write_missing_labels(
                    predictor, teacher.info.sha256, self.options.on_message, self.is_stop_requested
                )
                labeled[name] = cache.get_labeled_pairs()
        return labeled

    def _run_stage(self, runner: StageRunner, samples: SampleGenerator, completed_steps: int) -> None:
        options, loop, stage = self.options, self.loop, runner.stage
        last_step = loop.step + stage.steps - completed_steps
        requests = runner.iterate_requests(completed_steps)
        groups = load_groups(samples, requests, self._get_worker_count(), pinned=self.device.type == "cuda")
        with closing(loop.run_steps(runner, groups, range(completed_steps, stage.steps))) as results:
            for result in results:
                should_stop = self.is_stop_requested()
                should_validate = loop.step == last_step or loop.step % options.validate_every == 0
                # Save before validating, which can take longer than a scheduler's grace period after SIGTERM.
                if should_stop or should_validate or loop.step % options.checkpoint_every == 0:
                    loop.check_metrics(stage)
                    self._save_checkpoint(runner)
                    self.logger.log_flow_image(loop.step, result.frame, result.flow)
                options.on_step(loop.step, self.recipe.steps, self.status)
                if should_stop:
                    options.on_message(f"stopped after step {loop.step:,}; the same command resumes")
                    raise KeyboardInterrupt
                if should_validate:
                    self._run_validation(stage)

    def _get_worker_count(self) -> int:
        """Return the number of data loader processes. With a GPU, the default is all but one of this rank's cores."""
        if self.options.workers is not None:
            return self.options.workers
        if self.device.type != "cuda":
            return 0
        local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if get_world_size() > 1 else 1
        core_count = (os.cpu_count() or 1) // local_world_size
        return max(1, min(core_count - 1, MAX_DEFAULT_WORKERS))

    def _log_training_metrics(self, step: int, metrics: dict[str, float]) -> None:
        self.logger.log_metrics(step, "train", metrics)
        self.status = f"loss {metrics['loss']:.3f}"
        if self.loop.skipped_count:
            self.status += f", {self.loop.skipped_count} skipped"

    def _save_checkpoint(self, runner: StageRunner) -> None:
        if get_rank() != 0:
            return
        checkpoint = Checkpoint(
            recipe=self.recipe.rename_teachers(_make_path_absolute),
            pairs={name: source.count for name, source in self.sources.items()},
            fingerprints={name: source.fingerprint for name, source in self.sources.items()},
            teachers=self.teacher_hashes,
            options=self.network.options,
            info=asdict(self.info),
            step=self.loop.step,
            skipped=self.loop.skipped_count,
            network=self.network.state_dict(),
            optimizer=runner.optimizer.state_dict(),
            watchdog=self.loop.watchdog.state_dict(),
        )
        checkpoint.write(self.directory.checkpoint_path)

    def _write_weights(self, path: Path) -> None:
        if get_rank() == 0:
            save_weights(path, self.network, self.info)

    def _run_validation(self, stage: Stage) -> None:
        step, on_message = self.loop.step, self.options.on_message
        estimator = Estimator(self.network, self.info, self.device, self.precision)
        try:
            metrics = compute_validation_metrics(estimator, self.datasets, stage)
        except SoluneError as error:  # a damaged ground-truth file must not end the run
            on_message(f"step {step:,}: validation failed: {error}")
            return
        self.logger.log_metrics(step, "validation", metrics)
        errors = [f"{name} {value:.3f}" for name, value in metrics.items() if "epe" in name.lower()]
        on_message(", ".join([f"step {step:,}: {self.status}", *errors]))
        for name, dataset in self.datasets.items():
            for note in dataset.notes:
                on_message(f"note on {name}: {note}")


def _make_path_absolute(weights: str) -> str:
    """Return `weights` as an absolute path if it is a file, so that a run can resume from any working directory."""
    is_file = weights not in WEIGHTS_NAMES and Path(weights).is_file()
    return str(Path(weights).absolute()) if is_file else weights
