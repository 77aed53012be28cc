"""Prefetching in a background thread, so that decoding overlaps inference."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch[Item](items: Iterable[Item], buffer_size: int = 2) -> Iterator[Item]:
    """Yield `items`, producing up to `buffer_size` of them in advance. An exception is raised at its item's index.

    >>> list(prefetch(number**2 for number in range(4)))
    [0, 1, 4, 9]
    """
    wrapped_items = ((item,) for item in items)  # so that None is the end sentinel, and still a valid item
    executor = ThreadPoolExecutor(1)
    try:
        futures = deque(executor.submit(next, wrapped_items, None) for _ in range(buffer_size))
        while (wrapped_item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, wrapped_items, None))
            yield wrapped_item[0]
    finally:
        executor.shutdown(cancel_futures=True)
