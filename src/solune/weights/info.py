"""Metadata of a set of weights."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WeightsInfo:
    """Metadata of a set of weights. The first four fields are saved with them.

    Attributes:
        architecture: The network's name in `solune.networks.build`.
        recipe: The training settings, as JSON text.
        training_data: Credits for the training data.
        licence: The terms of use.
        origin: A human-readable description of the file that was read.
        sha256: The hash of that file.
    """

    architecture: str
    recipe: str = ""
    training_data: str = ""
    licence: str = ""
    origin: str = ""
    sha256: str = ""
