"""The paper's inference protocol for each dataset, shared by evaluation and submissions."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from solune.data.datasets import Dataset, Sample
from solune.errors import SoluneError
from solune.estimator import Estimator
from solune.evaluation.classical import CLASSICAL_METHODS
from solune.evaluation.rescaling import Size, resolve_evaluation_size
from solune.footage import compute_intensity_range
from solune.inference.frame_batch import convert_to_tensor
from solune.inference.polish import polish_flow
from solune.inference.warm_start import forward_interpolate
from solune.networks import Iterations, Prediction
from solune.ops.sampling import resize, resize_flow
from solune.prefetch import prefetch

FrameArrays = tuple[np.ndarray, np.ndarray]
FlowFunction = Callable[[np.ndarray, np.ndarray], Any]  # from two frames to H×W×2 flow
Method = Estimator | FlowFunction


@dataclass(frozen=True)
class Protocol:
    """All settings, besides weights and precision, that the metrics depend on. The defaults are a flow function's."""

    iterations: tuple[int, ...] = ()
    warm_start: bool = False
    pad_to_multiple: int = 1
    pad_at_bottom: bool = False  # otherwise evenly above and below
    epe_per_image: bool = False  # a mean of the images' means; otherwise pooled over pixels
    relative_outliers: bool = True  # Fl needs an error above 5 % of the true length as well as above 3 px
    outliers_per_image: bool = False  # Fl is a mean of per-image rates; otherwise pooled over pixels
    hold_still: bool = False  # flow is zeroed in static regions
    polish: bool = False  # applies to the final flow only, not to the per-iteration estimates
    size: tuple[int, int] | None = None  # of the network's input; flow is scored at the frames' size


class PairResult(NamedTuple):
    """A method's output for one pair."""

    sample: Sample
    flow: Tensor  # H×W×2
    estimates: list[Tensor]  # one per iteration, if requested
    seconds: float


def choose_protocol(
    method: Method,
    dataset: Dataset,
    iterations: Iterations = None,
    warm_start: bool | None = None,
    polish: bool = False,
    size: Size = None,
    hold_still: bool | None = None,
) -> Protocol:
    """Return the paper's protocol with the given overrides.

    Args:
        method: An estimator or a flow function.
        dataset: The dataset, which determines the defaults.
        iterations: The iterations per level, or None for the protocol's.
        warm_start: Whether to initialize each pair from the previous flow, or None for the protocol's choice.
        polish: Whether to refine the final flow to sub-pixel accuracy.
        size: The (H, W) of the network's input, "smurf" for SMURF's, or None for the frames' size.
        hold_still: Whether to zero the flow in static regions. None keeps the estimator's setting for a `lite` network,
            and is false for the others, whose published protocols have no such step.

    Raises:
        SoluneError: If `method` does not support an option.
    """
    is_kitti = dataset.name.startswith("kitti")
    is_kitti2012 = dataset.name == "kitti2012"
    scoring_protocol = Protocol(
        epe_per_image=is_kitti, relative_outliers=not is_kitti2012, outliers_per_image=is_kitti2012
    )
    if not isinstance(method, Estimator):
        if iterations is not None or warm_start:
            raise SoluneError(
                f"{get_function_name(method)} is not a network: it takes neither iterations nor a warm start"
            )
        if polish or hold_still:
            raise SoluneError(
                f"{get_function_name(method)} is not a network: only a network's flow is polished or zeroed"
            )
        if size is not None:
            raise SoluneError(f"{get_function_name(method)} is not a network: it runs at the frames' own size")
        return scoring_protocol
    network = method.network
    if iterations is None:
        iterations = network.dataset_iterations.get(dataset.name, method.predictor.iterations)
    if warm_start is None:
        warm_start = dataset.name == "sintel" and network.warm_starts and size is None
    elif warm_start and not network.warm_starts:
        raise SoluneError(f"warm start: {network.architecture} cannot start from a given flow")
    if hold_still is None:
        hold_still = method.predictor.hold_still and network.architecture == "lite"
    return replace(
        scoring_protocol,
        iterations=network.resolve_iterations(iterations),
        warm_start=warm_start,
        pad_to_multiple=network.multiple,
        pad_at_bottom=is_kitti,
        hold_still=hold_still,
        polish=polish,
        size=resolve_evaluation_size(size, dataset.name),
    )


