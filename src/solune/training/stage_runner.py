"""The optimization steps of one stage, in one process or several."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from solune.data.loading import GroupRequest
from solune.data.samples import Batch
from solune.distributed import get_rank, get_world_size
from solune.graphs import GraphCache, are_graphs_enabled
from solune.hardware import set_autocast
from solune.networks import FlowNetwork
from solune.networks.initialization import fork_init_rng
from solune.networks.layers import freeze_batch_norm_stats
from solune.training.optimizer import Optimizer
from solune.training.recipe import Stage
from solune.training.step import Metrics, TrainingPasses


class StepResult(NamedTuple):
    """The outputs of one optimization step, on the device."""

    metrics: Metrics  # this rank's contribution to the batch means
    finite: Tensor  # whether the gradient was finite; otherwise the step was skipped
    frame: Tensor  # one first frame and its flow, for logging
    flow: Tensor


class StageRunner:
    """Assigns the loss groups of each batch to the ranks, which accumulate gradients over their own groups.

    The gradient is the mean over the groups for any assignment. Only the first group updates batch norm statistics.

    Args:
        network: The network that is trained.
        stage: The stage's settings.
        precision: "fp32", "bf16" or "fp16".
        graphs: Whether a single GPU process may replay its passes as CUDA graphs.
        teacher: The frozen slow-motion teacher, if it is already loaded.
        seed: With the step and the group index, it seeds the network's random operations, such as dropout.
    """

    def __init__(
        self,
        network: FlowNetwork,
        stage: Stage,
        precision: str,
        graphs: bool = True,
        teacher: FlowNetwork | None = None,
        seed: Sequence[int] = (),
    ) -> None:
        self.network, self.stage, self.seed = network, stage, seed
        self.device = next(network.parameters()).device
        self.group_size = stage.get_group_size(get_world_size())
        self.group_count = stage.batch // self.group_size
        self.local_groups = range(get_rank(), self.group_count, get_world_size())
        ddp_network = DistributedDataParallel(network) if get_world_size() > 1 else None
        self.passes = TrainingPasses(network, stage, precision, ddp_network, teacher)
        self.optimizer = Optimizer(network, stage.optimizer, precision)
        single_gpu = self.device.type == "cuda" and ddp_network is None
        # A custom loss term or network may contain operations that a graph cannot capture.
        replayable = network.replayable and self.passes.slow_motion_teacher.replayable and not stage.loss.terms
        use_graphs = graphs and are_graphs_enabled() and single_gpu and replayable and not network.recompute
        self.graphs = GraphCache(self.device) if use_graphs else None
        self._batches_to_echo: list[Batch] = []  # the previous step's groups, if data echoing reuses them

    def iterate_requests(self, first_step: int) -> Iterator[GroupRequest]:
        """Yield this rank's loss groups from `first_step` to the end of the stage."""
        stride = 2 if self.stage.echo else 1
        for step in range(first_step - first_step % stride, self.stage.steps, stride):
            # A term that starts at the echoed step needs its frames too.
            last_use = min(step + stride, self.stage.steps) - 1
            yield from self.iterate_step_requests(step, last_use / self.stage.steps)

    def iterate_step_requests(self, step: int, progress: float) -> Iterator[GroupRequest]:
        """Yield this rank's loss groups of `step`, with the frames of the terms that are active at `progress`."""
        stage = self.stage
        student = stage.loss.self_supervision.get_weight(progress) > 0
        slow_motion = stage.loss.slow_motion.get_weight(progress) > 0
        for group_index in self.local_groups:
            start = step * stage.batch + group_index * self.group_size
            yield GroupRequest(range(start, start + self.group_size), progress, student, slow_motion)

    def run_step(self, step: int, groups: Iterator[Batch]) -> StepResult:
        """Run one optimization step on the next `groups`, with the loss weights and the learning rate of `step`."""
        previous_buffers = [buffer.clone() for buffer in self.network.buffers()]
        metrics, frame, flow = self.accumulate_gradients(step, groups)
        finite = self.optimizer.step(step, self.stage.steps).isfinite()
        for buffer, previous in zip(self.network.buffers(), previous_buffers, strict=True):
            buffer.copy_(torch.where(finite, buffer, previous))  # a skipped step must not leave NaN in the statistics
            if get_world_size() > 1:
                dist.broadcast(buffer, 0)
        return StepResult(metrics, finite, frame, flow)

    def accumulate_gradients(self, step: int, groups: Iterator[Batch]) -> tuple[Metrics, Tensor, Tensor]:
        """Add the gradient of the next `groups`, with the loss weights of `step`, to the network's.

        Returns:
            The metrics, one first frame, and its flow.
        """
        for module in self.network.modules():
            module.training = not (self.stage.freeze_batch_norm and isinstance(module, nn.BatchNorm2d))

        active_terms = self.passes.set_progress(step / self.stage.steps)
        totals: Metrics = {}
        for group_index, batch in zip(self.local_groups, self._fetch_batches(step, groups), strict=True):
            run_group = partial(self._run_group, group_index)
            seed = int(np.random.SeedSequence([*self.seed, step, group_index]).generate_state(1)[0])
            with fork_init_rng(seed, self.device):  # a CUDA graph reads the seed at each replay
                if self.graphs:
                    metrics, flow = self.graphs.run((active_terms, group_index == 0), run_group, batch)
                else:
                    metrics, flow = run_group(batch)
            totals = {name: totals.get(name, 0) + value / self.group_count for name, value in metrics.items()}
        return totals, batch.jittered[0, 0], flow[0]

    def _fetch_batches(self, step: int, groups: Iterator[Batch]) -> list[Batch]:
        """Return this rank's loss groups for `step`, on the device."""
        batches = self._batches_to_echo or [self._move_to_device(next(groups)) for _ in self.local_groups]
        if self.stage.echo and step % 2:
            self._batches_to_echo = []
            return [batch.flip_horizontally() for batch in batches]
        self._batches_to_echo = batches if self.stage.echo else []
        return batches

    def _move_to_device(self, batch: Batch) -> Batch:
        return Batch(*(tensor.to(self.device, non_blocking=True) for tensor in batch))

    def _run_group(self, group_index: int, batch: Batch) -> tuple[Metrics, Tensor]:
        # "fp32" disables TF32 for the backward passes too, which run outside autocast.
        with freeze_batch_norm_stats(self.network) if group_index else nullcontext(), set_autocast(self.device, "fp32"):
            return self.passes.run_group(batch, self._backpropagate, synchronize=group_index == self.local_groups[-1])

    def _backpropagate(self, loss: Tensor) -> None:
        factor = get_world_size() / self.group_count  # DDP divides by the world size
        self.optimizer.scaler.scale(loss * factor).backward()
