import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import solune
from solune import SoluneError
from solune.export import export_onnx
from solune.networks import build
from solune.networks.pyramid_layers import StridedConv, compute_cost_volume
from solune.ops.dispatch import plain_definitions
from solune.ops.sampling import resize_flow
from solune.weights import WeightsInfo, save_weights
from tests import layouts

FRAMES = torch.rand(2, 1, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=["uflow", "ddflow"])
def network(request):
    torch.manual_seed(0)
    return build(request.param).eval()


def count_parameters(module):
    return sum(weight.numel() for weight in module.parameters())


def test_each_part_has_the_published_number_of_parameters(network):
    parts = [network.pyramid, *network.decoders, network.context_upsamplers, network.refiner]
    expected = {
        "uflow": [130_368, 1_147_842, *[1_284_930] * 3, 3 * 16_416, 519_554],
        "ddflow": [1_022_160, 649_602, 575_874, 539_010, 502_146, 465_282, 0, 519_554],
    }
    assert [count_parameters(part) for part in parts] == expected[network.architecture]
    assert count_parameters(network) == {"uflow": 5_701_802, "ddflow": 4_273_628}[network.architecture]


def test_costs_are_dot_products_with_shifted_features():
    first, second = torch.randn(2, 2, 32, 5, 7, generator=torch.Generator().manual_seed(0))
    padded = F.pad(second, (4, 4, 4, 4))
    shifted = [padded[..., y : y + 5, x : x + 7] for x in range(9) for y in range(9)]
    expected = torch.stack([(first * features).sum(dim=1) for features in shifted], dim=1)
    torch.testing.assert_close(compute_cost_volume(first, second), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("width", "pad_at_end", "sums"), [(4, False, [3, 9]), (4, True, [6, 7]), (3, True, [3, 5])])
def test_padding_at_stride_two(width, pad_at_end, sums):
    layer = StridedConv(1, 1, pad_at_end)
    torch.nn.init.ones_(layer.weight)
    torch.nn.init.zeros_(layer.bias)
    assert layer(torch.arange(1.0, width + 1).view(1, 1, 1, width)).flatten().tolist() == sums


@pytest.mark.parametrize(("name", "expected"), [("uflow", 32 + 16 + 8 + 4 + 4), ("ddflow", 4 + 4)])
@torch.no_grad()
def test_uflow_adds_each_level_s_flow_and_ddflow_replaces_it(name, expected):
    network = build(name).eval()
    for head in network.heads():
        head.weight.zero_()
        head.bias.fill_(1)
    torch.testing.assert_close(network(*FRAMES).flow, torch.full((1, 2, 32, 32), float(expected)))


@torch.no_grad()
def test_the_estimate_is_the_flow_at_a_quarter_resized(network):
    prediction = network(*FRAMES)
    assert prediction.before_upsampling.shape == (1, 2, 8, 8)
    expected = resize_flow(prediction.before_upsampling, (32, 32), align_corners=network.architecture == "ddflow")
    torch.testing.assert_close(prediction.flow, expected)


def test_levels_are_dropped_for_each_pair_in_training_but_not_for_a_teacher():
    torch.manual_seed(0)
    network, copies = build("uflow", level_dropout=0.5), FRAMES.expand(2, 4, 3, 32, 32)
    with plain_definitions():
        assert network(*copies).flow.std(dim=0).mean() > 1e-2
        with torch.no_grad():
            assert network(*copies).flow.std(dim=0).max() < 1e-4
        assert network.eval()(*copies).flow.std(dim=0).max() < 1e-4


def test_iterations_and_invalid_dropout_are_rejected(network):
    with pytest.raises(SoluneError, match="does not iterate"):
        network(*FRAMES, 12)
    with pytest.raises(SoluneError, match="level_dropout"):
        build(network.architecture, level_dropout=1)


def test_saved_weights_adapt(network, tmp_path):
    save_weights(tmp_path / "start.safetensors", network, WeightsInfo(network.architecture))
    for number, frame in enumerate(layouts.make_translating_frames(2, (64, 64), 0)):
        layouts.write_array(tmp_path / f"frames/{number}.png", frame)
    start, output = tmp_path / "start.safetensors", tmp_path / "mine.safetensors"
    solune.adapt(tmp_path / "frames", output, steps=1, weights=start, overrides=["batch=1"])
    assert solune.load(output).info.architecture == network.architecture


def test_saved_weights_estimate_and_export_at_any_size(network, tmp_path):
    save_weights(tmp_path / "weights.safetensors", network, WeightsInfo(network.architecture))
    estimator = solune.load(tmp_path / "weights.safetensors", "cpu", "fp32")
    estimator.predictor.hold_still = False  # That step is the same for every network.
    frames = np.random.default_rng(0).integers(256, size=(2, 21, 45, 3), dtype=np.uint8)
    flow = estimator(*frames).flow
    assert export_onnx(tmp_path / "model.onnx", estimator.network, estimator.info, hold_still=False) < 1e-3
    first, second = frames.transpose(0, 3, 1, 2)[:, None].astype(np.float32) / 255
    exported, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"frame1": first, "frame2": second})
    np.testing.assert_allclose(exported[0].transpose(1, 2, 0), flow, atol=1e-3)
