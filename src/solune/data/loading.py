"""Prefetching loss groups in a thread or in worker processes."""

import signal
from collections.abc import Generator, Iterable
from typing import NamedTuple

import cv2
from torch.utils.data import DataLoader, Dataset

from solune.data.samples import Batch, SampleGenerator
from solune.errors import SoluneError
from solune.prefetch import prefetch


class GroupRequest(NamedTuple):
    """The arguments of `SampleGenerator.make_group`."""

    indices: range
    progress: float
    student: bool
    slow_motion: bool


class _GroupDataset(Dataset[Batch | str]):
    def __init__(self, samples: SampleGenerator) -> None:
        self.samples = samples

    def __getitem__(self, request: GroupRequest) -> Batch | str:
        try:
            return self.samples.make_group(*request)
        except SoluneError as error:  # as text: a worker's exception would arrive with its traceback in the message
            return str(error)


def load_groups(
    samples: SampleGenerator, requests: Iterable[GroupRequest], workers: int, pinned: bool = False
) -> Generator[Batch, None, None]:
    """Yield the requested loss groups in order.

    Args:
        samples: Generates the groups.
        requests: The groups to generate.
        workers: The number of worker processes. With 0, one thread generates the groups.
        pinned: Whether the workers' tensors are in pinned memory.
    """
    if not workers:
        yield from prefetch(samples.make_group(*request) for request in requests)
        return
    loader = DataLoader(
        _GroupDataset(samples),
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        pin_memory=pinned,
        worker_init_fn=_initialize_worker,
        multiprocessing_context="spawn",  # a fork would inherit thread pools and open decoders
    )
    for group in loader:
        if isinstance(group, str):
            raise SoluneError(group)
        yield group


def _initialize_worker(_: int) -> None:
    cv2.setNumThreads(1)
    # Ctrl-C and a scheduler's SIGTERM reach every process, but the trainer must finish its step.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
