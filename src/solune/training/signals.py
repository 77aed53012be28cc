"""Deferring SIGINT and SIGTERM to the end of a training step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from solune.distributed import all_reduce_sum, get_world_size


@contextmanager
def defer_stop_signals() -> Iterator[Callable[[], bool]]:
    """Record SIGINT and SIGTERM instead of stopping. In a single process, a second SIGINT raises KeyboardInterrupt.

    Yields:
        A function that returns whether any rank has received a signal. Every rank must call it.
    """
    received = torch.zeros(1)

    def handle_signal(signal_number: int, _: object) -> None:
        if received and signal_number == signal.SIGINT and get_world_size() == 1:  # torchrun repeats the first one
            raise KeyboardInterrupt
        received.fill_(1)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
        yield lambda: bool(all_reduce_sum(received))
