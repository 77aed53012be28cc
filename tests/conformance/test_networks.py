"""The three networks against the outputs of the authors' implementations."""

import pytest
import torch

from solune.hardware import set_autocast
from solune.ops.correlation import CorrelationPyramid
from tests.conformance import released
from tests.conformance.released import compute_end_point_error, compute_relative_error

ITERATIONS = {"sun-raft": 12, "muun-raft": (4, 4, 4), "ms-raft": (4, 4, 4)}
PARAMETERS = {"sun-raft": 5_257_536, "muun-raft": 7_878_544, "ms-raft": 13_463_972}


@pytest.fixture(scope="module", params=released.ARCHITECTURE_NAMES)
def network(request):
    return released.build_network(request.param)


def record_first_update(network, monkeypatch):
    """Return a dict that receives the next update's inputs and its new hidden state."""
    recorded, precompute_context, look_up = {}, network.update.precompute_context, CorrelationPyramid.__call__

    def record_tensor(name, tensor):
        recorded.setdefault(f"first_{name}", tensor[0, :, ::4, ::4].clone())
        return tensor

    def record_hidden_states(_, inputs, outputs):
        record_tensor("hidden_in", inputs[0])
        record_tensor("hidden_out", outputs[0])
        hook.remove()

    hook = network.update.register_forward_hook(record_hidden_states)
    monkeypatch.setattr(
        network.update, "precompute_context", lambda context: precompute_context(record_tensor("context", context))
    )
    monkeypatch.setattr(CorrelationPyramid, "__call__", lambda self, flow: record_tensor("lookup", look_up(self, flow)))
    return recorded


def test_parameter_count(network):
    assert sum(parameter.numel() for parameter in network.parameters()) == PARAMETERS[network.architecture]


@torch.inference_mode()
def test_outputs_match_the_reference(network, both_backends, monkeypatch):
    expected, iterations = released.read_arrays(network.architecture), ITERATIONS[network.architecture]
    intermediates = record_first_update(network, monkeypatch)
    both = network(*released.read_frames(), iterations, backward=True, every=True)
    warm = network(*released.read_frames(), iterations, start=torch.tensor([1.25, -0.5]).view(1, 2, 1, 1))

    for key, actual in intermediates.items():
        assert compute_relative_error(actual, expected.pop(key)) < 1e-4, key
    for index, (actual, reference) in enumerate(zip(both.estimates, expected.pop("iterations"), strict=True)):
        assert compute_end_point_error(actual[0, :, ::7, ::7], reference) < 0.01, f"iteration {index}"
    flows = {"flow": both.flow[0], "backward": both.flow[1, :, ::7, ::7], "warm": warm.flow[0, :, ::7, ::7]}
    for key, actual in flows.items():
        assert compute_end_point_error(actual, expected.pop(key)) < 0.01, key
    assert not expected


@pytest.mark.parametrize("pixels", [0, 100])
@torch.inference_mode()
def test_bf16_stays_within_one_percent(network, pixels):
    frames = [frame[..., :64, :64] for frame in released.read_frames()]  # bf16 is slow where it is emulated
    start = torch.tensor([0.8, -0.6]).view(1, 2, 1, 1) * pixels / network.multiple
    exact = network(*frames, ITERATIONS[network.architecture], start=start).flow
    with set_autocast(torch.device("cpu"), "bf16"):
        rounded = network(*frames, ITERATIONS[network.architecture], start=start).flow
    assert rounded.dtype == torch.float32
    assert 0 < compute_end_point_error(rounded, exact) < 0.01 * exact.norm(dim=1).mean()
