"""Assigning a job's pairs to processes, and reading them past unreadable files.

A sequence is split into chunks at fixed indices, so no result depends on the number of processes.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

import numpy as np

from solune.errors import SoluneError
from solune.footage import Footage, FramePair, check_mask
from solune.footage.file_footage import FileFootage, SkippedInput
from solune.footage.frame_source import PairReader
from solune.formats.video_reader import Video
from solune.jobs.job import join_clips

CHUNK_PAIR_COUNT = 60

Shard = dict[int, list[int]]  # pair indices by sequence index


def get_chunk_index(pair_index: int) -> int:
    """Return the index of the chunk that contains a sequence's pair `pair_index`."""
    return pair_index // CHUNK_PAIR_COUNT


def get_source_id(clips: list[FileFootage], sequence_index: int) -> int:
    """Return an identifier that `clips[sequence_index]` has in common with the other sequences of its file."""
    return id(clips[sequence_index].sequences[0].source)


def assign_shards(pending: Shard, process_count: int, source_key: Callable[[int], int] = int) -> list[Shard]:
    """Return one shard for each process. Videos seek slowly, so a process gets a contiguous range of a file's chunks.

    Args:
        pending: The pairs to assign.
        process_count: The number of shards.
        source_key: Maps a sequence index to its file's identifier. A file of double exposures has many sequences.

    >>> shards = assign_shards({0: list(range(100)), 1: [0, 1, 2]}, process_count=2)
    >>> [{sequence: (pairs[0], pairs[-1]) for sequence, pairs in shard.items()} for shard in shards]
    [{0: (0, 59)}, {0: (60, 99), 1: (0, 2)}]
    """
    shards: list[Shard] = [{} for _ in range(process_count)]
    pair_counts = [0] * process_count
    for _, sequence_indices in groupby(pending, source_key):
        chunks = [
            (index, list(chunk)) for index in sequence_indices for _, chunk in groupby(pending[index], get_chunk_index)
        ]
        chunks_per_process = max(1, math.ceil(len(chunks) / process_count))
        ranks_by_load = sorted(range(process_count), key=pair_counts.__getitem__)
        for chunk_index, (sequence_index, chunk) in enumerate(chunks):
            rank = ranks_by_load[chunk_index // chunks_per_process]
            shards[rank].setdefault(sequence_index, []).extend(chunk)
            pair_counts[rank] += len(chunk)
    return shards


def read_pairs(
    clips: list[FileFootage], shard: Shard, on_skip: Callable[[SkippedInput], None], mask: np.ndarray | None = None
) -> Iterator[tuple[int, int, FramePair]]:
    """Yield (sequence index, pair index, pair) for each readable pair in `shard`.

    Args:
        clips: One footage for each sequence.
        shard: The pairs to read.
        on_skip: Called for each pair that cannot be read, or whose size differs from that of `mask`.
        mask: The job's H×W mask, if any.
    """
    reader = PairReader()
    failed_chunk = None
    for _, group in groupby(shard, partial(get_source_id, clips)):
        sequence_indices = list(group)
        footage = join_clips([clips[index] for index in sequence_indices])  # one file is decoded in one pass
        offset = 0
        for sequence_index in sequence_indices:
            clip = clips[sequence_index]
            for pair_index in shard[sequence_index]:
                chunk = (sequence_index, get_chunk_index(pair_index))
                if chunk == failed_chunk:
                    continue
                try:
                    pair = reader.read(footage, offset + pair_index)
                    if mask is not None:
                        check_mask(mask, pair.first)
                except SoluneError as error:
                    on_skip(find_failed_file(clip, pair_index, error))
                    if isinstance(clip.sequences[0].source, Video):  # its frames are decoded from the preceding ones
                        failed_chunk = chunk
                else:
                    yield sequence_index, pair_index, pair
            offset += len(clip)


def read_previous_frame(clip: FileFootage, pair_index: int) -> np.ndarray | None:
    """Return the frame before the pair `pair_index` of `clip`, or None if there is no readable one."""
    try:
        return clip[pair_index - 1].first if pair_index > 0 else None
    except SoluneError:
        return None  # the process that has the preceding pair reports the error


def find_failed_file(clip: Footage, pair_index: int, error: SoluneError) -> SkippedInput:
    """Return the file of the pair `pair_index` of `clip` that `error` names, or else that of its first frame."""
    (sequence,) = clip.sequences
    paths = [sequence.get_path(frame_index) for frame_index in sequence.indices[pair_index : pair_index + 2]]
    return SkippedInput(error.path, error.reason) if error.path in paths else SkippedInput(paths[0], str(error))


def make_failure_error(skipped: list[SkippedInput]) -> SoluneError:
    """Return the error of a run that `skipped` all of its inputs."""
    other_count = len({path for path, _ in skipped}) - 1
    suffix = f" (and {other_count} more files failed)" if other_count else ""
    return SoluneError(skipped[0].cause + suffix, skipped[0].path)
