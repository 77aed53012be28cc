"""Flow for a test split, in the form that its benchmark takes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np

from solune.data.datasets import Dataset
from solune.errors import SoluneError
from solune.estimator import Estimator
from solune.evaluation.protocol import choose_protocol, group_warm_start_chains, predict_pairs
from solune.evaluation.rescaling import Size
from solune.files import PathLike, write_atomically
from solune.formats.flow import write_flow
from solune.networks import Iterations

INCOMPLETE_MARKER = "INCOMPLETE.txt"
_KITTI_RANGE = (-512, 512 - 1 / 64)  # px: the range of 16 bits in steps of 1/64

NamedFlows = Iterator[tuple[str, np.ndarray]]  # each pair's name and H×W×2 flow


def write_submission(
    estimator: Estimator,
    dataset: Dataset,
    output: PathLike,
    iterations: Iterations = None,
    *,
    warm_start: bool | None = None,
    size: Size = None,
    hold_still: bool | None = None,
    overwrite: bool = False,
    advance: Callable[[], None] = lambda: None,
) -> Path:
    """Write the flow of a test split as Sintel's directory or KITTI's zip file.

    An incomplete submission contains `INCOMPLETE.txt`.

    Args:
        estimator: The estimator to run.
        dataset: The test split of Sintel or KITTI.
        output: The output directory or, for KITTI, a path that ends in ".zip".
        iterations: The iterations per level, or None for the protocol's.
        warm_start: Whether to initialize each pair from the previous flow, or None for the protocol's choice.
        size: The (H, W) of the network's input, "smurf" for SMURF's, or None for the frames' size.
        hold_still: Whether to zero the flow in static regions. By default this is off for the paper's networks.
        overwrite: Whether to replace an existing zip file. A Sintel submission is never replaced.
        advance: A progress callback, called after each pair.

    Returns:
        The path of the directory or zip file.

    Raises:
        SoluneError: If `dataset` is not a test split, or the output exists.
    """
    if dataset.split != "test":
        raise SoluneError(f"a submission is made from the test split of Sintel or KITTI, not {dataset.split!r}")
    protocol = choose_protocol(estimator, dataset, iterations, warm_start, size=size, hold_still=hold_still)

    def generate_flows() -> NamedFlows:
        for result in predict_pairs(estimator, group_warm_start_chains(dataset.samples, protocol), protocol):
            yield result.sample.name, result.flow.cpu().numpy()
            advance()

    if dataset.name == "sintel":
        return _write_sintel(dataset, generate_flows(), Path(output))
    return _write_kitti(dataset, generate_flows(), Path(output), overwrite)


def describe_missing_pairs(dataset: Dataset) -> str:
    """Return a sentence with the pair counts of a partial test set.

    Args:
        dataset: The test split.
    """
    return f"Incomplete: the test set lacks pairs ({'; '.join(part.coverage for part in dataset.parts)})."


def _write_sintel(dataset: Dataset, named_flows: NamedFlows, output: Path) -> Path:
    # Files of an earlier run would be indistinguishable from this run's.
    if output.is_file() or any((output / part.name).exists() for part in dataset.parts):
        raise SoluneError("is a file or already holds a submission; name a new directory", output)
    with write_atomically(output / INCOMPLETE_MARKER) as marker:
        marker.write_text("Incomplete: the run did not finish.\n")
    for name, flow in named_flows:
        write_flow(output / f"{name}.flo", flow)
    if dataset.complete:
        (output / INCOMPLETE_MARKER).unlink()
    else:
        (output / INCOMPLETE_MARKER).write_text(describe_missing_pairs(dataset) + "\n")
    return output


def _write_kitti(dataset: Dataset, named_flows: NamedFlows, output: Path, overwrite: bool) -> Path:
    if output.suffix.lower() != ".zip":
        output /= f"{dataset.name}.zip"
    if output.exists() and not overwrite:
        raise SoluneError("exists; choose another output, or pass `overwrite` to replace it", output)
    archive_directory = "flow/" if dataset.name == "kitti2015" else ""
    with (
        write_atomically(output) as temporary_path,
        ZipFile(temporary_path, "w") as archive,
        TemporaryDirectory() as temporary_directory,
    ):
        png_path = Path(temporary_directory) / "flow.png"
        for name, flow in named_flows:
            write_flow(png_path, flow.clip(*_KITTI_RANGE))  # the benchmark requires dense flow
            archive.write(png_path, f"{archive_directory}{name}.png")
        if not dataset.complete:
            archive.writestr(INCOMPLETE_MARKER, describe_missing_pairs(dataset) + "\n")
    return output
