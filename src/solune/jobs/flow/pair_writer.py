"""The results of a single pair, in the file that the user named."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from solune.errors import SoluneError
from solune.footage.discovery import MANIFEST_NAME
from solune.footage.file_footage import FileFootage
from solune.jobs.flow.field_files import get_extra_fields, get_field_suffix, write_fields
from solune.jobs.flow.writer import FlowWriter
from solune.jobs.job import Job
from solune.jobs.outputs import OutputTransaction
from solune.visualization.color import compute_color_radius

if TYPE_CHECKING:
    from solune.estimator import Estimate


class PairWriter(FlowWriter):
    """Writes `out.flo`, and each extra field beside it, such as `out_backward.flo` and `out_occlusion.png`."""

    def __init__(
        self, path: Path, footage: FileFootage, job: Job, settings: dict[str, Any], outputs: OutputTransaction
    ) -> None:
        super().__init__(footage)
        if len(footage) != 1:
            raise SoluneError(
                f"one file cannot hold {len(footage)} pairs; write to a directory/ or a video, or use `frames`", path
            )
        if path.with_name(MANIFEST_NAME).exists():
            raise SoluneError("its directory holds the results of another run; choose another output", path)
        self._paths = {"flow": outputs.add_file(path)}
        for field in get_extra_fields(settings):
            name = f"{path.stem}_{field}{get_field_suffix(field, path.suffix)}"
            self._paths[field] = outputs.add_file(path.with_name(name))
        self.manifest = job.create_manifest(settings)

    def write(self, sequence_index: int, pair_index: int, estimate: "Estimate") -> None:
        if self.manifest.settings["--format"] == "color" and self.manifest.radius is None:
            self.manifest.radius = compute_color_radius(estimate.flow)
        write_fields(self._paths, estimate, self.manifest.radius)
