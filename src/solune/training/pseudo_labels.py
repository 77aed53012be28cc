"""A frozen teacher's pseudo-labels for whole frames: from two frames as in DDFlow, or three as in multi-frame SMURF.

A label is H×W×2 flow in pixels, and NaN where it is invalid.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from solune.data.cropping import get_missing_mask
from solune.footage import compute_intensity_range
from solune.inference.frame_batch import convert_to_tensor
from solune.inference.predictor import Encoding, Predictor
from solune.losses.labels import LabelSettings
from solune.losses.masks import compute_data_mask, compute_in_bounds_mask, forward_backward_visibility
from solune.networks.initialization import fork_init_rng
from solune.networks.pyramid import initialize_glorot
from solune.ops.sampling import resize, resize_flow

# SMURF's flow inversion, whose learning rate decays by 0.8 in every 100 of its 2,000 steps.
INVERTER_WIDTHS = (4, 16, 16, 2)  # from (u, v, x, y) to (u, v)
FIT_LEARNING_RATE, FIT_DECAY, FIT_PERIODS = 0.01, 0.8, 20


class _EncodedFrames:
    """Consecutive frames, encoded by the teacher and addressed by index."""

    def __init__(self, teacher: Predictor, frames: Sequence[np.ndarray], settings: LabelSettings) -> None:
        self.teacher, self.iterations = teacher, settings.iterations
        self.size = frames[0].shape[:2]
        intensity_range = compute_intensity_range(*frames[-2:])  # of the pair that is labeled
        images = [convert_to_tensor(frame, intensity_range).to(teacher.device) for frame in frames]
        if settings.size:
            images = [resize(image, settings.size) for image in images]
        self.encodings: list[Encoding] = [teacher.encode(image) for image in images]
        self.missing = [torch.from_numpy(get_missing_mask(frame))[None, None].to(images[0]) for frame in frames]

    def estimate_flow(self, source: int, target: int) -> Tensor:
        """Return the 1×2×H×W flow from frame `source` to frame `target`, at the frames' original size."""
        flow = self.teacher.match(self.encodings[source], self.encodings[target], self.iterations)
        return resize_flow(flow, self.size)

    def has_data(self, flow: Tensor, source: int, target: int) -> Tensor:
        """Return where both ends of a vector of `flow`, from frame `source` to frame `target`, have data."""
        return compute_data_mask(flow, self.missing[source], self.missing[target]) > 0.5


@torch.no_grad()
def compute_two_frame_labels(
    teacher: Predictor, frames: Sequence[np.ndarray], settings: LabelSettings
) -> list[np.ndarray]:
    """Label a pair with the teacher's flow, where that passes the forward-backward check.

    Args:
        teacher: The frozen teacher.
        frames: The two frames.
        settings: The teacher's iterations and input size.

    Returns:
        The forward and the backward label.
    """
    encoded = _EncodedFrames(teacher, frames, settings)
    forward, backward = encoded.estimate_flow(0, 1), encoded.estimate_flow(1, 0)
    labels = []
    for flow, reverse, indices in ((forward, backward, (0, 1)), (backward, forward, (1, 0))):
        visible = forward_backward_visibility(flow, reverse, only_inside=False).bool()
        labels.append(_to_label_array(flow, visible & encoded.has_data(flow, *indices)))
    return labels


@torch.no_grad()
def compute_three_frame_label(teacher: Predictor, frames: Sequence[np.ndarray], settings: LabelSettings) -> np.ndarray:
    """Label the middle one of three frames with its flow to the last.

    The label is the teacher's flow where a pixel is visible in the last frame. Where it is visible only in the first,
    the label is inverted from the flow to the first frame with `fit_flow_inversion`.

    Args:
        teacher: The frozen teacher.
        frames: The three frames in temporal order.
        settings: The teacher's iterations and input size, and the steps of the fit.

    >>> import solune
    >>> frames = np.zeros((3, 32, 48), np.uint8)
    >>> compute_three_frame_label(solune.load().predictor, frames, LabelSettings(fit_steps=10)).shape
    (32, 48, 2)
    """
    encoded = _EncodedFrames(teacher, frames, settings)
    forward, backward = encoded.estimate_flow(1, 2), encoded.estimate_flow(1, 0)
    valid_forward, valid_backward = (
        _is_visible_or_out_of_bounds(flow, encoded.estimate_flow(index, 1)) & encoded.has_data(flow, 1, index)
        for flow, index in ((forward, 2), (backward, 0))
    )
    training_mask, occluded = valid_forward & valid_backward, valid_backward & ~valid_forward
    if not (training_mask.any() and occluded.any()):
        return _to_label_array(forward, valid_forward)
    inverted = fit_flow_inversion(backward, forward, training_mask, settings.fit_steps)
    return _to_label_array(torch.where(valid_forward, forward, inverted), valid_forward | valid_backward)


@torch.enable_grad()
def fit_flow_inversion(backward: Tensor, forward: Tensor, mask: Tensor, steps: int) -> Tensor:
    """Fit a small network that maps one frame's backward flow to its forward flow.

    Args:
        backward: 1×2×H×W, the flow to the previous frame.
        forward: 1×2×H×W, the flow to the next frame.
        mask: bool 1×1×H×W, the pixels to fit on.
        steps: The number of Adam steps.

    Returns:
        The network's forward flow for all pixels, 1×2×H×W.
    """
    y, x = (torch.linspace(-1, 1, size, device=backward.device) for size in backward.shape[2:])
    coordinates = torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]
    inputs = -torch.cat([backward, coordinates], dim=1).contiguous(memory_format=torch.channels_last)
    network = _build_inverter().to(backward.device)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = FIT_LEARNING_RATE * FIT_DECAY ** (FIT_PERIODS * step / steps)
        distance = torch.linalg.vector_norm(network(inputs) - forward, dim=1, keepdim=True)
        optimizer.zero_grad()
        (distance * mask).sum().backward()
        optimizer.step()
    return network(inputs).detach()


def _build_inverter() -> nn.Module:
    """Build the network from a fixed seed, so that a label does not depend on the order of labeling."""
    with fork_init_rng(seed=0):
        first, second, last = (nn.Conv2d(*widths, 3, padding=1) for widths in pairwise(INVERTER_WIDTHS))
        network = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)
        initialize_glorot(network)
    return network


def _is_visible_or_out_of_bounds(flow: Tensor, reverse: Tensor) -> Tensor:
    return forward_backward_visibility(flow, reverse).bool() | ~compute_in_bounds_mask(flow)


def _to_label_array(flow: Tensor, valid: Tensor) -> np.ndarray:
    return flow.masked_fill(~valid, torch.nan)[0].permute(1, 2, 0).cpu().numpy()
