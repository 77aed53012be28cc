"""The error on generated scenes that are held out from training, with trivial baselines."""

from collections import defaultdict

import numpy as np

from solune.data.scenes import LabeledScene, SceneSettings, generate_labeled_scene
from solune.estimator import Estimator
from solune.networks import Iterations

VALIDATION_SCENES = range(48)
TEST_SCENES = range(48, 348)  # for final results only: never shown in training curves, so they guide no settings
WEISZFELD_ITERATIONS = 50


def generate_holdout_scene(settings: SceneSettings, scene_index: int) -> LabeledScene:
    """Generate a labelled scene that training never samples, with its frames quantized to 8 bits.

    Args:
        settings: The scene generator's settings.
        scene_index: The index that seeds the scene.
    """
    # Training seeds have four entries, with 0 or 1 as the third.
    scene = generate_labeled_scene(settings, np.random.default_rng([0, 0, 2, scene_index]))
    first, second = ((255 * frame).round().astype(np.uint8) for frame in (scene.first, scene.second))
    return scene._replace(first=first, second=second)


def compute_scene_errors(
    estimator: Estimator, settings: SceneSettings, scene_indices: range, iterations: Iterations = None
) -> dict[str, float]:
    """Return the mean end-point error: overall, by visibility, of zero flow, and of each pair's best constant flow.

    Args:
        estimator: The estimator to score.
        settings: The scene generator's settings.
        scene_indices: The held-out scenes to use.
        iterations: The iterations per level, or None for the default.
    """
    totals: defaultdict[str, float] = defaultdict(float)
    pixels: defaultdict[str, int] = defaultdict(int)
    for scene_index in scene_indices:
        scene = generate_holdout_scene(settings, scene_index)
        flow = estimator(scene.first, scene.second, iterations).flow
        errors = np.linalg.norm(flow - scene.flow, axis=-1)
        errors_by_name = {
            "epe": errors,
            "visible": errors[~scene.occluded],
            "occluded": errors[scene.occluded],
            "zero-flow": np.linalg.norm(scene.flow, axis=-1),
            "constant-flow": np.linalg.norm(scene.flow - fit_constant_flow(scene.flow), axis=-1),
        }
        for name, values in errors_by_name.items():
            totals[name] += float(values.sum())
            pixels[name] += values.size
    return {name: totals[name] / count for name, count in pixels.items() if count}


def fit_constant_flow(flow: np.ndarray) -> np.ndarray:
    """Return the vector with the minimum mean end-point error: the geometric median, by Weiszfeld's iteration.

    Args:
        flow: H×W×2 flow.

    >>> fit_constant_flow(np.array([[[3.0, 1.0], [3.0, 1.0], [40.0, 0.0]]])).round(2)
    array([3., 1.])
    """
    vectors = (flow[..., 0] + 1j * flow[..., 1]).ravel()  # as complex numbers, whose absolute value is a length
    median = vectors.mean()
    for _ in range(WEISZFELD_ITERATIONS):
        weights = 1 / np.maximum(np.abs(vectors - median), 1e-6)
        median = (weights * vectors).sum() / weights.sum()
    return np.array([median.real, median.imag])
