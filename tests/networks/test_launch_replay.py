"""Replayed kernel launches against eager calls."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from solune.networks import build, replay
from solune.ops.cpu.replay import LaunchSequence, capture_sequence
from solune.ops.pooling import box_blur


@pytest.fixture
def replayed_sequences(monkeypatch):
    sequences, call = [], LaunchSequence.__call__
    monkeypatch.setattr(LaunchSequence, "__call__", lambda self, *inputs: sequences.append(self) or call(self, *inputs))
    return sequences


def build_random_network(**options):
    network = build("lite", **options).eval().requires_grad_(False)
    for weight in network.parameters():
        weight += 0.01 * torch.randn_like(weight)  # Some layers are initialized to zero.
    return network


@torch.no_grad()
def estimate_eagerly(network, *frames):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay, "MAX_INPUT_ELEMENTS", 0)
        return network(*frames).flow


@pytest.mark.parametrize("options", [{}, {"depth": 2, "width": 32}, {"magnification": 2}])
@pytest.mark.parametrize("shape", [(1, 3, 36, 100), (2, 3, 68, 32)])
@torch.no_grad()
def test_replays_equal_eager_calls_on_new_frames_and_weights(options, shape, replayed_sequences):
    network, flows = build_random_network(**options), []
    for step in range(3):
        frames = torch.rand(2, *shape)
        if step == 2:
            network.update.first.weight.data.mul_(0.5)
        flows.append((network(*frames).flow, estimate_eagerly(network, *frames)))
    assert replayed_sequences and all(torch.equal(actual, expected) for actual, expected in flows)


def test_threads_share_a_sequence():
    network, pairs = build_random_network(), torch.rand(6, 2, 1, 3, 32, 96)
    with ThreadPoolExecutor(3) as executor:
        flows = list(executor.map(torch.no_grad()(lambda pair: network(*pair).flow), pairs))
    torch.testing.assert_close(flows, [estimate_eagerly(network, *pair) for pair in pairs], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda image: [box_blur(2 * image)],
        lambda image: [2 * box_blur(image)],
        lambda image: [box_blur(box_blur(image).transpose(2, 3))],
        lambda image: [box_blur(image), image],
    ],
)
def test_a_function_with_a_pytorch_operation_has_no_sequence(function):
    image = torch.rand(1, 1, 4, 5)
    results, sequence = capture_sequence(function, image)
    assert sequence is None and torch.equal(results[0], function(image)[0])


def test_inputs_that_alias_during_the_capture_stay_distinct():
    first, second = torch.rand(2, 1, 1, 4, 5)
    _, sequence = capture_sequence(lambda *images: [box_blur(box_blur(image)) for image in images], first, first)
    torch.testing.assert_close(sequence(first, second), [box_blur(box_blur(image)) for image in (first, second)])
