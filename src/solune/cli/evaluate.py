"""`solune evaluate`: score weights on a labelled dataset."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from solune.cli.console import print_message, show_progress_bar
from solune.cli.options import Device, Iterations, Overwrite, Pairing, Polish, Precision, TimeAxis, parse_size
from solune.errors import SoluneError
from solune.files import write_atomically
from solune.jobs.options import parse_iterations

_DATASET_HELP = "chairs, sintel, sintel-clean, sintel-final, kitti2015, kitti2012, middlebury, spring or folder."

Root = Annotated[Path, typer.Argument(metavar="ROOT", help="The dataset's root directory.")]
WarmStart = Annotated[
    bool | None, typer.Option(help="Start each pair from the previous one's flow. Default: on Sintel alone.")
]
HoldStill = Annotated[
    bool | None, typer.Option(help="Zero the flow in static regions. Default: off for the paper's networks.")
]
Size = Annotated[
    str | None,
    typer.Option(
        metavar="HxW", help="Run networks on frames of this size, or 'smurf' for SMURF's. Default: their own."
    ),
]
Methods = Annotated[
    list[str] | None,
    typer.Option(metavar="W", help="A name (default: lite), a file, a URL, dis or farneback. Several give one table."),
]


def evaluate(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help=_DATASET_HELP)],
    root: Root,
    weights: Methods = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the full report here.")] = None,
    split: Annotated[str | None, typer.Option(help="For Chairs: validation (the default), training or all.")] = None,
    iterations: Iterations = None,
    warm_start: WarmStart = None,
    size: Size = None,
    hold_still: HoldStill = None,
    polish: Polish = False,
    curve: Annotated[
        bool | None, typer.Option(help="Also score the estimate of every iteration. Default: for a single network.")
    ] = None,
    device: Device = "auto",
    precision: Precision = "fp32",
    pairing: Pairing = "auto",
    time_axis: TimeAxis = None,
    overwrite: Overwrite = False,
) -> None:
    """Score weights on a labelled dataset, under the paper's protocol."""
    from solune import distributed, evaluation
    from solune.data.datasets import open_dataset
    from solune.jobs.outputs import check_outputs

    iteration_counts = parse_iterations(iterations)
    input_size = parse_evaluation_size(size)
    names = weights or ["lite"]
    if curve and len(names) > 1:
        raise SoluneError("--curve: a table of several --weights has no curves; evaluate them one by one")
    if json and (json.is_dir() or (json.is_file() and json.suffix.lower() != ".json")):
        raise SoluneError(f"--json: {json} exists and is not a .json file")
    check_outputs([json] if json else [], inputs=[], overwrite=overwrite)
    if dataset != "folder" and (pairing != "auto" or time_axis):
        raise SoluneError(f"--pairing and --time-axis are for 'folder': {dataset} has a layout of its own")
    options = {"pairing": pairing, "time_axis": time_axis} if dataset == "folder" else {}
    opened_dataset = open_dataset(dataset, root, split, **options)
    with distributed.join_process_group(device):
        is_main_rank = distributed.get_rank() == 0
        methods = evaluation.load_methods(names, device, precision)
        with write_atomically(json) if json and is_main_rank else nullcontext() as temporary_path:
            with show_progress_bar(dataset, len(opened_dataset) * len(methods), shown=is_main_rank) as advance:
                result: evaluation.Report | evaluation.Comparison
                settings: dict[str, Any] = {
                    "warm_start": warm_start,
                    "polish": polish,
                    "size": input_size,
                    "hold_still": hold_still,
                    "advance": advance,
                }
                if len(methods) > 1:
                    result = evaluation.compare(methods, opened_dataset, iteration_counts, **settings)
                else:
                    (method,) = methods.values()
                    result = evaluation.evaluate(
                        method, opened_dataset, iteration_counts, curve=curve is not False, **settings
                    )
            if temporary_path:
                temporary_path.write_text(result.to_json())
    if is_main_rank:
        print_message(str(result))


def parse_evaluation_size(text: str | None) -> tuple[int, int] | Literal["smurf"] | None:
    return "smurf" if text and text.lower() == "smurf" else parse_size(text)
