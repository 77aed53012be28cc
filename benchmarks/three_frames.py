"""Compare three frames with two: errors on generated scenes and on Sintel's triplets.

python -m benchmarks.three_frames [--sintel ROOT]
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import solune
from solune.data.datasets import open_dataset
from solune.data.scenes import SceneSettings
from solune.data.triplets import ACCELERATION, Triplet, generate_triplet
from solune.formats.images import read_image

SCENES = SceneSettings()
HIGH_ACCELERATION = 1.5  # at which consecutive velocities are almost uncorrelated


def generate_triplets(count: int, acceleration: float) -> list[Triplet]:
    return [generate_triplet(SCENES, np.random.default_rng([3, number]), acceleration) for number in range(count)]


def insert_scene_cuts(triplets: list[Triplet]) -> list[Triplet]:
    """Give each scene another one's frame as its previous frame."""
    return [triplet._replace(previous=triplets[number - 1].second) for number, triplet in enumerate(triplets)]


def read_sintel_triplets(root: Path) -> Iterator[tuple[str, Triplet]]:
    for sample in open_dataset("sintel", root).samples:
        number = int(sample.first.stem.removeprefix("frame_"))
        previous = sample.first.with_stem(f"frame_{number - 1:04}")
        if previous.exists():
            first, second = sample.load_sample_pair()
            truth = sample.read_ground_truth(first.shape[:2])
            flow, occluded = truth.flow[:, :, 0], truth.regions["occluded"]
            yield sample.name, Triplet(read_image(previous), first, second, flow, occluded)


def print_errors(title: str, estimator: solune.Estimator, triplets: Iterable[Triplet]) -> None:
    """Print the mean end-point error with two and with three frames, pooled over occluded and over visible pixels."""
    occluded, visible = [], []
    for triplet in triplets:
        flows = [estimator(triplet.first, triplet.second, previous=frame).flow for frame in (None, triplet.previous)]
        errors = np.linalg.norm(np.stack(flows) - triplet.flow, axis=-1)
        occluded.append(errors[:, triplet.occluded])
        visible.append(errors[:, ~triplet.occluded])
    means = [np.concatenate(errors, axis=1).mean(axis=1, dtype=np.float64) for errors in (occluded, visible)]
    cells = [f"{two:.3f} → {three:.3f} ({three / two - 1:+.1%})" for two, three in means]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="lite")
    parser.add_argument("--scenes", type=int, default=64)
    parser.add_argument("--sintel", type=Path, metavar="ROOT")
    args = parser.parse_args()
    estimator = solune.load(args.weights, device="cpu")
    print("| | occluded | visible |\n|---|---|---|")
    for acceleration in (0, ACCELERATION, HIGH_ACCELERATION):
        print_errors(f"acceleration {acceleration}", estimator, generate_triplets(args.scenes, acceleration))
    print_errors("after a cut", estimator, insert_scene_cuts(generate_triplets(args.scenes, ACCELERATION)))
    for name, triplet in read_sintel_triplets(args.sintel) if args.sintel else ():
        print_errors(name, estimator, [triplet])


if __name__ == "__main__":
    main()
