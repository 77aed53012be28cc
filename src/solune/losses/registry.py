"""Custom loss terms, registered by a program or declared as entry points by an installed package."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from pydantic import NonNegativeFloat
from torch import Tensor

from solune.errors import SoluneError
from solune.networks import Prediction
from solune.registry import Registry
from solune.settings import RampedLossSettings, UnitInterval

# The metrics that every run logs. A custom term is logged under its own name, so it cannot use one of these.
RESERVED_METRIC_NAMES = (
    "loss",
    "census",
    "brightness",
    "smoothness",
    "self_supervision",
    "slow_motion",
    "labels",
    "visible",
    "flow",
    "skipped",
    "rate",
)


class LossInputs(NamedTuple):
    """The inputs of a term. A batch of N holds every pair of a loss group forward, then every pair backward."""

    prediction: Prediction  # `flow` is N×2×H×W in pixels; `estimates` has every iteration's
    frame1: Tensor  # N×3×H×W in [0, 1], without photometric augmentation
    frame2: Tensor
    visible: Tensor  # N×1×H×W: 1 where the final flow's target is in bounds and not occluded
    known: Tensor  # N×1×H×W: 1 where a pixel and that target have data and are not masked


class LossTerm(RampedLossSettings):
    """A term of the objective. Its fields are its options, which a recipe sets in `loss.terms.NAME`."""

    name: ClassVar[str]  # the key in recipes, and the name of the logged metric

    weight: NonNegativeFloat = 1
    ramp: UnitInterval = 0

    @abstractmethod
    def __call__(self, inputs: LossInputs) -> Tensor:
        """Return the unweighted term for `inputs`, as a scalar."""


LOSS_TERMS = Registry(
    LossTerm, "name", "solune.losses", noun="loss term", decorator="solune.losses.registry.register_loss"
)


def register_loss[Term: type[LossTerm]](term: Term) -> Term:
    """Register a loss term, so that recipes can refer to it by its `name`.

    Args:
        term: A subclass of `LossTerm`.

    Returns:
        `term`, so that this function can be used as a decorator.

    Raises:
        SoluneError: If `term` does not define `__call__`, or its name is already in use.

    >>> from solune.training import read_recipe
    >>> @register_loss
    ... class Level(LossTerm):
    ...     name = "level"
    ...     power: float = 2
    ...
    ...     def __call__(self, inputs):
    ...         vertical = inputs.prediction.flow[:, 1:]
    ...         return (inputs.known * vertical.abs() ** self.power).mean()
    >>> recipe = read_recipe("lite", ["loss.terms.level={weight=0.1, power=1}"])
    >>> recipe.stages["scenes"].loss.terms["level"]
    Level(weight=0.1, start=0, ramp=0, power=1.0)
    >>> del LOSS_TERMS["level"]  # unregisters it

    The command line, and any program that has not imported the class, finds it through an entry point in its package's
    pyproject.toml, with or without this decorator:

        [project.entry-points."solune.losses"]
        level = "my_package.losses:Level"
    """
    LOSS_TERMS.add(term)
    _check_loss_class(term)
    return term


def get_loss_class(name: str) -> type[LossTerm]:
    """Return the loss term class that is registered, or declared as an entry point, under `name`."""
    term = LOSS_TERMS.find(name)
    _check_loss_class(term)
    return term


def _check_loss_class(term: type[LossTerm]) -> None:
    if term.__abstractmethods__:
        raise SoluneError(f"the loss term {term.name!r} must define `__call__`")
    if term.name in RESERVED_METRIC_NAMES:
        raise SoluneError(f"the loss term name {term.name!r} is reserved for a built-in metric; choose another name")
