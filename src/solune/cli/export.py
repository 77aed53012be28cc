"""`solune export`: write a network as ONNX."""

import os
from pathlib import Path
from typing import Annotated

import typer

from solune.cli.console import print_message, show_progress_bar
from solune.cli.options import Iterations, Overwrite, Weights, parse_size
from solune.errors import SoluneError
from solune.jobs.options import parse_iterations


def export(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL.onnx", help="The file to write.")],
    size: Annotated[
        str | None, typer.Option(metavar="HxW", help="One height and width, such as 436x1024. Default: any size.")
    ] = None,
    largest: Annotated[
        int | None, typer.Option(metavar="PX", min=1, help="The longest side that lite is to take. Default: 4096.")
    ] = None,
    weights: Weights = "lite",
    iterations: Iterations = None,
    hold_still: Annotated[bool, typer.Option(help="Zero the flow in static regions.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Write ONNX for any batch and frame size, or for one, and check it against PyTorch in ONNX Runtime."""
    input_size = parse_size(size)
    if output.suffix.lower() != ".onnx":
        raise SoluneError(f"{output}: expected a name that ends in .onnx")
    iteration_counts = parse_iterations(iterations)

    from solune.export import export_onnx, resolve_max_side
    from solune.formats.pixels import check_size
    from solune.jobs.outputs import check_outputs
    from solune.weights import read_weights

    if input_size:
        check_size(*input_size, "--size")
    check_outputs([output], [weights] if os.path.isfile(weights) else [], overwrite)  # noqa: PTH113 (a URL)
    network, info = read_weights(weights)
    with show_progress_bar(f"Exporting {info.architecture}", None):
        difference = export_onnx(
            output, network, info, input_size, iteration_counts, largest=largest, hold_still=hold_still
        )
    if input_size:
        size_description = f"{input_size[0]} high and {input_size[1]} wide"
    elif limit := resolve_max_side(network, input_size, largest):
        size_description = f"of any size up to {limit:,} px a side"
    else:
        size_description = "of any size"
    print_message(
        f"Wrote {output}: {info.architecture} for frames {size_description}. "
        f"In ONNX Runtime its flow is within {difference:.1e} px of PyTorch's on average."
    )
