import copy

import pytest
import torch
import torch.nn.functional as F
from torch.nn.modules.module import register_module_forward_hook

from solune import SoluneError
from solune.networks import ARCHITECTURES, RecurrentNetwork, build
from solune.ops.dispatch import plain_definitions
from solune.ops.sampling import resize
from solune.weights import WeightsInfo, read_weights, save_weights

FRAMES = torch.rand(2, 1, 3, 64, 80, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("name", "count"), [("sun-raft", 5_257_536), ("muun-raft", 7_878_544), ("ms-raft", 13_463_972)]
)
def test_published_parameter_counts(name, count):
    assert sum(weight.numel() for weight in build(name).parameters()) == count


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_bidirectional_call_equals_separate_calls(name):
    torch.manual_seed(0)
    network = build(name).eval()
    count, width = (2, 80) if isinstance(network, RecurrentNetwork) else (1, 64)
    frames = FRAMES[..., :width]
    both = network(*frames, count, backward=True, every=True).estimates
    assert [flow.shape for flow in both] == [(2, 2, 64, width)] * count * network.scales((64, width))
    separate = torch.cat([network(*pair, count).flow for pair in (frames, frames.flip(0))])
    assert (both[-1] - separate).abs().mean() < 1e-3


@pytest.mark.parametrize("name", ["lite", "muun-raft"])
def test_bilinear_upsampling_has_no_guides_and_no_unused_weights(name):
    network = build(name, upsampling="bilinear")
    sum(flow.sum() for flow in network(*FRAMES, 1, every=True).estimates).backward()
    assert all("guide" not in key and weight.grad is not None for key, weight in network.named_parameters())


def test_invalid_sizes_and_iterations_are_rejected():
    with pytest.raises(SoluneError, match="multiples of 16 and at least 32, got 64×72"):
        build("muun-raft")(*FRAMES[..., :72])
    with pytest.raises(SoluneError, match="like 8,8,4"):
        build("muun-raft")(*FRAMES, (4, 4))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_muon_gets_the_weights_that_stored_runs_have_momentum_for(name):
    network = build(name)
    convolutions = [key for key, weight in network.named_parameters() if weight.ndim == 4]
    assert list(network.get_hidden_weights()) == [
        key for key in convolutions if "head" not in key and "guide" not in key
    ]


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in ARCHITECTURES), ("lite", {"depth": 2})])
@torch.no_grad()
def test_hooks_run_on_every_module_and_outputs_are_not_overwritten(name, options):
    network = build(name, **options).eval()
    modules = {module: key for key, module in network.named_modules() if not isinstance(module, torch.nn.ModuleList)}
    outputs = {}
    for module in modules:
        module.register_forward_hook(
            lambda module, _, output: outputs.update({module: (output, copy.deepcopy(output))})
        )
    network(*FRAMES[..., :64], 1, every=True)
    assert [key for module, key in modules.items() if module not in outputs] == []
    for module, (output, snapshot) in outputs.items():
        assert not torch.is_tensor(output) or torch.equal(output, snapshot), modules[module]


@pytest.mark.parametrize("name", ["sun-raft", "muun-raft"])
@torch.no_grad()
def test_a_global_hook_keeps_its_outputs_and_does_not_change_the_flow(name):
    network, outputs = build(name).eval(), []
    expected = network(*FRAMES[..., :64], 1).flow
    with register_module_forward_hook(lambda module, _, output: outputs.append((output, copy.deepcopy(output)))):
        assert torch.equal(network(*FRAMES[..., :64], 1).flow, expected)
    assert all(torch.equal(output, snapshot) for output, snapshot in outputs if torch.is_tensor(output))


@torch.no_grad()
def test_a_gate_is_the_convolution_of_all_its_inputs():
    gate = build("muun-raft").update.gru[0].reset
    hidden, context, motion = torch.randn(3, 1, 128, 4, 6)
    expected = F.conv2d(torch.cat([hidden, context, motion, context], dim=1), gate.weight, gate.bias, padding="same")
    torch.testing.assert_close(
        gate(torch.cat([hidden, motion], dim=1), gate.split(context)), expected, rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("name", ["lite", "sun-raft"])
@pytest.mark.parametrize("changed", ["weight", "bias"])
@pytest.mark.parametrize("bf16", [False, True])
@torch.no_grad()
def test_changed_weights_invalidate_the_cache(name, changed, bf16):
    network = read_weights(name)[0] if name == "lite" else build(name).eval()

    def compute_flow(network):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            return network(*FRAMES, iterations=2).flow

    before = compute_flow(network)
    for key, tensor in network.named_parameters():
        if key.endswith(changed):
            tensor.data.mul_(0.9)  # which, unlike an optimiser's step, does not increment the version counter
    after = compute_flow(network)
    assert not torch.equal(after, before) and torch.equal(after, compute_flow(copy.deepcopy(network)))


def test_a_network_still_trains_after_inference():
    network = read_weights("lite")[0]
    with torch.inference_mode():
        network(*FRAMES)
    network(*FRAMES).flow.sum().backward()
    assert all(weight.grad.any() for weight in network.parameters() if weight.ndim == 4)


@torch.no_grad()
def test_default_iterations_are_stored_with_the_weights(tmp_path):
    save_weights(tmp_path / "w.safetensors", build("lite", coarse_iterations=3, fine_iterations=1), WeightsInfo("lite"))
    network = read_weights(tmp_path / "w.safetensors")[0]
    assert network.resolve_iterations(None) == (3, 1)
    with pytest.raises(SoluneError, match="fine_iterations: expected a positive"):
        build("lite", fine_iterations=0)


@pytest.mark.parametrize(("magnification", "level_count"), [(0.5, 1), (1, 2), (2, 3)])
def test_magnification_sets_the_finest_level_and_keeps_the_output_size(magnification, level_count):
    network = build("lite", width=16, magnification=magnification, magnified_iterations=3)
    prediction = network(*FRAMES, (2, 1), every=True)
    assert len(prediction.features) == network.scales((64, 80)) == level_count
    assert prediction.features[-1].shape[2:] == (16 * magnification, 20 * magnification)
    estimate_count = {0.5: 1, 1: 2 + 1, 2: 2 + 1 + 3}[magnification]
    assert [flow.shape for flow in prediction.estimates] == [(1, 2, 64, 80)] * estimate_count


def test_unsupported_magnification_is_rejected():
    with pytest.raises(SoluneError, match="magnification: expected one of"):
        build("lite", magnification=1.5)


@pytest.mark.parametrize("size", [(16, 16), (20, 52), (100, 68)])
@torch.no_grad()
def test_lite_gives_the_flow_of_its_definitions(size):
    network = read_weights("lite")[0]
    first = resize(FRAMES[:, 0, :, :20, :20], size)
    second = first.roll((1, -2), dims=(2, 3))
    actual = network(first, second).flow
    with plain_definitions():
        assert (network(first, second).flow - actual).abs().mean() < 1e-3
