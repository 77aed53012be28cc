"""Loss targets at the resolution of each of a network's estimates."""

from collections.abc import Callable

from torch import Tensor

from solune.networks import Prediction
from solune.ops.sampling import average_pool_2x, count_octaves


class LazyPyramid[Level]:
    """A pyramid whose levels are computed on first access.

    Args:
        base: Level 0.
        downsample: Computes the next level, of half the size, from the previous one.
    """

    def __init__(self, base: Level, downsample: Callable[[Level], Level]) -> None:
        self._levels, self._downsample = [base], downsample

    def __getitem__(self, index: int) -> Level:
        while len(self._levels) <= index:
            self._levels.append(self._downsample(self._levels[-1]))
        return self._levels[index]


def downsample_flow(flow: Tensor) -> Tensor:
    """Return `flow` averaged over 2×2 pixels, in pixels of the coarser grid."""
    return average_pool_2x(flow) / 2


def downsample_estimates(level: int, prediction: Prediction, frames: Tensor) -> list[Tensor]:
    """Return a network's estimates at a pyramid level.

    Args:
        level: The number of times that the size of `frames` is halved. Coarser estimates keep their size.
        prediction: The network's output. If its only estimate was computed at `level`, that tensor is returned.
        frames: The network's input, of which only the size is used.

    Returns:
        Each estimate, in pixels of its own grid.

    >>> import torch
    >>> flow = torch.ones(1, 2, 8, 8)
    >>> downsample_estimates(2, Prediction([flow], flow), frames=torch.zeros(1, 3, 8, 8))[0][0, 0].tolist()
    [[0.25, 0.25], [0.25, 0.25]]
    """
    native = prediction.before_upsampling
    if native is not None and len(prediction.estimates) == 1 and count_octaves(frames, native) == level:
        return [native]
    return [
        LazyPyramid(flow, downsample_flow)[max(0, level - count_octaves(frames, flow))] for flow in prediction.estimates
    ]
