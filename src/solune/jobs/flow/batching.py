"""Batching of small frames, for which the overhead of a network call exceeds the computation."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from solune.estimator import Estimate, Estimator, FrameTuple
from solune.networks import Iterations

BATCH_SIZE = 8
MAX_BATCHED_PIXELS = 160 * 160  # for larger frames, batching saves less than padding a short batch costs


def estimate_in_batches(
    estimator: Estimator,
    pairs: Iterable[FrameTuple],
    iterations: Iterations = None,
    backward: bool = False,
    scale: float = 1.0,
    mask: np.ndarray | None = None,
    polish: bool = False,
) -> Iterator[Estimate]:
    """Yield the same as `estimator.estimate_pairs` with these arguments, reading up to `BATCH_SIZE` of `pairs` ahead.

    >>> from solune.estimator import load
    >>> frames = np.zeros((4, 20, 30), np.uint8)
    >>> [estimate.flow.shape for estimate in estimate_in_batches(load(), zip(frames, frames[1:]))]
    [(20, 30, 2), (20, 30, 2), (20, 30, 2)]
    """

    def get_batch_key(frames: FrameTuple) -> tuple[int, ...] | None:
        """Return the count and size of `frames`, or None if they are too large to batch."""
        height, width = frames[0].shape[:2]
        return (len(frames), height, width) if height * width * max(1, scale) ** 2 <= MAX_BATCHED_PIXELS else None

    for batch_key, group in groupby(pairs, get_batch_key):
        if batch_key is None:
            yield from estimator.estimate_pairs(group, iterations, backward, scale, mask, polish=polish)
            continue
        while batch := list(islice(group, BATCH_SIZE)):
            # Kernels are selected by shape. With padded batches, no result depends on where a shard ends.
            padded_batch = batch + batch[-1:] * (BATCH_SIZE - len(batch))
            estimates = estimator.estimate_batch(padded_batch, iterations, backward, scale, mask, polish=polish)
            yield from estimates[: len(batch)]
