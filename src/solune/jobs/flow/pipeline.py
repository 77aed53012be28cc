"""Processing one shard: one thread decodes, one writes, and the calling thread runs the network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from solune.footage.file_footage import SkippedInput
from solune.jobs.flow.writer import FlowWriter
from solune.jobs.sharding import Shard, read_pairs, read_previous_frame
from solune.prefetch import prefetch

if TYPE_CHECKING:
    from solune.estimator import Estimate

Frames = tuple[np.ndarray, ...]  # (first, second) or (first, second, previous), as `Estimator.estimate_pairs` takes


def write_shard(
    writer: FlowWriter,
    shard: Shard,
    estimate_pairs: Callable[[Iterable[Frames]], Iterator["Estimate"]],
    mask: np.ndarray | None,
    on_pair: Callable[[], None],
) -> tuple[int, list[SkippedInput]]:
    """Estimate and write the pairs in `shard`. Return their count, and the files that could not be read.

    Args:
        writer: Stores the estimates.
        shard: This process's part of `writer.pending`.
        estimate_pairs: Yields one estimate for each pair, in order.
        mask: The job's H×W mask, if any. Pairs of another size are skipped.
        on_pair: Called after each estimate.
    """
    skipped: list[SkippedInput] = []
    queued_indices: deque[tuple[int, int]] = deque()  # the sequence and pair index of each pair in flight
    exclusive_sequences = {index for index, pair_indices in shard.items() if pair_indices == writer.pending[index]}

    def read_frames() -> Iterator[Frames]:
        last_indices, last_first = None, None
        for sequence_index, pair_index, pair in read_pairs(writer.clips, shard, skipped.append, mask):
            queued_indices.append((sequence_index, pair_index))
            previous = None
            if writer.manifest.settings["--three-frames"]:
                is_consecutive = last_indices == (sequence_index, pair_index - 1)
                previous = (
                    last_first if is_consecutive else read_previous_frame(writer.clips[sequence_index], pair_index)
                )
                last_indices, last_first = (sequence_index, pair_index), pair.first
            yield (pair.first, pair.second) if previous is None else (pair.first, pair.second, previous)

    def write_pair(sequence_index: int, pair_index: int, estimate: "Estimate") -> None:
        writer.open_once()
        writer.write(sequence_index, pair_index, estimate)
        if sequence_index in exclusive_sequences and pair_index == shard[sequence_index][-1]:
            writer.finish_sequence(sequence_index)

    written_count = 0
    try:
        with ThreadPoolExecutor(1) as executor:
            write_future: Future[None] | None = None
            for estimate in estimate_pairs(prefetch(read_frames())):
                if write_future:
                    write_future.result()  # one write at a time bounds the memory, and none follows a failed one
                write_future = executor.submit(write_pair, *queued_indices.popleft(), estimate)
                written_count += 1
                on_pair()
            if write_future:
                write_future.result()
    finally:
        writer.flush()
    return written_count, skipped
