"""Check the CUDA path against the CPU's, then time it with and without CUDA graphs and Triton's kernels.

It needs only PyTorch, torchvision, scikit-image, TensorBoard, OpenCV, safetensors and pydantic.
"""

import argparse
import gc
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

import solune
from benchmarks import features, footage, inference, pipelines
from benchmarks.inference import Workload
from solune.data.samples import Batch, SampleGenerator
from solune.evaluation.scenes import VALIDATION_SCENES, compute_scene_errors
from solune.hardware import set_autocast
from solune.ops.dispatch import plain_definitions
from solune.training import RunOptions, read_recipe, train
from solune.training.preparation import build_initial_network
from solune.training.stage_runner import StageRunner
from solune.training.step import TrainingPasses
from tests.conformance import released

CPU = torch.device("cpu")
SINTEL = (436, 1024)
SMALL_SCENES = ["data.scenes.size=[64,96]", "data.crop.size=[64,96]", "data.scenes.motion=[1,16]"]
WARM_UP_CALLS, TIMED_CALLS = 4, 7  # calls: the first ones compile and record
Check = tuple[str, float, float]  # what was measured, its value, and the limit that it must stay under


def check_conformance(device: torch.device) -> Iterator[Check]:
    frames = [frame.to(device) for frame in released.read_frames()]
    for name in released.ARCHITECTURE_NAMES:
        network, expected = released.build_network(name).to(device), released.read_arrays(name)["flow"]
        for label, backend in (("kernels", nullcontext), ("definitions", plain_definitions)):
            with torch.no_grad(), set_autocast(device, "fp32"), backend():
                flow = network(*frames, 12 if name == "sun-raft" else 4).flow[0].cpu()
            yield (
                f"{name} with the {label}, px from the authors' flow",
                released.compute_end_point_error(flow, expected),
                0.01,
            )


def check_estimates(device: torch.device) -> Iterator[Check]:
    frames = inference.load_sample_pair((216, 384))
    with plain_definitions():  # here and below, to avoid compiling the CPU's kernels
        expected = solune.load("lite", CPU, "fp32")(*frames).flow
    for precision, limit in (("fp32", 0.01), ("bf16", 0.1), ("fp16", 0.1)):
        flow = solune.load("lite", device, precision)(*frames, backward=True).flow
        yield f"lite in {precision}, px from the CPU's flow", np.linalg.norm(flow - expected, axis=-1).mean(), limit


def check_refinements(device: torch.device) -> Iterator[Check]:
    """Compare what is built on the network with the CPU's, in fp32."""
    previous, first, second = clip = footage.generate_pan((128, 192), 3)
    mask = np.zeros(first.shape[:2], bool)
    mask[40:70, 60:100] = True
    with_nodata = np.where(np.roll(mask, 50, axis=1)[..., None], np.nan, second)
    points = [(x, y) for x in range(16, 192, 32) for y in range(16, 128, 32)]
    computations: dict[str, Callable[[solune.Estimator], np.ndarray]] = {
        "polish": lambda lite: lite(first, second, polish=True).flow,
        "three frames": lambda lite: lite(first, second, previous=previous).flow,
        "missing data": lambda lite: lite(first.astype(float), with_nodata, backward=True, mask=mask).backward,
        "tracks": lambda lite: lite.track(clip, points).positions,
        "registration": lambda lite: list(solune.register(lite, clip))[-1].flow,
    }
    on_cpu, on_device = (solune.load("lite", target_device, "fp32") for target_device in (CPU, device))
    for name, compute in computations.items():
        with plain_definitions():
            expected = compute(on_cpu)
        actual = compute(on_device)
        yield f"{name}, px from the CPU's", np.nanmean(np.linalg.norm(actual - expected, axis=-1)), 0.01
        yield f"{name}, fraction that is NaN on one device only", np.mean(np.isnan(actual) != np.isnan(expected)), 0.01


def check_gradients(device: torch.device) -> Iterator[Check]:
    """Compare all three passes of Muun-RAFT with the CPU's, and fail if they synchronize with the GPU."""
    stage = read_recipe("muun-raft-chairs", ["data.sources={scenes=1}", *SMALL_SCENES]).stages["chairs"]
    batch = SampleGenerator(stage.data, {}, 0, 0).make_group(range(2), 1, True)

    def compute_gradient(target_device: torch.device) -> Tensor:
        network = released.build_network("muun-raft").to(target_device)
        passes, device_batch = (
            TrainingPasses(network, stage, "fp32"),
            Batch(*(part.to(target_device) for part in batch)),
        )
        if target_device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        with set_autocast(target_device, "fp32"):
            passes(device_batch, 1)
        if target_device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
        return _flatten_gradients(network)

    with plain_definitions():
        expected = compute_gradient(CPU)
    yield (
        "Muun-RAFT's gradient, relative to the CPU's",
        released.compute_relative_error(compute_gradient(device), expected),
        0.05,
    )


def check_replayed_flow(device: torch.device) -> Iterator[Check]:
    """Compare replayed estimates with eager ones: on new frames each time, in two sizes, and while weights change."""
    clips = [footage.generate_pan(size, 8) for size in ((128, 192), (100, 150))]
    for name in ("lite", "sun-raft", "muun-raft"):
        estimator, errors = inference.load_estimator(name, str(device), "fp32"), []
        estimator.predictor.hold_still = name == "lite"  # The flow of random weights would be zeroed.
        for index, clip in itertools.product(range(1, 8), clips):
            next(estimator.network.parameters()).data.mul_(0.9)
            actual = estimator(clip[0], clip[index], 2).flow
            with patch.dict(os.environ, SOLUNE_CUDA_GRAPHS="0"):
                expected = estimator(clip[0], clip[index], 2).flow
            errors.append(np.abs(actual - expected).max())
        yield f"{name} replayed, largest px from its eager flow", max(errors), 0.001


