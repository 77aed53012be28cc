"""The calibration of the uncertainty on labelled pairs, and how well it ranks errors beside the round trip.

python -m benchmarks.uncertainty DIRECTORY [--weights W] [--polish]

DIRECTORY is laid out as for `benchmarks.accuracy`.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

import solune
from benchmarks.accuracy import compute_pixel_errors, open_sets
from solune.data.datasets import Sample
from solune.inference.occlusion import check_flow_consistency

KEPT_FRACTIONS = np.linspace(1, 0.02, 50)


def compute_sparsification_error(errors: np.ndarray, predicted: np.ndarray) -> float:
    """Return the area between the mean error of the pixels ranked best by `predicted` and that of the truly best.

    It is relative to the mean of all `errors`, and 0 for a perfect ranking.
    """
    counts = (KEPT_FRACTIONS * len(errors)).astype(int)
    ranked, oracle = (
        np.cumsum(errors[np.argsort(key)], dtype=float)[counts - 1] / counts for key in (predicted, errors)
    )
    return float((ranked - oracle).mean() / errors.mean())


def measure_pair(estimator: solune.Estimator, sample: Sample, polish: bool) -> dict[str, float]:
    frames = sample.read_frames()
    estimate = estimator(*frames, polish=polish)
    raw_estimate = estimator.with_hold_still(False)(*frames, backward=True, polish=polish)
    _, confidence = check_flow_consistency(
        *(torch.from_numpy(flow).permute(2, 0, 1)[None] for flow in (raw_estimate.flow, raw_estimate.backward))
    )
    errors, raw_errors = (compute_pixel_errors(flow, sample) for flow in (estimate.flow, raw_estimate.flow))
    is_labeled = np.isfinite(errors)
    errors, raw_errors, uncertainty = errors[is_labeled], raw_errors[is_labeled], estimate.uncertainty[is_labeled]
    return {
        "covered": float(np.mean(errors <= 2 * uncertainty)),
        "median error": float(np.median(errors)),
        "median uncertainty": float(np.median(uncertainty)),
        "sparsification": compute_sparsification_error(errors, uncertainty),
        "round trip's": compute_sparsification_error(raw_errors, -confidence[0, 0].numpy()[is_labeled]),
        "error over the network's own": float(errors.mean() / raw_errors.mean()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--weights", default="lite")
    parser.add_argument("--polish", action="store_true")
    args = parser.parse_args()
    estimator = solune.load(args.weights)
    for name, samples in open_sets(args.directory).items():
        rows = [measure_pair(estimator, sample, args.polish) for sample in samples]
        cells = []
        for key in rows[0]:
            average = np.mean if key in ("covered", "sparsification", "round trip's") else geometric_mean
            cells.append(f"{key} {average([row[key] for row in rows]):.3f}")
        print(" | ".join([name, *cells]), flush=True)


if __name__ == "__main__":
    main()