def get_function_name(function: FlowFunction) -> str:
    """Return a flow function's name for reports and messages.

    Args:
        function: Any callable.
    """
    classical_names = (name for name, method in CLASSICAL_METHODS.items() if method is function)
    return next(classical_names, getattr(function, "__name__", type(function).__name__))


def group_warm_start_chains(samples: Sequence[Sample], protocol: Protocol) -> list[list[Sample]]:
    """Group the pairs that must run in order: under a warm start, each run of consecutive frames.

    Args:
        samples: The pairs, in dataset order.
        protocol: Without `protocol.warm_start`, each pair is its own group.
    """
    result: list[list[Sample]] = []
    for sample in samples:
        if protocol.warm_start and result and result[-1][-1].second == sample.first:
            result[-1].append(sample)
        else:
            result.append([sample])
    return result


def predict_pairs(
    method: Method, sample_chains: Sequence[Sequence[Sample]], protocol: Protocol, every: bool = False
) -> Iterator[PairResult]:
    """Run a method on chains of pairs, and yield each pair's result.

    Args:
        method: An estimator or a flow function.
        sample_chains: Groups from `group_warm_start_chains`.
        protocol: The inference settings.
        every: Whether a network returns the estimate of every iteration.

    Raises:
        SoluneError: If the flow has the wrong shape or is not finite.
    """
    loaded = (
        (sample, index > 0, sample.read_frames()) for chain in sample_chains for index, sample in enumerate(chain)
    )
    coarse = None
    if isinstance(method, Estimator):
        method = method.with_hold_still(protocol.hold_still)
    for sample, continues_chain, frames in prefetch(loaded):
        start_time = time.perf_counter()
        if isinstance(method, Estimator):
            prediction, final_flow = _run_network(method, frames, protocol, coarse if continues_chain else None, every)
            coarse = prediction.coarse
            flow = final_flow[0].permute(1, 2, 0)
            estimates = [estimate[0].permute(1, 2, 0) for estimate in prediction.estimates] if every else []
            error_message = f"the network's flow is not finite in {method.precision}"
        else:
            flow, estimates = _run_function(method, frames), []
            error_message = f"the flow of {get_function_name(method)} is not finite"
        if not all(output.isfinite().all() for output in (flow, *estimates)):  # also synchronizes the GPU
            raise SoluneError(f"{error_message}", sample.first)
        yield PairResult(sample, flow, estimates, time.perf_counter() - start_time)


@torch.inference_mode()
def _run_network(
    estimator: Estimator, frames: FrameArrays, protocol: Protocol, previous: Tensor | None, every: bool
) -> tuple[Prediction, Tensor]:
    """Run one pair, from a warm start if the `previous` pair's coarse flow is given. Also return the final flow."""
    predictor = estimator.predictor
    limits = compute_intensity_range(*frames)
    images = [convert_to_tensor(frame, limits).to(estimator.device) for frame in frames]
    inputs = [resize(image, protocol.size) for image in images] if protocol.size else images
    first = predictor.encode(inputs[0], every=every, pad_at_bottom=protocol.pad_at_bottom)
    second = predictor.encode(inputs[1], context=False, pad_at_bottom=protocol.pad_at_bottom)
    start = None if previous is None else forward_interpolate(previous[0])[None]
    prediction = predictor.predict(first, second, protocol.iterations, start=start, every=every)
    prediction = prediction._replace(
        estimates=[resize_flow(flow, frames[0].shape[:2]) for flow in prediction.estimates]
    )
    flow = polish_flow(images[0], images[1], prediction.flow) if protocol.polish else prediction.flow
    return prediction, flow


def _run_function(function: FlowFunction, frames: FrameArrays) -> Tensor:
    result = function(*frames)
    flow: Any = getattr(result, "flow", result)  # A function may return an `Estimate`.
    expected = (*frames[0].shape[:2], 2)
    if np.shape(flow) != expected:
        raise SoluneError(
            f"{get_function_name(function)}: expected H×W×2 flow of shape {expected}, got {tuple(np.shape(flow))}"
        )
    return flow.detach().float() if isinstance(flow, Tensor) else torch.from_numpy(np.array(flow, np.float32))
