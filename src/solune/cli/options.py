"""The Typer annotations of options that several commands have, and the parsers of their text."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from solune import pairing_modes
from solune.errors import SoluneError, check_positive
from solune.jobs import options as job_options


def create_typer_option(name: str) -> Any:
    """Return the Typer option for the field `name` of `JobOptions`."""
    option = job_options.OPTIONS[name]
    flags = ["--overwrite"] if name == "overwrite" else []  # any other bool also gets --no-NAME
    return typer.Option(*flags, metavar=option.metavar, help=option.help)


def _check_positive(parameter: typer.CallbackParam, value: float | None) -> float | None:
    check_positive(str(parameter.name), value)
    return value


# For commands that take only some of the job options. `job_command` adds all of them.
Frames = Annotated[str | None, create_typer_option("frames")]
Stride = Annotated[int, create_typer_option("stride")]
Pairing = Annotated[pairing_modes.Pairing, create_typer_option("pairing")]
TimeAxis = Annotated[str | None, create_typer_option("time_axis")]
Mask = Annotated[Path | None, create_typer_option("mask")]
Polish = Annotated[bool, create_typer_option("polish")]
Weights = Annotated[str, create_typer_option("weights")]
Iterations = Annotated[str | None, create_typer_option("iterations")]
Device = Annotated[str, create_typer_option("device")]
Precision = Annotated[job_options.Precision, create_typer_option("precision")]
Overwrite = Annotated[bool, create_typer_option("overwrite")]

Sources = Annotated[
    list[str],
    typer.Argument(metavar="FOOTAGE...", help="Two images, or videos, directories, patterns and TIFF stacks."),
]
Radius = Annotated[
    float | None, typer.Option(metavar="PX", callback=_check_positive, help="The flow magnitude that gets full color.")
]
Fps = Annotated[
    float | None,
    typer.Option(metavar="RATE", min=0.01, max=1000, help="A video's frame rate, if not the source's."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of the recipe.")
]

Data = Annotated[list[str] | None, typer.Option(metavar="NAME=PATH", help="The path of a data source of the recipe.")]
Validate = Annotated[
    list[str] | None, typer.Option(metavar="DATASET=ROOT", help="A labelled set to validate on during training.")
]
Steps = Annotated[int | None, typer.Option(metavar="N", help="Rescale the whole schedule to N steps.")]
Interval = Annotated[int, typer.Option(metavar="N", min=1, help="In steps.")]
Recompute = Annotated[
    bool, typer.Option("--recompute", help="Recompute activations in the backward pass, to save memory.")
]
Workers = Annotated[int | None, typer.Option(metavar="N", min=0, help="The number of data loader processes.")]


def parse_named_paths(option: str, entries: list[str] | None) -> dict[str, str]:
    """Parse the NAME=PATH `entries` of `option` into a path for each name."""
    paths = {}
    for entry in entries or ():
        name, _, path = entry.partition("=")
        if not path or name in paths:
            raise SoluneError(f"{option}: expected NAME=PATH, once for each name, got {entry!r}")
        paths[name] = str(Path(path).expanduser())  # no shell expands a ~ after "="
    return paths


def parse_size(text: str | None) -> tuple[int, int] | None:
    """Parse `text` of the form HEIGHTxWIDTH."""
    if text is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,8})[xX×]([1-9]\d{0,8})", text)
    if match is None:
        raise SoluneError(f"--size: expected HEIGHTxWIDTH such as 436x1024, got {text!r}")
    return int(match[1]), int(match[2])
