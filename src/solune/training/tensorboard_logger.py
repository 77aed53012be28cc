"""Logging a run's metrics and flow images for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from solune.distributed import get_rank
from solune.errors import require_extra
from solune.files import translate_write_errors
from solune.visualization.color import colorize


class TensorBoardLogger:
    """A `SummaryWriter` on rank 0 only. It is flushed after each entry, so that a write error ends the run.

    Args:
        directory: The directory of the event files.
        step: The step that the run resumes from. TensorBoard discards the entries of a killed run after it.
    """

    def __init__(self, directory: Path, step: int) -> None:
        self.directory = directory
        with require_extra("train"), translate_write_errors(directory):
            import tensorboard  # noqa: F401 (PyTorch's own import error does not name the package)
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(directory, purge_step=step + 1) if get_rank() == 0 else None

    def log_metrics(self, step: int, prefix: str, metrics: Mapping[str, float]) -> None:
        """Log each of the `metrics` at `step`, with the tag `prefix`/NAME."""
        if self._writer:
            with translate_write_errors(self.directory):
                for name, value in metrics.items():
                    self._writer.add_scalar(f"{prefix}/{name}", value, step)
                self._writer.flush()

    def log_flow_image(self, step: int, frame: Tensor, flow: Tensor) -> None:
        """Log a 3×H×W `frame` beside its color-coded 2×H×W `flow` at `step`."""
        if self._writer:
            pixels, vectors = (tensor.permute(1, 2, 0).nan_to_num(0, 0, 0).cpu().numpy() for tensor in (frame, flow))
            image = np.hstack([(255 * pixels).astype(np.uint8), colorize(vectors)])
            with translate_write_errors(self.directory):
                self._writer.add_image("flow", image, step, dataformats="HWC")
                self._writer.flush()

    def close(self) -> None:
        """Stop the writer's thread."""
        if self._writer:
            with translate_write_errors(self.directory):
                self._writer.close()
