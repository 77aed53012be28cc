"""The base classes and field types of the tables in a recipe."""

from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError


def _check_ordered[Number: (int, float)](bounds: tuple[Number, Number]) -> tuple[Number, Number]:
    if bounds[0] > bounds[1]:
        raise ValueError("expected [low, high]")
    return bounds


UnitInterval = Annotated[float, Field(ge=0, le=1)]
type Range[Number: (int, float)] = Annotated[tuple[Number, Number], AfterValidator(_check_ordered)]


class Settings(BaseModel):
    """A typed, immutable table. An unknown key is a validation error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RampedLossSettings(Settings):
    """The settings of a loss term whose weight has a linear warm-up.

    >>> term = RampedLossSettings(weight=2, start=0.5, ramp=0.25)
    >>> [term.get_weight(progress) for progress in (0.25, 0.625, 1)]
    [0.0, 1.0, 2.0]
    """

    weight: NonNegativeFloat = 0
    start: UnitInterval = 0  # fraction of the stage before which the weight is 0
    ramp: UnitInterval = 0.1  # fraction of the stage over which it then rises to `weight`

    def get_weight(self, progress: float) -> float:
        """Return the weight at `progress`, the completed fraction of the stage."""
        if progress < self.start:
            return 0.0
        factor = min(1, (progress - self.start) / self.ramp) if self.ramp else 1
        return self.weight * factor


def format_validation_error(error: ValidationError, settings_class: type[Settings]) -> str:
    """Format a validation error as one line.

    Args:
        error: The error that pydantic raised.
        settings_class: The class that was validated, whose fields are listed for an unknown key.

    Returns:
        The invalid key, with the expected and the actual value.
    """
    # A misspelled key also causes a "missing" error for the correct key, so report the unknown key first.
    detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    key = ".".join(map(str, detail["loc"]))
    if detail["type"] == "missing":
        return f"{key} is missing"
    if detail["type"] == "extra_forbidden":
        table: Any = settings_class
        for name in detail["loc"][:-1]:
            is_dictionary = bool(get_args(table))
            table = get_args(table)[1] if is_dictionary else table.model_fields[name].annotation
        return f"unknown key {key}: expected one of {', '.join(table.model_fields)}"
    message = detail["msg"].removeprefix("Value error, ")
    if not isinstance(detail["input"], dict) and repr(detail["input"]) not in message:
        message += f", got {detail['input']!r}"
    return f"{key}: {message}" if key else message
