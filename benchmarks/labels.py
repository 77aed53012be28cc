"""Score SMURF's labels from three frames against the two-frame flow, on generated scenes. See docs/baselines.md."""

import argparse
import time

import numpy as np

from solune import load
from solune.data.scenes import SceneSettings
from solune.data.triplets import generate_triplet
from solune.losses.labels import LabelSettings
from solune.study.table import format_markdown_table
from solune.training.pseudo_labels import compute_three_frame_label

SCENES = SceneSettings(size=(64, 96), motion=(4, 10), layers=(1, 5))  # as in docs/evidence.md


def build_label_table(weights: str, scene_count: int, fit_steps: int) -> list[str]:
    """Score both methods on the pixels that have a label."""
    estimator = load(weights, "cpu", "fp32")
    estimator.predictor.hold_still = False  # as in training
    two_frame_errors, three_frame_errors, occluded = [], [], []
    for seed in range(scene_count):
        scene = generate_triplet(SCENES, np.random.default_rng(seed))
        frames = (scene.previous, scene.first, scene.second)
        label = compute_three_frame_label(estimator.predictor, frames, LabelSettings(fit_steps=fit_steps))
        two_frame_errors.append(np.linalg.norm(estimator(scene.first, scene.second).flow - scene.flow, axis=-1))
        three_frame_errors.append(np.linalg.norm(label - scene.flow, axis=-1))
        occluded.append(scene.occluded)
    has_label = np.isfinite(three_frame_errors)
    rows = [["pixels", "with a label", "two frames", "three frames"]]
    for name, region in (("occluded", np.array(occluded)), ("visible", ~np.array(occluded))):
        errors = (np.array(error)[region & has_label].mean() for error in (two_frame_errors, three_frame_errors))
        rows.append([name, f"{100 * has_label[region].mean():.1f} %", *(f"{error:.3f}" for error in errors)])
    return format_markdown_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.labels", description=__doc__)
    parser.add_argument("--weights", default="lite")
    parser.add_argument("--scenes", type=int, default=16)
    parser.add_argument("--fit-steps", type=int, default=LabelSettings().fit_steps)
    arguments = parser.parse_args()
    start_time = time.process_time()
    print(*build_label_table(arguments.weights, arguments.scenes, arguments.fit_steps), sep="\n")
    print(f"{(time.process_time() - start_time) / arguments.scenes:.1f} CPU-seconds a scene")


if __name__ == "__main__":
    main()
