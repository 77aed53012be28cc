"""Running as one of the processes that torchrun starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import torch
import torch.distributed as dist

from solune.hardware import choose_device
from solune.torchrun import is_distributed_launch


def get_rank() -> int:
    """Return this process's rank, which is 0 outside a process group."""
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of processes, which is 1 outside a process group."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def all_reduce_sum(values: torch.Tensor) -> torch.Tensor:
    """Return the sum of `values` over all ranks. Every rank must call this."""
    total = values.clone()
    if get_world_size() > 1:
        dist.all_reduce(total)
    return total


def wait_for_all_ranks() -> None:
    """Block until every rank has called this."""
    if get_world_size() > 1:
        dist.barrier()


@contextmanager
def join_process_group(device: torch.device | str) -> Iterator[None]:
    """Initialize torchrun's process group, if this process is part of one, and destroy it afterwards.

    Args:
        device: Selects the backend. "auto" and "cuda" select the GPU of the local rank.
    """
    if not is_distributed_launch() or dist.is_initialized():
        yield
        return
    device = choose_device(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # PyTorch imports this module lazily, and its default arguments would keep a reference to the group. The group's
    # threads would then outlive `destroy_process_group`, and sometimes abort the process at interpreter shutdown.
    import_module("torch.distributed.nn")
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()
