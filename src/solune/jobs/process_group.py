"""The processes that share a job: those that torchrun started, or this one alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from solune.errors import SoluneError
from solune.torchrun import is_distributed_launch

# A rank can block in `all_gather` until the slowest shard ends, which can exceed the default timeout of 30 minutes.
COLLECTIVE_TIMEOUT = timedelta(days=30)


@dataclass(frozen=True)
class ProcessGroup:
    """Rank 0 plans and commits, and all ranks estimate. They exchange plans and counts, never flow."""

    rank: int = 0
    size: int = 1
    torch_group: Any = None

    def run_and_broadcast[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` on rank 0 only. All ranks return its result, or raise its `SoluneError`."""
        if self.size == 1:
            return function()
        import torch.distributed as dist

        message: list[Any] = [None]
        if self.rank == 0:
            try:
                message = [function()]
            except SoluneError as error:
                message = [error]
        with _translate_peer_errors():
            dist.broadcast_object_list(message, src=0, group=self.torch_group)
        if isinstance(message[0], SoluneError):
            raise message[0]
        return message[0]

    def all_gather[Value](self, value: Value) -> list[Value]:
        """Wait for all ranks, and return the `value` of each."""
        if self.size == 1:
            return [value]
        import torch.distributed as dist

        values: list[Any] = [None] * self.size
        with _translate_peer_errors():
            dist.all_gather_object(values, value, group=self.torch_group)
        return values


@contextmanager
def open_process_group(distributed: bool, device: str) -> Iterator[ProcessGroup]:
    """Join torchrun's other processes on `device`, if `distributed` is true and there are any."""
    if not distributed or not is_distributed_launch():
        yield ProcessGroup()
        return
    import torch.distributed as dist

    from solune.distributed import get_rank, get_world_size, join_process_group

    with join_process_group(device):
        yield ProcessGroup(get_rank(), get_world_size(), dist.new_group(backend="gloo", timeout=COLLECTIVE_TIMEOUT))


@contextmanager
def _translate_peer_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Gloo has no exception type for a closed connection
        raise SoluneError("another of torchrun's processes has stopped; run the command again to resume") from error
