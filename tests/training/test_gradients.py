"""A batch's gradient depends on its loss groups, and not on how they are computed."""

import itertools
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch

from solune import SoluneError
from solune.data.datasets import open_dataset
from solune.data.samples import SampleGenerator
from solune.distributed import get_rank, join_process_group
from solune.estimator import Estimator
from solune.evaluation import evaluate
from solune.ops.threads import RNG_LOCK
from solune.training.preparation import build_initial_network
from solune.training.stage_runner import StageRunner
from solune.training.step import TrainingPasses
from tests import layouts
from tests.training import tiny

STEP = 2  # of 3, at which all three passes run


def build_network_and_stage(architecture, **changes):
    stage = tiny.make_stage(**changes)
    if architecture == "sun-raft":
        stage["data"]["crop"] = {"size": (64, 64)}
    recipe = tiny.make_recipe(architecture, {"only": stage})
    return *build_initial_network(recipe), recipe.stages["only"]


def compute_batch_gradient(network, stage):
    runner, samples = StageRunner(network, stage, "fp32"), SampleGenerator(stage.data, {}, 0, 0)
    runner.accumulate_gradients(STEP, (samples.make_group(*request) for request in runner.iterate_requests(STEP)))
    return flatten_gradients(network)


def flatten_gradients(network):
    return torch.cat([weight.grad.flatten() for weight in network.parameters()])


def flatten_weights(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


def assert_close_in_norm(actual, expected):
    assert (actual - expected).norm() < 1e-4 * expected.norm()


def compute_gradient_and_metrics(sintel):
    network, info, stage = build_network_and_stage(
        "lite", batch=6, group=2
    )  # three groups, so two processes get unequal numbers of them
    return compute_batch_gradient(network, stage), evaluate(
        Estimator(network, info, "cpu", "fp32"), open_dataset("sintel", sintel)
    ).summary()


def test_two_ranks_match_single_process_gradient_and_metrics(tmp_path):
    sintel = layouts.write_sintel(tmp_path / "sintel")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*launcher, "--nproc-per-node=2", "-m", "tests.training.test_gradients", tmp_path], check=True)
    expected, metrics = compute_gradient_and_metrics(sintel)
    for rank in range(2):
        actual, rank_metrics = torch.load(tmp_path / f"{rank}.pt")
        assert_close_in_norm(actual, expected)
        assert rank_metrics == pytest.approx(metrics, rel=1e-4)


def test_data_echoing_flips_the_previous_batch():
    network, _, stage = build_network_and_stage("lite", steps=4, echo=True)
    runner, samples = StageRunner(network, stage, "fp32"), SampleGenerator(stage.data, {}, 0, 0)
    groups = (samples.make_group(*request) for request in runner.iterate_requests(0))
    frames = [runner.accumulate_gradients(step, groups)[1] for step in range(3)]
    assert torch.equal(frames[1], frames[0].flip(-1)) and not torch.equal(frames[2], frames[0])


@pytest.mark.parametrize("magnification", [0.5, 1, 2])
def test_every_accepted_crop_aligns_with_the_loss_pyramid(magnification):
    accepted_count = 0
    for width in range(96, 129, 8):
        data = {"sources": {"scenes": 1}, "scenes": {"size": (32, width)}, "crop": {"size": (32, width)}}
        stage = tiny.make_stage(batch=1, data=data, loss={"size": "own", "self_supervision": {"weight": 0}})
        recipe = tiny.make_recipe(stages={"only": stage}, network={"width": 16, "magnification": magnification})
        with suppress(SoluneError):
            network, _ = build_initial_network(recipe)
            assert compute_batch_gradient(network, recipe.stages["only"]).isfinite().all()
            accepted_count += 1
    assert accepted_count


def test_accumulation_is_the_mean_over_groups():
    network, _, stage = build_network_and_stage("lite", batch=4, group=2)
    accumulated, group_gradients = compute_batch_gradient(network, stage), []
    for indices in (range(8, 10), range(10, 12)):
        network.zero_grad()
        TrainingPasses(network, stage, "fp32")(
            SampleGenerator(stage.data, {}, 0, 0).make_group(indices, STEP / 3, True), STEP / 3
        )
        group_gradients.append(flatten_gradients(network))
    assert_close_in_norm(accumulated, sum(group_gradients) / 2)


