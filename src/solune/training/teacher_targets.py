"""Converting the slow-motion teacher's flow to the student's target."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from solune.data.samples import Batch
from solune.inference.polish import polish_flow
from solune.losses.slow_motion import extrapolate_teacher_flow
from solune.losses.teacher_refinement import refine_within_edges
from solune.training.recipe import Stage


def compute_slow_motion_target(batch: Batch, short_flow: Tensor, stage: Stage) -> Tensor:
    """Refine the teacher's flow and extrapolate it to each pair's interval.

    Args:
        batch: A loss group of B pairs with slow-motion frames.
        short_flow: 2B×2×H×W, the teacher's flow over the short interval in both directions.
        stage: Selects the refinements.

    Returns:
        The target flow, 2B×2×H×W.
    """
    frames, nearby_frames = batch.slow.flatten(0, 1).chunk(2)
    speckled = batch.speckled.repeat(2)
    if stage.loss.slow_motion.polish:
        short_flow = apply_to_selected(~speckled, polish_flow, (frames, nearby_frames, short_flow), default=short_flow)
    target = extrapolate_teacher_flow(frames, nearby_frames, short_flow, batch.interval)
    if not stage.data.scenes.speckled:
        return target
    # Speckled scenes have texture everywhere, so the refinement removes the teacher's bias without a zero-flow test.
    inputs = (frames, nearby_frames, short_flow, batch.interval.repeat(2))
    return apply_to_selected(speckled, _refine_and_extrapolate, inputs, default=target)


def _refine_and_extrapolate(frames: Tensor, nearby_frames: Tensor, short_flow: Tensor, interval: Tensor) -> Tensor:
    return refine_within_edges(frames, nearby_frames, short_flow) / interval.view(-1, 1, 1, 1)


def apply_to_selected(
    selected: Tensor, operation: Callable[..., Tensor], inputs: Sequence[Tensor], default: Tensor
) -> Tensor:
    """Apply an operation to some samples of a batch.

    Args:
        selected: bool B, the samples to which `operation` applies.
        operation: Maps `inputs` to a B×C×H×W tensor, each sample independently.
        inputs: Tensors whose first dimension is B.
        default: B×C×H×W, the result for the other samples.

    >>> images = torch.ones(3, 1, 1, 1)
    >>> apply_to_selected(torch.tensor([True, False, True]), torch.neg, [images], default=images).flatten()
    tensor([-1.,  1., -1.])
    """
    if not selected.is_cpu:  # boolean indexing would synchronize with the GPU
        return torch.where(selected.view(-1, 1, 1, 1), operation(*inputs), default)
    result = default.clone()
    if selected.any():
        result[selected] = operation(*(tensor[selected] for tensor in inputs))
    return result
