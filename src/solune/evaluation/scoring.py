"""Scoring a method on a data set, in one process or several."""

from collections.abc import Callable
from typing import Any

import torch.distributed as distributed

from solune.data.datasets import Dataset, Sample
from solune.distributed import get_rank, get_world_size
from solune.errors import SoluneError
from solune.estimator import Estimator
from solune.evaluation.metrics import PairScore, score_pair
from solune.evaluation.protocol import (
    Method,
    choose_protocol,
    get_function_name,
    group_warm_start_chains,
    predict_pairs,
)
from solune.evaluation.report import Report
from solune.evaluation.rescaling import Size
from solune.networks import Iterations


def evaluate(
    method: Method,
    dataset: Dataset,
    iterations: Iterations = None,
    *,
    warm_start: bool | None = None,
    polish: bool = False,
    size: Size = None,
    hold_still: bool | None = None,
    curve: bool = False,
    advance: Callable[[float], None] = lambda pair_count: None,
) -> Report:
    """Score a method under the paper's protocol.

    In a process group, every rank must call this. The pairs are sharded, and each rank gets the report that a single
    process would produce, or the same error.

    Args:
        method: An estimator, or any function from two frames (H×W or H×W×3 RGB, as stored) to H×W×2 flow in pixels.
        dataset: A labelled dataset.
        iterations: The iterations per level, or None for the protocol's.
        warm_start: Whether to initialize each pair from the previous flow, or None for the protocol's choice.
        polish: Whether to refine the final flow to sub-pixel accuracy.
        size: The (H, W) of the network's input, "smurf" for SMURF's, or None for the frames' size. With a size, there
            is no warm start by default.
        hold_still: Whether to zero the flow in static regions. By default this is off for the paper's networks.
        curve: Whether to score the estimate of every iteration too.
        advance: A progress callback. On each rank its arguments sum to the dataset's length.

    Raises:
        SoluneError: If an option or input file is invalid, or the flow is not finite.
    """
    if dataset.split == "test":
        raise SoluneError(f"the test split of {dataset.name} has no public labels: use `solune submit`")
    protocol = choose_protocol(method, dataset, iterations, warm_start, polish, size, hold_still)
    sample_chains = _select_shard(group_warm_start_chains(dataset.samples, protocol))
    progress_step = len(dataset) / max(1, sum(map(len, sample_chains)))
    scores: dict[str, PairScore] = {}
    seconds: list[float] = []
    failure = None
    try:
        for sample, flow, estimates, elapsed in predict_pairs(method, sample_chains, protocol, every=curve):
            truth = sample.read_ground_truth(tuple(flow.shape[:2]))
            scores[sample.name] = score_pair(flow, truth, estimates, relative_outliers=protocol.relative_outliers)
            seconds.append(elapsed)
            advance(progress_step)
    except SoluneError as error:
        failure = error  # raised after the all-gather, in which the other ranks would otherwise block
    shard_results = _all_gather((scores, seconds, failure))
    scores, seconds = {}, []
    for shard_scores, shard_seconds, shard_failure in shard_results:
        if shard_failure:
            raise shard_failure
        scores |= shard_scores
        seconds += shard_seconds
    if isinstance(method, Estimator):
        return Report(dataset, protocol, method.info, method.precision, str(method.device), scores, seconds)
    return Report(dataset, protocol, None, None, None, scores, seconds, function=get_function_name(method))


def _select_shard(sample_chains: list[list[Sample]]) -> list[list[Sample]]:
    """Return this rank's `sample_chains`. Round-robin assignment, longest first, balances the shards."""
    return sorted(sample_chains, key=len, reverse=True)[get_rank() :: get_world_size()]


def _all_gather(value: Any) -> list[Any]:
    """Return every rank's `value`."""
    values = [value] * get_world_size()
    if get_world_size() > 1:
        distributed.all_gather_object(values, value)
    return values
