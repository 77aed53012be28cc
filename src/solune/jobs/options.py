"""The options of every job over footage. To add one, add a field to `JobOptions`: nothing else lists them.

The command line imports this module, so it must import neither NumPy nor PyTorch.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from solune.errors import SoluneError
from solune.pairing_modes import PAIRING_HELP, Pairing

if TYPE_CHECKING:
    from solune.estimator import Estimator
    from solune.files import PathLike

Precision = Literal["auto", "fp32", "bf16", "fp16"]
MessageCallback = Callable[[str], None]
ProgressCallback = Callable[[int, int], None]  # (completed count, total count)


@dataclass(frozen=True)
class Option:
    """The declaration of a shared option."""

    default: Any
    help: str
    cli_type: Any = None  # the type on the command line; None for an option that only Python has
    metavar: str | None = None
    parse: Callable[[str | None], Any] | None = None  # converts the text from the command line
    is_setting: bool = False  # whether the manifest stores the value, so that a run with another value cannot resume


def parse_frames(text: str | None) -> slice | None:
    """Parse `text` of the form START:STOP, where either bound is optional.

    >>> parse_frames("10:"), format_frames(slice(10, None))
    (slice(10, None, None), '10:')
    """
    if text is None:
        return None
    match = re.fullmatch(r"(-?\d+)?:(-?\d+)?", text)
    if match is None:
        raise SoluneError(f"`frames`: expected START:STOP such as 10:50, 10: or :50, got {text!r}")
    return slice(*(int(bound) if bound else None for bound in match.groups()))


def format_frames(frames: slice) -> str:
    """Format `frames` as START:STOP, or START:STOP:STEP if it has a step."""
    bounds = [frames.start, frames.stop] if frames.step is None else [frames.start, frames.stop, frames.step]
    return ":".join("" if bound is None else str(bound) for bound in bounds)


def parse_iterations(text: str | None) -> tuple[int, ...] | None:
    """Parse `text` of comma-separated counts. The network checks that there is one count for each of its scales."""
    if text is None:
        return None
    if not re.fullmatch(r" *\d+ *(, *\d+ *)*", text):
        raise SoluneError(f"`iterations`: expected whole numbers such as 12 or 8,8,4, got {text!r}")
    return tuple(int(count) for count in text.split(","))


class JobOptions(TypedDict, total=False):
    """The keyword arguments that `write_results`, `measure`, `write_tracks`, `write_registered` and `write_view` share.

    In Python, `frames` is a slice, `mask` may be an array, and `weights` may be a loaded `Estimator`, which keeps its
    own device and precision, and its own `hold_still` unless the caller or the command sets that.
    """

    frames: Annotated[
        slice | None,
        Option(None, "Only these frames of each sequence, as a Python slice.", str, "START:STOP", parse_frames, True),
    ]
    stride: Annotated[int, Option(1, "Take every Nth frame.", int, "N", is_setting=True)]
    pairing: Annotated[str, Option("auto", PAIRING_HELP, Pairing, is_setting=True)]
    time_axis: Annotated[
        str | None,
        Option(None, "The axis of a stack, or the number in the names, that is time.", str, "AXIS", is_setting=True),
    ]
    sequence: Annotated[str | None, Option(None, "Only the sequence with this name.", str, "NAME")]
    mask: Annotated[Any, Option(None, "An image of the frames' size, not black where to ignore them.", Path, "IMAGE")]
    scale: Annotated[
        float, Option(1.0, "Resize frames for the network; vectors keep their units.", float, "S", is_setting=True)
    ]
    polish: Annotated[
        bool, Option(False, "Refine the flow to a fraction of a pixel, with Lucas-Kanade steps.", bool, is_setting=True)
    ]
    hold_still: Annotated[
        bool, Option(True, "Set the flow to zero where the scene is likely to be static.", bool, is_setting=True)
    ]
    weights: Annotated["PathLike | Estimator", Option("lite", "A bundled or released name, a file or a URL.", str, "W")]
    iterations: Annotated[
        int | Sequence[int] | None,
        Option(None, "Iterations per scale, coarsest first, such as 12 or 8,8,4.", str, "N[,N...]", parse_iterations),
    ]
    device: Annotated[str, Option("auto", "auto, cpu, cuda, cuda:1, mps ...", str, "D")]
    precision: Annotated[str, Option("auto", "auto takes a 16-bit type where it is faster.", Precision)]
    overwrite: Annotated[bool, Option(False, "Replace existing output files, and discard other unfinished work.", bool)]
    on_message: Annotated[MessageCallback | None, Option(None, "Called with each line of status text.")]
    on_progress: Annotated[ProgressCallback | None, Option(None, "Called with the completed and the total count.")]


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in JobOptions.__annotations__.items()}


def format_flag(name: str) -> str:
    """Return the command-line spelling of the keyword argument `name`.

    >>> format_flag("time_axis")
    '--time-axis'
    """
    return f"--{name.replace('_', '-')}"
