"""The input features and the output of the update block of `lite`, which selects among candidate vectors.

The candidates of a pixel are its current vector, those of twelve neighbors, and the result of a wide search. Flow is
B×2×H×W in pixels of the feature maps, which are B×32×H×W and of about unit norm.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.ops.activations import softmax_channels
from solune.ops.alignment import ALIGNMENT_CHANNELS, CELL_SIZE
from solune.ops.correlation import correlate
from solune.ops.dispatch import KERNEL_DTYPES, select_backend
from solune.ops.sampling import make_pixel_grid

FEATURE_CHANNELS = 32
RADIUS = 3  # of the lookup around the current vector
MAX_OFFSET = 5  # of the farthest neighbors

# Neighbor offsets (row, column). A ring lists the positive offset on each of its two axes, then the negative ones.
RINGS = (
    ((0, 1), (1, 0), (0, -1), (-1, 0)),
    ((2, 2), (2, -2), (-2, -2), (-2, 2)),
    ((0, MAX_OFFSET), (MAX_OFFSET, 0), (0, -MAX_OFFSET), (-MAX_OFFSET, 0)),
)
OFFSETS = ((0, 0), *RINGS[0], *RINGS[1], *RINGS[2])
ALTERNATIVE_COUNT = len(OFFSETS)  # candidates other than the current vector: the neighbors, then the search result
CANDIDATE_COUNT = 1 + ALTERNATIVE_COUNT

# The channel groups of the update's input, in order.
INPUT_LAYOUT = {
    "window": (2 * RADIUS + 1) ** 2,  # correlation around the current vector, minus its own
    "gains": ALTERNATIVE_COUNT,  # the same for each alternative
    "match": 1,  # how well the current vector matches
    "distances": ALTERNATIVE_COUNT,  # of the alternatives from the current vector
    "curvature": len(RINGS) * 2,  # of u and v, on each ring
    "slopes": 2 * 2 * 2,  # of u and v, along x and y, on the nearest ring and on the farthest
    "search_offset": 2,  # from the current vector to the search result
    "alignment": ALIGNMENT_CHANNELS,
}
INPUT_CHANNELS = sum(INPUT_LAYOUT.values())
OUTPUT_CHANNELS = ALTERNATIVE_COUNT + 2 + 1  # logits, a step (u, v), and the alignment's weight

# Factors that scale the input and the output to about unit magnitude.
MATCH_GAIN = 3
NEAR_SLOPE_GAIN = 2
FAR_SLOPE_GAIN = 0.5
DIFFERENCE_LIMIT = 2  # asymptote of the distances, curvature and slopes
SEARCH_OFFSET_LIMIT = 3  # in lookup radii
LOGIT_PER_GAIN = 2  # so that the best match is favored even before any training
STEP_GAIN = 0.5


def compute_candidate_features(
    first: Tensor,
    second: Tensor,
    flow: Tensor,
    search_flow: Tensor,
    alignment: Tensor,
    dtype: torch.dtype = torch.float32,
) -> tuple[Tensor, Tensor]:
    """Compute the input of the update block. Only `first` and `second` get a gradient.

    Args:
        first: Matching features of the first frames.
        second: Matching features of the second frames.
        flow: The current flow.
        search_flow: The result of `search_best_match`.
        alignment: The result of `align_patches`.
        dtype: The dtype of the first result.

    Returns:
        The channels of `INPUT_LAYOUT` as one map, and its "gains" channels in fp32.

    >>> features, flow = torch.rand(1, 32, 5, 7), torch.zeros(1, 2, 5, 7)
    >>> inputs, gains = compute_candidate_features(features, features, flow, flow, torch.zeros(1, 6, 5, 7))
    >>> inputs.shape, gains.shape
    (torch.Size([1, 98, 5, 7]), torch.Size([1, 13, 5, 7]))
    """
    if (
        select_backend(first) == "numba"
        and first.shape[1] == second.shape[1] == FEATURE_CHANNELS
        and dtype in KERNEL_DTYPES
    ):
        from solune.ops.cpu import candidates as kernels
        from solune.ops.cpu.candidates_backward import CandidateFeatures

        gather = (
            CandidateFeatures.apply if torch.is_grad_enabled() else kernels.compute_candidate_features
        )  # less overhead
        return gather(first, second, flow, search_flow, alignment, dtype)
    candidates = _stack_candidates(flow.detach(), search_flow.detach())
    points = candidates + make_pixel_grid(flow)[:, None]
    window = correlate(first, second, points[:, :1], RADIUS)
    match = window.narrow(1, INPUT_LAYOUT["window"] // 2, 1)
    # Subtracting the current score makes the peak independent of the texture.
    gains = MATCH_GAIN * (correlate(first, second, points[:, 1:], radius=0) - match)
    window = MATCH_GAIN * (window - match)
    remaining = torch.cat([gains, match, _compute_flow_differences(candidates), alignment.detach()], dim=1)
    parts = [part.to(dtype).contiguous(memory_format=torch.channels_last) for part in (window, remaining)]
    return torch.cat(parts, dim=1), gains


def apply_flow_update(
    head_output: Tensor, gains: Tensor, flow: Tensor, search_flow: Tensor, alignment: Tensor
) -> Tensor:
    """Return the next flow: a softmax-weighted mean of the candidates, plus a step and a weighted alignment.

    Args:
        head_output: The update block's output, with `OUTPUT_CHANNELS` channels.
        gains: The second result of `compute_candidate_features`.
        flow: The current flow.
        search_flow: The result of `search_best_match`.
        alignment: The result of `align_patches`.
    """
    head_output = head_output.float()
    if select_backend(head_output) == "numba":
        from solune.ops.cpu import candidates as kernels
        from solune.ops.cpu.candidates_backward import FlowUpdate

        apply = FlowUpdate.apply if torch.is_grad_enabled() else kernels.apply_flow_update
        return apply(head_output, gains, flow, search_flow, alignment)
    logits, step, alignment_weight = head_output.contiguous().split([ALTERNATIVE_COUNT, 2, 1], dim=1)
    logits = logits.add(gains, alpha=LOGIT_PER_GAIN)
    weights = softmax_channels(F.pad(logits, (0, 0, 0, 0, 1, 0)))  # The current vector's logit is 0.
    selected = (weights[:, :, None] * _stack_candidates(flow, search_flow)).sum(dim=1)
    correction = alignment[:, :2].detach() / CELL_SIZE
    return selected + STEP_GAIN * step + alignment_weight * correction


def _stack_candidates(flow: Tensor, search_flow: Tensor) -> Tensor:
    """Return each pixel's candidates from `flow` and `search_flow`, B×CANDIDATE_COUNT×2×H×W."""
    height, width = flow.shape[2:]
    padded = F.pad(flow, (MAX_OFFSET,) * 4, mode="replicate")
    shifted = [
        padded.narrow(2, MAX_OFFSET + row, height).narrow(3, MAX_OFFSET + column, width) for row, column in OFFSETS
    ]
    return torch.stack([*shifted, search_flow], dim=1)


def _compute_flow_differences(candidates: Tensor) -> Tensor:
    """Return the bounded distances, curvature, slopes and search offset of `candidates`."""
    differences = candidates[:, 1:] - candidates[:, :1]
    distances = differences.abs().sum(dim=2)
    # Each half has a ring's two axes, B×2×2×H×W. OpenCV's DNN module supports no tensor of a higher rank.
    halves = differences[:, :-1].split(2, dim=1)
    rings = list(zip(halves[::2], halves[1::2], strict=True))
    curvatures = [(positive + negative).sum(dim=1) for positive, negative in rings]
    near_slopes, far_slopes = ((positive - negative).flatten(1, 2) for positive, negative in (rings[0], rings[-1]))
    features = torch.cat([distances, *curvatures, NEAR_SLOPE_GAIN * near_slopes, FAR_SLOPE_GAIN * far_slopes], dim=1)
    search_offset = (differences[:, -1] / RADIUS).clamp(-SEARCH_OFFSET_LIMIT, SEARCH_OFFSET_LIMIT)
    return torch.cat([DIFFERENCE_LIMIT * F.softsign(features), search_offset], dim=1)
