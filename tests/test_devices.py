"""Every command's tensor code on a fake GPU, where a tensor that stayed on the CPU is an error.

PyTorch's fake tensors know their device and shape, and hold no values. Autograd rejects a fake CUDA tensor without a
real GPU, so the device "meta" stands in, under the same rules. Kernels and CUDA graphs are not reached.

Fake tensors are slow, so these run only with SOLUNE_FAKE_GPU=1, which `make test-devices` sets.
"""

import os
from contextlib import nullcontext
from importlib import import_module

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.overrides import TorchFunctionMode

import solune
from solune.data.samples import Batch, SampleGenerator
from solune.data.sources import StoredPairs
from solune.inference.uncertainty.model import load_uncertainty_model
from solune.networks import build
from solune.ops.dispatch import plain_definitions
from solune.training import read_recipe
from solune.training.optimizer import Optimizer
from solune.training.step import TrainingPasses
from solune.weights import WeightsInfo

pytestmark = pytest.mark.skipif(os.environ.get("SOLUNE_FAKE_GPU") != "1", reason="slow; set SOLUNE_FAKE_GPU=1")

GPU = torch.device("meta")
SIZE = (32, 48)
CLIP = np.random.default_rng(0).integers(0, 256, (3, *SIZE), np.uint8)
MASK = np.eye(*SIZE, dtype=bool)


class StubValues(TorchFunctionMode):
    """Stubs reads of a fake tensor: True, 0.5 or a seeded random array. As a mask, it selects everything."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if args and isinstance(args[0], FakeTensor):
            tensor = args[0]
            if name in ("numpy", "__array__"):
                assert tensor.device.type == "cpu", "NumPy cannot read a tensor on a GPU"
                values = np.random.default_rng(0).random(tensor.shape)
                return values.astype(str(tensor.dtype).removeprefix("torch."))
            if name in ("__bool__", "__float__"):
                return {"__bool__": True, "__float__": 0.5}[name]
            if name in ("__getitem__", "__setitem__") and getattr(args[1], "dtype", None) == torch.bool:
                args = (tensor, torch.arange(len(args[1]), device=args[1].device), *args[2:])
        return function(*args, **(kwargs or {}))


def convert_tensors(network, convert):
    """Replaces `Module._apply`, which cannot replace a parameter by a fake one."""
    for module in network.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(convert(weight.detach())))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, convert(buffer))
    return network


@pytest.fixture
def build_on_gpu(monkeypatch):
    """Enable fake tensors, and yield a function that builds a network on the fake GPU."""
    monkeypatch.setattr(torch.nn.Module, "_apply", convert_tensors)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which "meta" lacks; all is in fp32

    uncertainty_model = load_uncertainty_model()  # a file cannot be read into fake tensors
    monkeypatch.setattr("solune.inference.predictor.load_uncertainty_model", lambda: uncertainty_model)

    def build_network(architecture):
        with unset_fake_temporarily():
            cpu_network = build(architecture)
        return cpu_network.to(GPU)

    with FakeTensorMode(allow_non_fake_inputs=True), StubValues(), plain_definitions():
        yield build_network


@pytest.fixture
def lite(build_on_gpu):
    return solune.Estimator(build_on_gpu("lite"), WeightsInfo("lite"), GPU, "fp32")


def test_a_tensor_on_the_wrong_device_raises(build_on_gpu):
    gpu_tensor = torch.zeros(2, device=GPU)
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        gpu_tensor + torch.from_numpy(np.zeros(2, np.float32))
    with pytest.raises(AssertionError, match="NumPy"):
        gpu_tensor.numpy()


@pytest.mark.parametrize("architecture", ["lite", "sun-raft"])
def test_predictor(build_on_gpu, architecture):
    predictor = solune.Predictor(build_on_gpu(architecture).eval(), iterations=1)
    frames = torch.zeros(1, 3, 32, 52)  # two levels of lite
    with torch.no_grad():
        flow = predictor(frames, frames)
    assert flow.device == solune.warp(frames.to(GPU), flow).device == GPU


def test_estimator_with_every_option(lite):
    previous, first, second = CLIP
    estimate = lite(first, second, 1, backward=True, scale=0.5, mask=MASK, previous=previous, polish=True)
    assert estimate.flow.shape == estimate.backward.shape == (*estimate.occlusion.shape, 2) == (*SIZE, 2)


def test_measure(lite, tmp_path):
    result = solune.measure(CLIP[:2], tmp_path / "field.csv", weights=lite, iterations=1, polish=False)
    assert result.description.shape == (4, 6)


def test_tracks(lite):
    assert lite.track(CLIP[:2], [(20, 8)], 1, mask=MASK, polish=True).positions.shape == (2, 1, 2)


def test_registration(lite):
    _, aligned = solune.register(lite, CLIP[:2], mask=MASK)
    assert aligned.flow.shape == (*SIZE, 2)


@pytest.fixture(params=["lite-scenes", "muun-raft-chairs"])
def recipe_and_batch(request):
    """A recipe, its stage and a batch, all made before fake tensors are enabled."""
    sizes = ["data.sources={chairs=1}", "data.crop.size=[64,64]"]
    frame = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    stored = {"chairs": StoredPairs(1, lambda _: (frame, frame), "")}
    recipe = read_recipe(request.param, [*sizes, "iterations=[1]"])
    stage = next(iter(recipe.stages.values()))
    terms = (stage.loss.self_supervision, stage.loss.slow_motion)
    in_use = [term.get_weight(1) > 0 for term in terms]
    return recipe, stage, SampleGenerator(stage.data, stored, 0, 0).make_group(range(1), 1, *in_use)


def test_training_step(recipe_and_batch, build_on_gpu, monkeypatch):
    monkeypatch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", lambda *_: None)  # "meta"
    recipe, stage, batch = recipe_and_batch
    network = build_on_gpu(recipe.architecture)
    metrics, flow = TrainingPasses(network, stage, "fp32")(
        Batch(*(tensor.to(GPU) for tensor in batch)).flip_horizontally(), 1
    )
    assert {tensor.device for tensor in [flow, *metrics.values()]} == {GPU}
    assert {weight.grad.device for weight in network.parameters()} == {GPU}
    assert Optimizer(network, stage.optimizer, "fp32").step(0, 1).device == GPU
