"""The network passes over one loss group: slow-motion teacher, main pass, and self-supervision."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from solune.data.samples import Batch
from solune.errors import SoluneError
from solune.hardware import set_autocast
from solune.losses.labels import compute_label_loss
from solune.losses.masks import compute_data_mask, compute_squared_magnitude
from solune.losses.photometric import PhotometricLevel, compute_photometric_terms
from solune.losses.pyramid import downsample_estimates
from solune.losses.registry import LossInputs
from solune.losses.self_supervision import TeacherTarget, apply_zoom, compute_self_supervision_term, make_teacher_target
from solune.losses.slow_motion import compute_slow_motion_term
from solune.networks import FlowNetwork, Iterations, Prediction
from solune.networks.layers import freeze_batch_norm_stats
from solune.ops.sampling import swap_directions
from solune.training.motion_blur import apply_motion_blur
from solune.training.recipe import Stage
from solune.training.teacher_targets import compute_slow_motion_target
from solune.weights import read_weights

Metrics = dict[str, Tensor]
NO_OCCLUSION_MASK = "no occlusion mask"  # listed among the active terms, because it also changes the captured graph


class TrainingPasses:
    """Runs the passes over a loss group, and adds their gradients to the network's.

    `run_group` never synchronizes with the device or branches on a tensor's value, so a CUDA graph can capture it.

    Args:
        network: The network that is trained.
        stage: The stage's settings.
        precision: "fp32", "bf16" or "fp16".
        ddp_network: The wrapper of `network` in a distributed run.
        teacher: The frozen slow-motion teacher, if it is already loaded.
    """

    def __init__(
        self,
        network: FlowNetwork,
        stage: Stage,
        precision: str,
        ddp_network: DistributedDataParallel | None = None,
        teacher: FlowNetwork | None = None,
    ) -> None:
        self.network, self.stage, self.precision, self.ddp_network = network, stage, precision, ddp_network
        device = next(network.parameters()).device
        if teacher is None and "slow_motion" in stage.teachers:
            teacher, _ = read_weights(stage.teachers["slow_motion"])
        self.slow_motion_teacher = network if teacher is None else teacher.to(device)
        # Tensors on the device, so that a replayed CUDA graph reads the current values.
        self.loss_weights = {name: torch.zeros((), device=device) for name in stage.loss.get_weights(0)}
        self.active_terms: frozenset[str] = frozenset()

    def set_progress(self, progress: float) -> frozenset[str]:
        """Set the loss weights for `progress`, the completed fraction of the stage, and return the active terms."""
        weights = self.stage.loss.get_weights(progress)
        for name, weight in weights.items():
            self.loss_weights[name].fill_(weight)
        self.active_terms = frozenset(name for name, weight in weights.items() if weight > 0)
        if progress < self.stage.loss.photometric.occlusion_start:
            self.active_terms |= {NO_OCCLUSION_MASK}
        return self.active_terms

    def __call__(self, batch: Batch, progress: float) -> tuple[Metrics, Tensor]:
        """Call `set_progress` with `progress`, then `run_group` with `batch`."""
        self.set_progress(progress)
        return self.run_group(batch)

    def run_group(
        self, batch: Batch, backpropagate: Callable[[Tensor], Any] = Tensor.backward, synchronize: bool = True
    ) -> tuple[Metrics, Tensor]:
        """Run the forward and backward passes of one loss group.

        Args:
            batch: The loss group, on the network's device.
            backpropagate: Called with each pass's weighted loss.
            synchronize: Whether the ranks average their gradients in the last backward pass.

        Returns:
            The group's metrics and its final flow, both detached.
        """
        if "labels" in self.active_terms and not batch.labels.numel():
            raise SoluneError("loss.labels: these pairs have no labels; only solune train computes them")
        has_student = "self_supervision" in self.active_terms
        measure = self.stage.loss.photometric.measure
        level = self._make_base_level(batch)
        missing = None if level.missing is None else level.missing[level.crop]
        if measure == "none":
            with self._set_gradient_sync(synchronize):
                return self._run_on_labels(batch, backpropagate, None if missing is None else missing.chunk(2)[0])
        slow_motion_flow = self._compute_slow_motion_flow(batch) if "slow_motion" in self.active_terms else None

        # Each pass has its own backward call, so that only one pass's activations are in memory at a time.
        with self._set_gradient_sync(synchronize and not has_student):
            frames1, frames2 = self._make_network_input(batch, slow_motion_flow)
            prediction = self._predict(frames1, frames2, both_directions=True)
            terms, visible = self._compute_main_terms(prediction, batch, level, missing, slow_motion_flow)
            total = terms[measure]
            for name, weight in self.loss_weights.items():
                if name in terms:
                    total = total + weight * terms[name]
            backpropagate(total)
        flow = prediction.flow.detach()

        if has_student:
            teacher = self._compute_teacher_target(batch, prediction, missing)
            with self._set_gradient_sync(synchronize):
                terms["self_supervision"] = self._compute_student_loss(batch, teacher)
                weighted = self.loss_weights["self_supervision"] * terms["self_supervision"]
                backpropagate(weighted)
            total = total + weighted

        metrics = {
            "loss": total,
            measure: terms[measure],
            **{name: terms.get(name, torch.zeros_like(total)) for name in self.loss_weights},
            "visible": compute_mean_over_data(visible, missing, default=1),
            "flow": compute_mean_magnitude(flow, missing),
        }
        return {name: value.detach() for name, value in metrics.items()}, flow

    def _run_on_labels(
        self, batch: Batch, backpropagate: Callable[[Tensor], Any], missing: Tensor | None
    ) -> tuple[Metrics, Tensor]:
        """The variant of `run_group` with the label loss only, which needs only the forward direction of `batch`."""
        (frames1, frames2), labels = batch.jittered, batch.labels[0]
        prediction = self._predict(frames1, frames2, both_directions=False)
        term = compute_label_loss(prediction.estimates, labels, self.stage.loss.labels)
        total = self.loss_weights["labels"] * term
        backpropagate(total)
        flow = prediction.flow.detach()
        metrics = {
            "loss": total.detach(),
            "labels": term.detach(),
            "visible": compute_mean_over_data(labels[:, 2:], missing, default=1),
            "flow": compute_mean_magnitude(flow, missing),
        }
        return metrics, flow

    def _make_base_level(self, batch: Batch) -> PhotometricLevel:
        missing = batch.missing.flatten(0, 1) if batch.missing.numel() else None
        frames, window = batch.clean.flatten(0, 1), batch.window.flatten(0, 1)
        return PhotometricLevel(frames, window, batch.bounds.repeat(2, 1), missing, self.stage.loss.smoothness)

    def _make_network_input(self, batch: Batch, slow_motion_flow: Tensor | None) -> Tensor:
        if slow_motion_flow is None or not self.stage.data.jitter.shutter:
            return batch.jittered
        blurred = apply_motion_blur(batch.jittered.flatten(0, 1), slow_motion_flow, batch.shutter.repeat(2))
        return blurred.view_as(batch.jittered)

    def _compute_main_terms(
        self,
        prediction: Prediction,
        batch: Batch,
        level: PhotometricLevel,
        missing: Tensor | None,
        slow_motion_flow: Tensor | None,
    ) -> tuple[Metrics, Tensor]:
        """Return the unweighted terms of the main pass's `prediction`, and the visibility mask of its final flow."""
        loss = self.stage.loss
        last_only = slow_motion_flow is not None and loss.slow_motion.takes_over
        scored = prediction._replace(estimates=prediction.estimates[-1:]) if last_only else prediction
        coarse = downsample_estimates(loss.smoothness.level, scored, level.frames) if loss.smoothness.level else None
        visibility = "none" if NO_OCCLUSION_MASK in self.active_terms else loss.visibility
        photometric, smoothness, visible = compute_photometric_terms(
            scored.estimates, level, visibility, loss.gamma, loss.photometric, coarse
        )
        terms = {loss.photometric.measure: photometric, "smoothness": smoothness}
        if "labels" in self.active_terms:
            terms["labels"] = compute_label_loss(prediction.estimates, batch.labels.flatten(0, 1), loss.labels)
        if slow_motion_flow is not None:
            terms["slow_motion"] = compute_slow_motion_term(
                prediction, slow_motion_flow, batch.interval, loss.slow_motion, loss.gamma, missing
            )
        return terms | self._compute_custom_terms(prediction, level.frames, visible, missing), visible

    def _compute_custom_terms(
        self, prediction: Prediction, frames: Tensor, visible: Tensor, missing: Tensor | None
    ) -> Metrics:
        active = {name: term for name, term in self.stage.loss.terms.items() if name in self.active_terms}
        if not active:
            return {}
        if missing is None:
            has_data = torch.ones_like(visible)
        else:
            has_data = compute_data_mask(prediction.flow, missing, swap_directions(missing))
        inputs = LossInputs(prediction, frames, swap_directions(frames), visible, has_data)
        terms = {name: term(inputs) for name, term in active.items()}
        for name, value in terms.items():
            if not isinstance(value, Tensor) or value.ndim or not value.requires_grad:
                raise SoluneError(f"loss.terms.{name}: must return a scalar tensor that depends on the prediction")
        return terms

    def _predict(self, frames1: Tensor, frames2: Tensor, both_directions: bool) -> Prediction:
        network = self.ddp_network or self.network
        iterations, full_size = self.stage.iterations, self.stage.loss.size == "full"
        with set_autocast(frames1.device, self.precision):
            return network(frames1, frames2, iterations, backward=both_directions, every=True, full_size=full_size)

    def _predict_without_grad(
        self, network: FlowNetwork, frames: Tensor, iterations: Iterations, both_directions: bool = False
    ) -> Prediction:
        """Run `network` on the 2×B×3×H×W `frames` without updating its batch norm statistics."""
        with torch.no_grad(), freeze_batch_norm_stats(network), set_autocast(frames.device, self.precision):
            return network(*frames, iterations, backward=both_directions)

    def _compute_slow_motion_flow(self, batch: Batch) -> Tensor:
        teacher, iterations = self.slow_motion_teacher, self.stage.loss.slow_motion.iterations
        if teacher is self.network:
            iterations = iterations or self.stage.iterations
        frames = batch.slow.flatten(0, 1).unflatten(0, (2, -1))
        short_flow = self._predict_without_grad(teacher, frames, iterations).flow
        return compute_slow_motion_target(batch, short_flow, self.stage)

    def _compute_teacher_target(self, batch: Batch, prediction: Prediction, missing: Tensor | None) -> TeacherTarget:
        settings = self.stage.loss.self_supervision
        if settings.teacher == "clean":
            prediction = self._predict_without_grad(self.network, batch.clean, self.stage.iterations, True)
        flow = downsample_estimates(settings.level, prediction, batch.clean)[-1].detach()
        if missing is not None and settings.level:
            missing = F.max_pool2d(missing, 2**settings.level)
        return make_teacher_target(flow, settings, missing)

    def _compute_student_loss(self, batch: Batch, teacher: TeacherTarget) -> Tensor:
        settings, frames = self.stage.loss.self_supervision, batch.student
        if settings.mask == "teacher":  # this mask does not need the student's backward flow
            frames, teacher = frames[::2], teacher.get_forward_direction()
        frames1, frames2 = apply_zoom(frames.flatten(0, 1), batch.zoom).chunk(2)
        prediction = self._predict(frames1, frames2, both_directions=False)
        estimates = downsample_estimates(settings.level, prediction, frames1)
        return compute_self_supervision_term(estimates, teacher.transform_to_student(batch.zoom), settings)

    def _set_gradient_sync(self, enabled: bool) -> AbstractContextManager[None]:
        return nullcontext() if enabled or self.ddp_network is None else self.ddp_network.no_sync()


def compute_mean_over_data(values: Tensor, missing: Tensor | None, default: float) -> Tensor:
    """Return the mean of N×1×H×W `values` where the mask `missing` is 0, or `default` if it is 1 everywhere."""
    if missing is None:
        return values.mean()
    has_data = 1 - missing
    pixel_count = has_data.sum()
    return ((values * has_data).sum() / pixel_count).masked_fill(pixel_count == 0, default)


def compute_mean_magnitude(flow: Tensor, missing: Tensor | None) -> Tensor:
    """Return the mean magnitude of `flow` in px where the mask `missing` is 0."""
    return compute_mean_over_data(compute_squared_magnitude(flow).sqrt(), missing, default=0)
