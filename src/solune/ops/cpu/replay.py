"""Replaying a captured sequence of kernel launches, as a CUDA graph does on a GPU.

On small maps, the Python code around a kernel takes longer than the kernel. A replay skips that code: it allocates the
results and one workspace, and calls the kernels with the new addresses.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from solune.ops.cpu.launch import CapturedLaunch, capture_launches
from solune.ops.cpu.memory import CACHE_LINE, allocate_output

TensorFunction = Callable[..., Sequence[Tensor]]
_BYTES = torch.empty(0, dtype=torch.uint8, device="cpu")


class _ResultLayout(NamedTuple):
    reference: Tensor  # an empty tensor of the result's dtype
    storage_size: int  # in elements
    view: tuple[torch.Size, tuple[int, ...], int]  # the arguments of `as_strided`


class LaunchSequence:
    """The kernel launches of one call of a function, for inputs of the same shapes and strides.

    Each pointer is stored as (buffer index, byte offset). The buffers are the inputs, the results, the constants and
    the workspace, in that order.

    Args:
        launches: The captured launches.
        inputs: The function's inputs, each with a storage of its own.
        results: Its results.
    """

    def __init__(self, launches: list[CapturedLaunch], inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        written = {_get_storage_address(tensor) for launch in launches for tensor in launch.outputs}
        self.computes_results = len({_get_storage_address(tensor) for tensor in results} & written) == len(results)
        self.result_layouts = [_get_result_layout(tensor) for tensor in results]
        buffer_indices = {_get_storage_address(tensor): index for index, tensor in enumerate([*inputs, *results])}
        temporaries = written - buffer_indices.keys()
        workspace_offsets, self.workspace_size = _plan_workspace(launches, temporaries)
        self.constants: list[Tensor] = []

        def locate(tensor: Tensor) -> tuple[int, int]:
            storage = _get_storage_address(tensor)
            if storage in buffer_indices:
                return buffer_indices[storage], tensor.data_ptr() - storage
            if storage in temporaries:
                return -1, workspace_offsets[storage] + tensor.data_ptr() - storage
            self.constants.append(tensor)
            return len(inputs) + len(results) + len(self.constants) - 1, 0

        self.steps = [(launch.run, [locate(tensor) for tensor in launch.tensors]) for launch in launches]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Return the function's results for `inputs`."""
        results = [allocate_output(layout.reference, layout.storage_size) for layout in self.result_layouts]
        workspace = allocate_output(_BYTES, self.workspace_size)
        addresses = [tensor.data_ptr() for tensor in (*inputs, *results, *self.constants, workspace)]
        for run, pointers in self.steps:
            run([addresses[index] + offset for index, offset in pointers])
        return [result.as_strided(*layout.view) for result, layout in zip(results, self.result_layouts, strict=True)]


def capture_sequence(function: TensorFunction, *inputs: Tensor) -> tuple[Sequence[Tensor], LaunchSequence | None]:
    """Call a function and capture its kernel launches.

    Args:
        function: A function without side effects, which modifies no tensor except through kernels.
        *inputs: Its inputs, without gaps between their elements.

    Returns:
        The function's results, and its sequence. That is None if a PyTorch operation computed a result or a kernel's
        input, since a replay would omit that operation.
    """
    inputs = tuple(tensor.clone() for tensor in inputs)  # so that no two share a storage
    with capture_launches() as launches:
        results = function(*inputs)
    sequence = LaunchSequence(launches, inputs, results)
    launches.clear()
    # A weight outlives the call, whereas the result of a PyTorch operation is freed with its last reference.
    constants = [(weakref.ref(tensor.untyped_storage()), tensor.numel()) for tensor in sequence.constants]
    views = [(tensor.dtype, tensor.storage_offset()) for tensor in sequence.constants]
    sequence.constants.clear()
    for (get_storage, element_count), (dtype, offset) in zip(constants, views, strict=True):
        constant = torch.empty(0, dtype=dtype, device="cpu")
        if element_count:
            if (storage := get_storage()) is None:
                return results, None
            constant.set_(storage, offset, (element_count,), (1,))
        sequence.constants.append(constant)
    return results, sequence if sequence.computes_results else None


def _plan_workspace(launches: list[CapturedLaunch], temporaries: set[int]) -> tuple[dict[int, int], int]:
    """Return the byte offset of each storage in `temporaries`, and the total size. Dead ranges are reused."""
    sizes_by_launch = [
        {_get_storage_address(tensor): tensor.untyped_storage().nbytes() for tensor in launch.tensors}
        for launch in launches
    ]
    last_use = {storage: index for index, sizes in enumerate(sizes_by_launch) for storage in sizes}
    offsets: dict[int, int] = {}
    free_offsets: defaultdict[int, list[int]] = defaultdict(list)  # by size
    total_size = 0
    for index, sizes in enumerate(sizes_by_launch):
        for storage in sizes.keys() & temporaries - offsets.keys():
            if free_offsets[sizes[storage]]:
                offsets[storage] = free_offsets[sizes[storage]].pop()
            else:
                offsets[storage] = total_size
                total_size += sizes[storage] + -sizes[storage] % CACHE_LINE
        for storage in sizes.keys() & temporaries:
            if last_use[storage] == index:
                free_offsets[sizes[storage]].append(offsets[storage])
    return offsets, total_size


def _get_storage_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _get_result_layout(tensor: Tensor) -> _ResultLayout:
    storage_size = tensor.untyped_storage().nbytes() // tensor.element_size()
    geometry = (tensor.shape, tensor.stride(), int(tensor.storage_offset()))
    return _ResultLayout(tensor.new_empty(0), storage_size, geometry)
