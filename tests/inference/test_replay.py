"""The CUDA graph cache, tested on a CPU. `benchmarks.gpu_check` tests real graphs."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

import solune
from solune import graphs
from solune.inference import replay


@pytest.fixture
def captured_functions(monkeypatch):
    """Fake graph capture with static input and output buffers, and return the captured functions."""
    functions = []

    def record(self, function, inputs):
        buffers = graphs.clone_tensors(inputs)
        result = function(*buffers)

        def replay_graph():
            for old, new in zip(graphs.list_tensors(result), graphs.list_tensors(function(*buffers)), strict=True):
                old.copy_(new)

        functions.append(function)
        return graphs._CapturedGraph(SimpleNamespace(replay=replay_graph), graphs.list_tensors(buffers), result)

    monkeypatch.setattr(graphs.GraphCache, "_capture", record)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: SimpleNamespace(device=device))
    for name in ("graph_pool_handle", "synchronize", "stream", "device"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: nullcontext())
    return functions


@torch.no_grad()
def test_replay_matches_eager_and_preserves_earlier_results(captured_functions, monkeypatch):
    predictor = solune.load("lite", "cpu", "fp32").predictor
    generator = torch.Generator().manual_seed(0)
    configurations = [((24, 32), 1), ((23, 31), 1), ((24, 32), 2)]  # The sizes are the same once padded.
    images = [(torch.rand(1, 3, *size, generator=generator), count) for size, count in configurations * 6]

    def compute_flows():
        return [predictor(image, image.roll(1, dims=3), count) for image, count in images]

    expected = compute_flows()
    monkeypatch.setattr("solune.inference.predictor.can_replay", lambda *_: True)
    torch.testing.assert_close(compute_flows(), expected)
    # The encoder with and without context, the uncertainty model for each size, and each configuration's refinement.
    assert len(captured_functions) == 2 + 2 + len(configurations)


def test_reallocated_weights_are_recaptured(captured_functions):
    layer = torch.nn.Linear(1, 1).requires_grad_(False)
    for expected in (1, 2):
        for _ in range(replay.EAGER_CALL_COUNT + 3):
            replay.run_with_replay(layer, "phase", layer, torch.ones(1))
        assert len(captured_functions) == expected
        layer.weight.data = layer.weight.data.clone()


def test_least_recently_used_graph_is_evicted(captured_functions, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_CAPTURED_GRAPHS", 2)
    cache = graphs.GraphCache(torch.device("cpu"))
    for phase in "aabbacc":
        assert cache.run(phase, torch.neg, torch.ones(1)) == -1
    assert [phase for phase, _ in cache.captured_graphs] == ["a", "c"]
