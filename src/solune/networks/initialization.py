"""Isolated use of PyTorch's global random generators, as for initializing weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from solune.ops.threads import RNG_LOCK, acquire_during_fork

# A process that is forked while another thread holds the generator's mutex would deadlock on it.
acquire_during_fork(RNG_LOCK)


@contextmanager
def fork_init_rng(seed: int | None = None, device: torch.device | None = None) -> Iterator[None]:
    """Hold the global generator exclusively within the context, and restore its state afterwards.

    Args:
        seed: The seed to start from. By default the current state continues.
        device: A CUDA device whose generator is also seeded and restored. Other devices are ignored.

    >>> before = torch.get_rng_state()
    >>> with fork_init_rng(seed=0):
    ...     layer = torch.nn.Linear(2, 2)
    >>> torch.equal(torch.get_rng_state(), before)
    True
    """
    devices = [device] if device is not None and device.type == "cuda" else []
    with RNG_LOCK, torch.random.fork_rng(devices=devices):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            for cuda_device in devices:
                with torch.cuda.device(cuda_device):
                    torch.cuda.manual_seed(seed)
        yield
