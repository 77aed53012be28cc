"""Flow estimation on tensors. The estimator, evaluation and export all run `Predictor`."""

from solune.inference.polish import polish_flow
from solune.inference.predictor import Encoding, Predictor

__all__ = ["Encoding", "Predictor", "polish_flow"]
