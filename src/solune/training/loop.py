"""The training loop that `train` and `adapt` share, with its collapse detection."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import NoReturn

import torch
from torch import Tensor

from solune.data.samples import Batch, SampleGenerator
from solune.distributed import all_reduce_sum, get_world_size
from solune.hardware import set_autocast
from solune.losses.masks import compute_in_bounds_mask
from solune.networks import FlowNetwork
from solune.training.recipe import Stage
from solune.training.stage_runner import StageRunner, StepResult
from solune.training.step import compute_mean_magnitude, compute_mean_over_data
from solune.training.watchdog import NO_GRADIENT, CollapseError, CollapseSettings, Watchdog

CHECK_INTERVAL = 20  # steps; metrics stay on the device in between
# The final weights are tested on one batch, and on more while they appear collapsed, because a batch may be static.
FINAL_CHECK_BATCH_SIZE, MAX_FINAL_CHECK_BATCHES = 2, 16

MetricsCallback = Callable[[int, dict[str, float]], None]  # (completed steps, mean metrics since the previous call)


class TrainingLoop:
    """Counts a run's steps and detects a collapse. It restores the last good weights before raising `CollapseError`.

    Args:
        network: The network that is trained.
        collapse: The thresholds of the collapse detection.
        total_steps: The length of the run.
        on_metrics: Called at each check.
    """

    def __init__(
        self,
        network: FlowNetwork,
        collapse: CollapseSettings,
        total_steps: int,
        on_metrics: MetricsCallback = lambda step, metrics: None,
    ) -> None:
        self.network, self.on_metrics = network, on_metrics
        self.watchdog = Watchdog(collapse, network, total_steps)
        self.step = 0  # number of completed steps
        self.skipped_count = 0  # how many of those had a non-finite gradient
        self._metric_names: list[str] = []
        self._pending_rows: list[Tensor] = []  # for each unchecked step: its metrics, then whether it was skipped
        self._learning_rate = 0.0

    def run_steps(
        self, runner: StageRunner, groups: Generator[Batch, None, None], stage_steps: Iterable[int]
    ) -> Generator[StepResult, None, None]:
        """Run optimization steps, and yield the result of each.

        Args:
            runner: Runs the steps of the current stage.
            groups: The loss groups that `runner` requested. The generator is closed at the end.
            stage_steps: For each step, the index within the stage that selects its learning rate and loss weights.
        """
        stage = runner.stage
        with closing(groups):
            for stage_step in stage_steps:
                result = runner.run_step(stage_step, groups)
                self.step += 1
                self._metric_names = list(result.metrics)
                self._pending_rows.append(torch.stack([*result.metrics.values(), ~result.finite / get_world_size()]))
                self._learning_rate = stage.optimizer.get_learning_rate(stage_step, stage.steps)
                if self.step % CHECK_INTERVAL == 0:
                    self.check_metrics(stage)
                yield result

    def check_metrics(self, stage: Stage) -> None:
        """Fetch the metrics of `stage` since the last check from the device, report them, and test for a collapse."""
        if not self._pending_rows:
            return
        rows = all_reduce_sum(torch.stack(self._pending_rows)).cpu()
        self._pending_rows = []
        finite = rows[:, -1] < 0.5
        skipped_count = int((~finite).sum())
        self.skipped_count += skipped_count
        metrics = dict(zip(self._metric_names, rows[finite, :-1].mean(dim=0).tolist(), strict=True))
        self.on_metrics(self.step, metrics | {"skipped": skipped_count / len(rows), "rate": self._learning_rate})
        if cause := self.watchdog.detect_collapse(self.step, metrics, finite.tolist(), stage.data.crop.size):
            self._raise_collapse(cause)

    def check_final_weights(self, stage: Stage, samples: SampleGenerator, precision: str) -> None:
        """Raise `CollapseError` if the final weights violate a threshold, regardless of the timeout.

        This needs forward passes of its own, because a step's metrics describe the weights before its update.

        Args:
            stage: The last stage.
            samples: The training samples of that stage.
            precision: The precision of the forward passes.
        """
        self.check_metrics(stage)
        if self.watchdog.has_skipped_last_steps(self.step):
            self._raise_collapse(NO_GRADIENT)
        statistics = []
        for start in range(0, MAX_FINAL_CHECK_BATCHES * FINAL_CHECK_BATCH_SIZE, FINAL_CHECK_BATCH_SIZE):
            batch = samples.make_group(range(start, start + FINAL_CHECK_BATCH_SIZE), progress=1, student=False)
            statistics.append(self._compute_flow_statistics(batch, stage, precision))
            magnitude, in_bounds = (all_reduce_sum(torch.stack(statistics).mean(dim=0)) / get_world_size()).tolist()
            cause = self.watchdog.settings.find_violation(magnitude, in_bounds, stage.data.crop.size)
            if cause is None:
                return
        self._raise_collapse(str(cause))

    @torch.no_grad()
    def _compute_flow_statistics(self, batch: Batch, stage: Stage, precision: str) -> Tensor:
        """Return the mean flow magnitude on `batch`, and the fraction of vectors whose target is in bounds."""
        device = next(self.network.parameters()).device
        frames1, frames2 = batch.clean.to(device)
        with set_autocast(device, precision):
            flow = self.network.eval()(frames1, frames2, stage.iterations).flow
        missing = None
        if batch.missing.numel():
            (top, left), (height, width) = stage.data.crop.margin, stage.data.crop.size
            missing = batch.missing[0, ..., top : top + height, left : left + width].to(device)
        in_bounds = compute_mean_over_data(compute_in_bounds_mask(flow).float(), missing, default=1)
        return torch.stack([compute_mean_magnitude(flow, missing), in_bounds])

    def _raise_collapse(self, cause: str) -> NoReturn:
        self.network.load_state_dict(self.watchdog.last_good_weights)
        raise CollapseError(f"collapsed by step {self.step:,}: {cause}")