def check_replayed_gradients(device: torch.device) -> Iterator[Check]:
    """Compare replayed passes with eager ones, on new pairs each step and while a further term ramps up."""
    student = "loss.self_supervision={weight=1,start=0.3,ramp=0.7}"
    recipe = read_recipe("lite", [*SMALL_SCENES, "start=lite", "batch=4", "group=2", student], steps=8)
    (stage,) = recipe.stages.values()
    actual = []
    for graphs in (False, True):
        network = build_initial_network(recipe)[0].to(device)
        runner, samples = StageRunner(network, stage, "fp32", graphs), SampleGenerator(stage.data, {}, 0, 0)
        groups = (samples.make_group(*request) for request in runner.iterate_requests(0))
        by_step = []
        for step in range(stage.steps):
            network.zero_grad(set_to_none=False)
            runner.accumulate_gradients(step, groups)
            by_step.append(_flatten_gradients(network))
        actual.append(by_step)
    yield (
        "replayed gradients, relative to eager ones",
        max(map(released.compute_relative_error, actual[1], actual[0])),
        0.01,
    )


def check_training(device: torch.device) -> Iterator[Check]:
    recipe = read_recipe("lite", [*SMALL_SCENES, "batch=8"], steps=200)
    with tempfile.TemporaryDirectory() as directory:
        estimator = solune.load(train(recipe, directory, RunOptions(device=str(device), workers=0)), device)
    errors = compute_scene_errors(estimator, recipe.stages["scenes"].data.scenes, VALIDATION_SCENES)
    yield "lite's error after 200 steps, over zero flow's", errors["epe"] / errors["zero-flow"], 0.7


def _flatten_gradients(network: torch.nn.Module) -> Tensor:
    return torch.cat([weight.grad.flatten() for weight in network.parameters()]).cpu()


def list_timed_cases() -> dict[str, Callable[[str], Workload]]:
    cases = {
        "raft_large": partial(inference.prepare_torchvision, "raft_large", False, SINTEL),
        "raft_large in bf16, channels-last": partial(inference.prepare_torchvision, "raft_large", True, SINTEL),
    }
    for name in ("sun-raft", "muun-raft", "lite", "pro"):
        cases[name] = partial(inference.prepare_pair, name, "auto", SINTEL)
        cases[f"{name}, no graph"] = partial(_without_graphs, cases[name])
        cases[f"{name}, no kernels"] = partial(_with_definitions, cases[name])
    cases["lite, polished"] = partial(features.prepare_refined_pair, SINTEL, polish=True)
    cases["lite, three frames"] = partial(features.prepare_refined_pair, SINTEL, three_frames=True)
    cases[f"lite, {features.BATCH_SIZE} pairs at once"] = partial(features.prepare_batch, features.BATCH_SIZE, SINTEL)
    for recipe, batch, size in (("lite", 16, (256, 320)), ("muun-raft-chairs", 2, (352, 448))):
        step = partial(pipelines.prepare_training_step, recipe, batch, 0.9, size)
        cases[f"step {recipe}"] = step
        cases[f"step {recipe}, no graph"] = partial(step, graphs=False)
        cases[f"step {recipe}, no kernels"] = partial(step, disable_kernels=True)
    return cases


def _with_definitions(prepare: Callable[[str], Workload], device: str) -> Workload:
    return plain_definitions()(prepare(device))


def _without_graphs(prepare: Callable[[str], Workload], device: str) -> Workload:
    return patch.dict(os.environ, SOLUNE_CUDA_GRAPHS="0")(prepare(device))


def print_timings(device: torch.device) -> None:
    print(f"\n{torch.cuda.get_device_name(device)}, PyTorch {torch.__version__}\n| case | ms | GB |\n|---|---|---|")
    for name, prepare in list_timed_cases().items():
        torch.cuda.reset_peak_memory_stats(device)
        run, seconds = prepare(str(device)), []
        for _ in range(WARM_UP_CALLS + TIMED_CALLS):  # each call ends by waiting for the device
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)
        median = statistics.median(seconds[WARM_UP_CALLS:])
        print(f"| {name} | {1000 * median:.1f} | {torch.cuda.max_memory_allocated(device) / 1e9:.2f} |", flush=True)
        del run
        gc.collect()  # or its graphs would count towards the next case's memory


CHECKS = (
    check_conformance,
    check_estimates,
    check_refinements,
    check_replayed_flow,
    check_gradients,
    check_replayed_gradients,
    check_training,
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu gives a dry run of the checks")
    parser.add_argument("--only", choices=["checks", "timings"])
    args = parser.parse_args()
    os.environ.update(SOLUNE_TRITON="1", SOLUNE_CUDA_GRAPHS="1")  # or they would go unchecked
    device, failure_count = torch.device(args.device), 0
    for checks in CHECKS if args.only != "timings" else ():
        for name, value, limit in checks(device):
            failure_count += not value < limit
            print(f"{'ok  ' if value < limit else 'FAIL'} {name}: {value:.2g} (limit {limit:g})", flush=True)
    if device.type == "cuda" and args.only != "checks":
        print_timings(device)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
