"""The accuracy figures of the manual, on a directory of labelled pairs.

python -m benchmarks.accuracy DIRECTORY [--weights W] [--polish] [--occlusion] [--adapt MINUTES]

DIRECTORY holds any of sintel/, kitti2012/, kitti2015/, middlebury/ and chairs/ in their official layouts, whole or in
part, and piv/ with flow files beside its frames.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import solune
from solune.data.datasets import Sample, open_dataset
from solune.evaluation.classical import estimate_dis_flow
from solune.footage import Footage
from solune.footage.sequences import FrameSequence

Method = Callable[[np.ndarray, np.ndarray], np.ndarray]

PARTICLES = "particle images"  # not part of the score, which is for natural images
# Each set's parts: the layout's name, its directory and its split.
SETS = {
    "Sintel clean": [("sintel-clean", "sintel", None)],
    "Sintel final": [("sintel-final", "sintel", None)],
    "KITTI": [("kitti2012", "kitti2012", None), ("kitti2015", "kitti2015", None)],
    "Middlebury": [("middlebury", "middlebury", None)],
    "FlyingChairs": [("chairs", "chairs", "all")],
    PARTICLES: [("folder", "piv", None)],
}
DROPPED_FRACTION = 0.2  # of the pixels with the lowest confidence


def open_sets(directory: Path) -> dict[str, list[Sample]]:
    sets: dict[str, list[Sample]] = {}
    for name, parts in SETS.items():
        for layout, subdirectory, split in parts:
            if (directory / subdirectory).is_dir():
                sets.setdefault(name, []).extend(open_dataset(layout, directory / subdirectory, split).samples)
    return sets


def compute_pixel_errors(flow: np.ndarray, sample: Sample) -> np.ndarray:
    """Return the end-point error, H×W, with NaN where there is no label."""
    truth = sample.read_ground_truth(flow.shape[:2]).flow[:, :, 0]
    return np.linalg.norm(flow - truth, axis=-1)


def compute_pair_errors(method: Method, samples: list[Sample]) -> np.ndarray:
    return np.array(
        [np.nanmean(compute_pixel_errors(method(*sample.read_frames()), sample)) for sample in samples], float
    )


def compute_score(errors: dict[str, np.ndarray], dis_errors: dict[str, np.ndarray]) -> float:
    """Return the geometric mean, over pairs and then over the sets of natural images, of `errors` over DIS's."""
    return geometric_mean(geometric_mean(errors[name] / dis_errors[name]) for name in errors if name != PARTICLES)


def make_flow_function(estimator: solune.Estimator, polish: bool = False) -> Method:
    return lambda first, second: estimator(first, second, polish=polish).flow


def adapt_to_samples(weights: str, samples: list[Sample], minutes: float) -> solune.Estimator:
    """Adapt to the samples' own frames. No label is read."""
    sequences = [FrameSequence([sample.first, sample.second], range(2)) for sample in samples]
    footage = Footage(sequences, [sample.name for sample in samples])
    with tempfile.TemporaryDirectory() as directory:
        result = solune.adapt(footage, Path(directory, "adapted.safetensors"), minutes=minutes, weights=weights)
        return solune.load(result.weights)


def format_change(before: np.ndarray, after: np.ndarray) -> str:
    """Format the mean of `after`, its geometric mean change from `before`, and the worst pair's change."""
    ratios = after / before
    return f"{after.mean():.3f} ({geometric_mean(ratios) - 1:+.1%}, worst pair {ratios.max() - 1:+.1%})"


def print_scores(sets: dict[str, list[Sample]], weights: str, polish: bool, minutes: float | None) -> None:
    estimator = solune.load(weights)
    natural_ratios = []
    for name, samples in sets.items():
        errors, dis_errors = (
            compute_pair_errors(make_flow_function(estimator), samples),
            compute_pair_errors(estimate_dis_flow, samples),
        )
        ratio = geometric_mean(errors / dis_errors)
        if name != PARTICLES:
            natural_ratios.append(ratio)
        cells = [
            f"{name}: {len(samples)} pairs",
            f"{errors.mean():.3f}",
            f"DIS {dis_errors.mean():.3f}",
            f"ratio {ratio:.3f}",
        ]
        if polish:
            cells.append(
                "polished "
                + format_change(errors, compute_pair_errors(make_flow_function(estimator, polish=True), samples))
            )
        if minutes:
            cells.append(
                "adapted "
                + format_change(
                    errors,
                    compute_pair_errors(make_flow_function(adapt_to_samples(weights, samples, minutes)), samples),
                )
            )
        print(" | ".join(cells), flush=True)
    if natural_ratios:
        print(f"score {geometric_mean(natural_ratios):.3f}")


def print_reliability(samples: list[Sample], weights: str) -> None:
    """Print how well confidence ranks the errors, and the occlusion mask's precision and recall."""
    estimator = solune.load(weights)
    errors, confidences, predicted, occluded = [], [], [], []
    for sample in samples:
        estimate = estimator(*sample.read_frames(), backward=True)
        errors.append(compute_pixel_errors(estimate.flow, sample).ravel())
        confidences.append(estimate.confidence.ravel())
        regions = sample.read_ground_truth(estimate.flow.shape[:2]).regions
        if "occluded" in regions:
            predicted.append(estimate.occlusion.ravel())
            occluded.append(regions["occluded"].ravel())

    all_errors = np.concatenate(errors)
    pooled = compute_confident_error(all_errors, np.concatenate(confidences))
    by_pair = np.mean([compute_confident_error(*pair) for pair in zip(errors, confidences, strict=True)])
    print(f"error {all_errors.mean():.2f}; of the most confident {pooled:.2f}, or {by_pair:.2f} if chosen by pair")
    if occluded:
        predicted_mask, true_mask = np.concatenate(predicted), np.concatenate(occluded)
        precision, recall = true_mask[predicted_mask].mean(), predicted_mask[true_mask].mean()
        f1 = 2 * precision * recall / (precision + recall)
        print(f"occlusion on {len(occluded)} pairs: F1 {f1:.2f}, precision {precision:.2f}, recall {recall:.2f}")


def compute_confident_error(errors: np.ndarray, confidence: np.ndarray) -> float:
    return float(errors[confidence >= np.quantile(confidence, DROPPED_FRACTION)].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--weights", default="lite")
    parser.add_argument("--only", choices=SETS, help="one set")
    parser.add_argument("--polish", action="store_true", help="also score the polished flow")
    parser.add_argument("--occlusion", action="store_true", help="also evaluate occlusion and confidence, on Sintel")
    parser.add_argument("--adapt", type=float, metavar="MINUTES", help="also score after adapting to each set")
    args = parser.parse_args()
    sets = {name: samples for name, samples in open_sets(args.directory).items() if args.only in (None, name)}
    if not sets:
        parser.error(f"{args.directory} holds none of the sets")
    print_scores(sets, args.weights, args.polish, args.adapt)
    sintel = sets.get("Sintel clean", []) + sets.get("Sintel final", [])
    if args.occlusion and sintel:
        print_reliability(sintel, args.weights)


if __name__ == "__main__":
    main()
