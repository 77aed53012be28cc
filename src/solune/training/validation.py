"""Validation during training, against ground truth that the losses never use."""

from collections.abc import Mapping

from solune.data.datasets import Dataset
from solune.estimator import Estimator
from solune.evaluation import evaluate
from solune.evaluation.scenes import VALIDATION_SCENES, compute_scene_errors
from solune.training.recipe import Stage


def compute_validation_metrics(estimator: Estimator, datasets: Mapping[str, Dataset], stage: Stage) -> dict[str, float]:
    """Return the validation metrics by their TensorBoard tags.

    Args:
        estimator: The current weights.
        datasets: Labeled data sets by name, each evaluated with its own protocol.
        stage: If it trains on generated scenes, held-out scenes are evaluated at its size and iterations.
    """
    errors = compute_scene_errors(estimator, stage.scenes, VALIDATION_SCENES, stage.iterations) if stage.scenes else {}
    metrics = {f"scenes/{name}": error for name, error in errors.items()}
    for name, dataset in datasets.items():
        metrics |= {f"{name}/{key}": value for key, value in evaluate(estimator, dataset).summary().items()}
    return metrics
