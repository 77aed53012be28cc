"""The results of a single sequence, in one compact file."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from solune.errors import SoluneError
from solune.footage.file_footage import FileFootage
from solune.jobs.fingerprints import FootageHasher
from solune.jobs.flow.reconciliation import create_entry
from solune.jobs.flow.storage import CompactStorage
from solune.jobs.flow.writer import FlowWriter
from solune.jobs.job import Job
from solune.jobs.outputs import OutputTransaction

if TYPE_CHECKING:
    from solune.estimator import Estimate


class CompactFileWriter(FlowWriter):
    """Writes `clip.h5`. Until that is complete, each pair has its own file under `clip.h5.parts/`."""

    def __init__(
        self, path: Path, footage: FileFootage, job: Job, settings: dict[str, Any], outputs: OutputTransaction
    ) -> None:
        super().__init__(footage)
        if len(self.clips) > 1:
            raise SoluneError(f"holds one sequence, not {len(self.clips)}; write to a directory/", path)
        self._path, self._staging_path = path, outputs.add_file(path, resumable=True)
        hasher = FootageHasher()
        self.manifest = job.create_manifest(settings)
        resume_manifest = job.create_manifest(settings | {"footage": hasher.hash_footage(self.clips)})
        self._storage = CompactStorage(outputs.resume(path, resume_manifest), self.manifest)
        self._entry = create_entry(self.clips[0], hasher)
        self.pending = {0: self._storage.find_pending_pairs(self._entry)}

    def write(self, sequence_index: int, pair_index: int, estimate: "Estimate") -> None:
        self._storage.write(self._entry, pair_index, estimate)

    def close(self) -> None:
        self._storage.merge(self._entry, self._staging_path, self._path.parent)
