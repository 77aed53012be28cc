"""Saving and loading weights: solune's own files, third-party checkpoints and downloads."""

from solune.weights.importer import import_state_dict
from solune.weights.info import WeightsInfo
from solune.weights.reading import WEIGHTS_NAMES, read_weights
from solune.weights.storage import save_weights

__all__ = ["WEIGHTS_NAMES", "WeightsInfo", "import_state_dict", "read_weights", "save_weights"]