@pytest.mark.parametrize("architecture", ["lite", "sun-raft", "muun-raft"])
def test_activation_checkpointing_changes_neither_gradient_nor_statistics(architecture):
    (baseline, _, stage), (checkpointed, _, _) = (
        build_network_and_stage(architecture, batch=1),
        build_network_and_stage(architecture, batch=1),
    )
    checkpointed.recompute = True
    assert_close_in_norm(compute_batch_gradient(checkpointed, stage), compute_batch_gradient(baseline, stage))
    for (name, actual), expected in zip(checkpointed.named_buffers(), baseline.buffers(), strict=True):
        assert "tracked" in name or torch.allclose(actual, expected)


@pytest.mark.parametrize(("progress", "passes"), [(0.2, [True]), (0.6, [True, False, True])])
def test_teacher_and_student_run_only_with_nonzero_weight(progress, passes):
    network, _, stage = build_network_and_stage("lite", loss={"self_supervision": {"start": 0.4}})
    with_gradient = []
    network.register_forward_hook(lambda *_: with_gradient.append(torch.is_grad_enabled()))
    TrainingPasses(network, stage, "fp32")(
        SampleGenerator(stage.data, {}, 0, 0).make_group(range(1), progress, True), progress
    )
    assert with_gradient == passes


def test_teacher_pass_does_not_update_batch_norm_statistics():
    network, _, stage = build_network_and_stage("sun-raft")
    before = {name: buffer.clone() for name, buffer in network.named_buffers() if "running" in name}
    TrainingPasses(network.train(), stage, "fp32")._predict_without_grad(
        network, SampleGenerator(stage.data, {}, 0, 0).make_group(range(1), 1, True).clean, None
    )
    assert before and all(torch.equal(network.get_buffer(name), buffer) for name, buffer in before.items())


def test_frozen_batch_norm_keeps_its_statistics_but_learns_its_scale():
    for frozen in (True, False):
        network, _, stage = build_network_and_stage(
            "sun-raft", batch=1, freeze_batch_norm=frozen, loss={"self_supervision": {"weight": 0}}
        )
        norm = next(module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d))
        compute_batch_gradient(network, stage)
        assert bool(norm.running_mean.any()) != frozen and norm.weight.grad.any()


def test_fp16_skips_overflowing_steps_and_then_matches_fp32_gradient():
    (exact, _, stage), (half, _, _) = build_network_and_stage("lite", batch=1), build_network_and_stage("lite", batch=1)
    runner, samples = StageRunner(half, stage, "fp16"), SampleGenerator(stage.data, {}, 0, 0)
    groups = itertools.repeat(samples.make_group(*next(runner.iterate_requests(STEP))))
    scaler, before = runner.optimizer.scaler, flatten_weights(half)
    scaler.load_state_dict(scaler.state_dict() | {"scale": 2.0**30, "backoff_factor": 2.0**-20})
    assert not runner.run_step(STEP, groups).finite and torch.equal(flatten_weights(half), before)
    runner.accumulate_gradients(STEP, groups)
    expected = compute_batch_gradient(exact, stage)
    assert scaler.get_scale() == 2**10 and (flatten_gradients(half) / 2**10 - expected).norm() < 0.25 * expected.norm()
    assert runner.optimizer.step(STEP, 3).item() == pytest.approx(expected.norm().item(), rel=0.1)
    assert not torch.equal(flatten_weights(half), before)


def test_step_holds_the_generator_lock_that_a_fork_waits_for():
    network, _, stage = build_network_and_stage("lite", batch=1, loss={"self_supervision": {"weight": 0}})
    acquired = []
    with ThreadPoolExecutor(1) as pool:
        network.register_forward_hook(lambda *_: acquired.append(pool.submit(is_lock_available).result()))
        compute_batch_gradient(network, stage)
        assert acquired == [False] and pool.submit(is_lock_available).result()


def is_lock_available():
    if acquired := RNG_LOCK.acquire(blocking=False):
        RNG_LOCK.release()
    return acquired


if __name__ == "__main__":  # one of torchrun's processes
    with join_process_group("cpu"):
        group = weakref.ref(torch.distributed.group.WORLD)
        torch.save(compute_gradient_and_metrics(f"{sys.argv[1]}/sintel"), f"{sys.argv[1]}/{get_rank()}.pt")
    assert group() is None, "a group that lives until Python shuts down may abort the process"
