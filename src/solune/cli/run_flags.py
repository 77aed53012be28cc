"""The options that `train` and `study` share, declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any

from solune.cli import options
from solune.cli.console import print_message
from solune.errors import SoluneError
from solune.jobs.options import parse_frames
from solune.torchrun import is_main_process

if TYPE_CHECKING:
    from solune.training import RunOptions

FOOTAGE_OPTION_NAMES = ("frames", "stride", "pairing", "time_axis", "mask")


@dataclass(frozen=True)
class RunFlags:
    """The command-line values of the shared options."""

    data: options.Data = None
    validate: options.Validate = None
    checkpoint_every: options.Interval = 500
    validate_every: options.Interval = 2500
    recompute: options.Recompute = False
    workers: options.Workers = None
    device: options.Device = "auto"
    precision: options.Precision = "auto"
    frames: options.Frames = None
    stride: options.Stride = 1
    pairing: options.Pairing = "auto"
    time_axis: options.TimeAxis = None
    mask: options.Mask = None

    def to_run_options(self) -> "RunOptions":
        """Parse the values, and open the source "footage" if there is one."""
        data_paths = options.parse_named_paths("--data", self.data)
        validation_roots = options.parse_named_paths("--validate", self.validate)
        frames = parse_frames(self.frames)
        for name in FOOTAGE_OPTION_NAMES:
            if getattr(self, name) != getattr(RunFlags, name) and "footage" not in data_paths:
                raise SoluneError(f"`{name}`: has no effect without --data footage=PATH")

        from solune.footage import Footage, open_footage
        from solune.training import RunOptions

        sources: dict[str, str | Footage] = dict(data_paths)
        if "footage" in data_paths:
            sources["footage"] = open_footage(
                data_paths["footage"], frames=frames, stride=self.stride, pairing=self.pairing, time_axis=self.time_axis
            )
        return RunOptions(
            data=sources,
            validation=validation_roots,
            device=self.device,
            precision=self.precision,
            recompute=self.recompute,
            workers=self.workers,
            checkpoint_every=self.checkpoint_every,
            validate_every=self.validate_every,
            on_message=print_message if is_main_process() else lambda text: None,
            mask=self.mask,
        )


def add_run_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `flags` of `command` with the fields of `RunFlags`, so that Typer makes them options."""
    shared_parameters = inspect.signature(RunFlags).parameters
    own_parameters = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "flags"]

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        flags = RunFlags(**{name: arguments.pop(name) for name in shared_parameters})
        command(flags=flags, **arguments)

    parameters = [*own_parameters, *shared_parameters.values()]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
