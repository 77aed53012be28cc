"""Replaying work on a GPU as a CUDA graph.

A pass through a flow network is thousands of short kernels, which Python cannot launch as fast as a GPU runs them.
"""

import os
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

MAX_CAPTURED_GRAPHS = 12  # each holds its inputs and its result in GPU memory


def are_graphs_enabled() -> bool:
    """Return whether graphs are asked for. They have not run on a GPU yet, so they are not the default."""
    return os.environ.get("SOLUNE_CUDA_GRAPHS") == "1"


def compute_signature(inputs: Any) -> Hashable:
    """Return what a captured graph depends on in the nested `inputs`: everything except tensor values.

    >>> compute_signature([torch.zeros(2), (None, 3)])
    ((torch.Size([2]), torch.float32), None, 3)
    """
    return tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(inputs))


def list_tensors(nested: Any) -> list[Tensor]:
    """Return the tensors in the tuples and lists `nested`."""
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def clone_tensors[Nested](nested: Nested) -> Nested:
    """Return the tuples and lists `nested` with a clone of each tensor."""
    return tree_map_only(Tensor, torch.clone, nested)


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    buffers: list[Tensor]  # the graph's static inputs
    result: Any


class GraphCache:
    """An LRU cache of CUDA graphs on `device`, which share one memory pool."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()
        self.warmed_up_keys: set[Hashable] = set()
        self.captured_graphs: dict[Hashable, _CapturedGraph] = {}  # least recently used first

    def run[Result](self, phase: Hashable, function: Callable[..., Result], *inputs: Any) -> Result:
        """Return `function(*inputs)`, in tensors that the next call overwrites.

        Args:
            phase: Identifies the code path. Calls with equal phases and input signatures share a graph.
            function: The work to capture. It must not synchronize with the device.
            *inputs: Tensors and constants, in nested tuples and lists.
        """
        key = (phase, compute_signature(inputs))
        if key not in self.warmed_up_keys:
            self.warmed_up_keys.add(key)
            return self._warm_up(function, inputs)
        captured = self.captured_graphs.pop(key, None) or self._capture(function, inputs)
        self.captured_graphs[key] = captured
        if len(self.captured_graphs) > MAX_CAPTURED_GRAPHS:
            self._evict(next(iter(self.captured_graphs)))
        for buffer, tensor in zip(captured.buffers, list_tensors(inputs), strict=True):
            buffer.copy_(tensor)
        captured.graph.replay()
        return captured.result

    def _warm_up[Result](self, function: Callable[..., Result], inputs: tuple[Any, ...]) -> Result:
        """Run `function` eagerly, since kernel compilation and gradient allocation cannot be captured."""
        torch.cuda.synchronize(self.stream.device)
        with torch.cuda.stream(self.stream):
            result = function(*inputs)
        torch.cuda.synchronize(self.stream.device)
        return result

    def _capture(self, function: Callable[..., Any], inputs: tuple[Any, ...]) -> _CapturedGraph:
        graph = torch.cuda.CUDAGraph()
        buffers = clone_tensors(inputs)
        # The data loader's thread keeps pinning memory, which is an error in the global capture mode.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            result = function(*buffers)
        return _CapturedGraph(graph, list_tensors(buffers), result)

    def _evict(self, key: Hashable) -> None:
        del self.captured_graphs[key]
        self.warmed_up_keys.remove(key)
