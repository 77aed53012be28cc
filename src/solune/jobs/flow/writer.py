"""The interface between the `flow` job and its kinds of output."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from solune.footage.file_footage import FileFootage, SkippedInput
from solune.jobs.manifest import Manifest
from solune.jobs.sharding import Shard

if TYPE_CHECKING:
    from solune.estimator import Estimate


class FlowWriter(ABC):
    """Stores the estimates of `footage`. A subclass checks its paths before it loads the estimator for the manifest.

    The methods are called in the order of their definition. Rank 0 broadcasts the writer, so it must be picklable.
    """

    manifest: Manifest

    def __init__(self, footage: FileFootage) -> None:
        self.clips = footage.split()
        self.pending: Shard = {index: list(range(len(clip))) for index, clip in enumerate(self.clips)}
        self.skipped = footage.skipped  # the files that could not be opened
        self.rejected: list[SkippedInput] = []  # the sequences that it does not accept, which `pending` omits
        self.needs_clip_radius = False  # whether several pairs are colored with one `manifest.radius`
        self._is_open = False

    def count_done_pairs(self) -> int:
        """Return the number of pairs that an earlier run stored."""
        return sum(len(self.clips[index]) - len(pair_indices) for index, pair_indices in self.pending.items())

    def open_once(self) -> None:
        """Call `open`, unless that was done. It waits for the first result, so an early failure leaves no files."""
        if not self._is_open:
            self.open()
            self._is_open = True

    def open(self) -> None:  # noqa: B027 (optional hook)
        """Store the manifest."""

    @abstractmethod
    def write(self, sequence_index: int, pair_index: int, estimate: "Estimate") -> None:
        """Store the `estimate` of the pair `pair_index` of the sequence `sequence_index`."""

    def finish_sequence(self, sequence_index: int) -> None:  # noqa: B027
        """Called after the last pair of the sequence `sequence_index`, if one process had all its pending pairs."""

    def flush(self) -> None:  # noqa: B027
        """Called by each process when it stops writing, whether it finished, failed or was interrupted."""

    def close(self) -> None:  # noqa: B027
        """Called by rank 0 after all processes have finished their shards."""
