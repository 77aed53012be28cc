"""CUDA graph replay for a predictor: the conditions for it, and the graph cache of each network."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from solune.graphs import GraphCache, are_graphs_enabled, clone_tensors, compute_signature, list_tensors
from solune.networks import FlowNetwork
from solune.networks.layers import has_forward_hooks
from solune.ops.dispatch import select_backend

EAGER_CALL_COUNT = 2  # per input signature before capture, so that a single pair never incurs the cost
MAX_BATCH_PIXELS = 2_200_000  # larger batches saturate the GPU anyway, and a graph would retain their memory


class _ReplayState:
    """The graphs of one network, valid while its weights stay at `addresses`."""

    def __init__(self, device: torch.device, addresses: list[int]) -> None:
        self.graphs = GraphCache(device)
        self.addresses = addresses
        self.call_counts: Counter[Hashable] = Counter()


_STATE_BY_NETWORK: WeakKeyDictionary[FlowNetwork, _ReplayState] = WeakKeyDictionary()
_LOCK = threading.Lock()  # the graphs share a memory pool


def can_replay(network: FlowNetwork, images: Tensor) -> bool:
    """Return whether a graph replay is both faster than an eager call and equivalent to it.

    Args:
        network: The network to run.
        images: Its B×C×H×W input.

    >>> from solune.networks import build
    >>> can_replay(build("lite"), torch.zeros(1, 3, 16, 16))
    False
    """
    if not images.is_cuda or type(images) is not Tensor or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    uses_grad_or_autocast = torch.is_grad_enabled() or torch.is_autocast_enabled("cuda")
    uses_custom_stream = torch.cuda.current_stream(images.device) != torch.cuda.default_stream(images.device)
    if uses_grad_or_autocast or uses_custom_stream or images[:, 0].numel() > MAX_BATCH_PIXELS:
        return False
    return network.replayable and are_graphs_enabled() and not any(map(_requires_eager_call, network.modules()))


def run_with_replay[Result](
    network: FlowNetwork, phase: Hashable, function: Callable[..., Result], *inputs: Any
) -> Result:
    """Return `function(*inputs)`, from a CUDA graph once the same call has repeated.

    Args:
        network: The network that `function` runs.
        phase: A cache key for all state other than `inputs` that affects the computation.
        function: The function to capture.
        *inputs: Its arguments, which may nest tensors.
    """
    example = list_tensors(inputs)[0]
    phase = (phase, torch.is_inference_mode_enabled(), select_backend(example.new_empty(0, dtype=torch.float32)))
    addresses = [tensor.data_ptr() for tensor in (*network.parameters(), *network.buffers())]
    with _LOCK, torch.cuda.device(example.device):
        state = _STATE_BY_NETWORK.get(network)
        if state is None or state.addresses != addresses:
            state = _STATE_BY_NETWORK[network] = _ReplayState(example.device, addresses)
        call_key = (phase, compute_signature(inputs))
        state.call_counts[call_key] += 1
        if state.call_counts[call_key] <= EAGER_CALL_COUNT:
            return function(*inputs)
        return clone_tensors(state.graphs.run(phase, function, *inputs))


def _requires_eager_call(module: nn.Module) -> bool:
    return module.training or has_forward_hooks(module)
