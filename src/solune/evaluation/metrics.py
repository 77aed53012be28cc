"""Error metrics against ground truth. Each pair gives sums, so the totals do not depend on how pairs are sharded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from solune.data.datasets import GroundTruth

MAGNITUDE_BANDS = {"s0-10": (0, 10), "s10-40": (10, 40), "s40+": (40, math.inf)}  # of the true flow, in px
REGIONS = ("all", "visible", "occluded", "foreground", "background", *MAGNITUDE_BANDS)
OUTLIER_PIXELS = 3
OUTLIER_FRACTION = 0.05  # of the true magnitude
WAUC_THRESHOLDS = 100
WAUC_THRESHOLDS_PER_PIXEL = 20


@dataclass(frozen=True)
class ErrorSums:
    """Sums over the labelled pixels of one region of one pair."""

    pixels: int
    error: float
    outliers: int
    above_1px: int
    wauc: float


@dataclass(frozen=True)
class PairScore:
    """One pair's sums for each region that has pixels, and the summed error of each of its estimates."""

    regions: dict[str, ErrorSums]
    curve: list[float]


def score_pair(
    flow: Tensor, truth: GroundTruth, estimates: Sequence[Tensor] = (), *, relative_outliers: bool = True
) -> PairScore:
    """Compare a pair's flow with its ground truth.

    Where a pixel has several true vectors, as in Spring, its error is the minimum, its outlier threshold uses the
    maximum magnitude, and its band uses the mean magnitude.

    Args:
        flow: H×W×2 flow in pixels.
        truth: The ground truth.
        estimates: The flow of each iteration, for the error curve.
        relative_outliers: Whether an outlier must exceed 5 % of the true magnitude, in addition to 3 px.

    >>> import numpy as np
    >>> score_pair(torch.tensor([[[3.0, 4.0]]]), GroundTruth(np.zeros((1, 1, 1, 2), np.float32))).regions["all"].error
    5.0
    """
    vectors = torch.tensor(truth.flow, device=flow.device)
    valid = vectors.isfinite().flatten(2).all(dim=2)
    vectors = vectors[valid]  # N×K×2

    def compute_errors(estimate: Tensor) -> Tensor:
        return _compute_magnitude(estimate[valid][:, None] - vectors).amin(dim=1)

    error, magnitudes = compute_errors(flow), _compute_magnitude(vectors)
    outlier = error > OUTLIER_PIXELS
    if relative_outliers:
        outlier &= error > OUTLIER_FRACTION * magnitudes.amax(dim=1)
    wauc = _compute_wauc_weights(error)

    mean_magnitude = magnitudes.mean(dim=1)
    masks = {"all": torch.ones_like(outlier)}
    masks |= {name: torch.tensor(mask, device=flow.device)[valid] for name, mask in truth.regions.items()}
    masks |= {name: (low <= mean_magnitude) & (mean_magnitude < high) for name, (low, high) in MAGNITUDE_BANDS.items()}
    regions = {
        name: ErrorSums(
            pixels=int(mask.sum()),
            error=float(error[mask].sum()),
            outliers=int((outlier & mask).sum()),
            above_1px=int(((error > 1) & mask).sum()),
            wauc=float(wauc[mask].sum()),
        )
        for name, mask in masks.items()
        if mask.any()
    }
    if truth.visible is not None:
        visible = score_pair(flow, GroundTruth(truth.visible), relative_outliers=relative_outliers).regions
        if "all" in visible:
            regions["visible"] = visible["all"]
    curve = [float(compute_errors(estimate).sum()) for estimate in estimates] if valid.any() else []
    return PairScore(regions, curve)


def compute_region_metrics(
    scores: Sequence[PairScore], epe_per_image: bool = False, outliers_per_image: bool = False
) -> dict[str, dict[str, float]]:
    """Return the metrics of each non-empty region: EPE in px, the others in percent.

    Args:
        scores: The score of each pair.
        epe_per_image: Whether EPE is the mean of per-image means, instead of pooled over pixels.
        outliers_per_image: The same for the outlier rate.

    >>> small = PairScore({"all": ErrorSums(pixels=1, error=8.0, outliers=1, above_1px=1, wauc=0.0)}, [])
    >>> large = PairScore({"all": ErrorSums(pixels=3, error=0.0, outliers=0, above_1px=0, wauc=3.0)}, [])
    >>> [compute_region_metrics([small, large], per_image)["all"]["epe"] for per_image in (False, True)]
    [2.0, 4.0]
    """
    result = {}
    for region in REGIONS:
        if sums := [score.regions[region] for score in scores if region in score.regions]:
            pixels = [pair.pixels for pair in sums]
            result[region] = {
                "epe": _compute_pixel_mean([pair.error for pair in sums], pixels, epe_per_image),
                "fl": 100 * _compute_pixel_mean([pair.outliers for pair in sums], pixels, outliers_per_image),
                "1px": 100 * _compute_pixel_mean([pair.above_1px for pair in sums], pixels),
                "wauc": 100 * _compute_pixel_mean([pair.wauc for pair in sums], pixels),
                "pairs": len(sums),
                "pixels": sum(pixels),
            }
    return result


def compute_iteration_curves(scores: Sequence[PairScore], per_image: bool) -> list[tuple[int, list[float]]]:
    """Return (pair count, EPE per iteration) for each iteration count, which can vary with the frame size.

    Args:
        scores: The score of each pair.
        per_image: Whether EPE is the mean of per-image means, instead of pooled over pixels.
    """
    result = []
    for length in sorted({len(score.curve) for score in scores} - {0}):
        group = [score for score in scores if len(score.curve) == length]
        pixels = [score.regions["all"].pixels for score in group]
        steps = zip(*(score.curve for score in group), strict=True)
        result.append((len(group), [_compute_pixel_mean(errors, pixels, per_image) for errors in steps]))
    return result


def _compute_magnitude(vectors: Tensor) -> Tensor:
    return torch.hypot(vectors[..., 0], vectors[..., 1])


def _compute_wauc_weights(error: Tensor) -> Tensor:
    """Return each `error`'s normalized WAUC weight: passing the last n thresholds gives 1 + 2 + ... + n."""
    first_passed = (WAUC_THRESHOLDS_PER_PIXEL * error).ceil()
    passed = (WAUC_THRESHOLDS + 1 - first_passed).clamp(0, WAUC_THRESHOLDS)
    return passed * (passed + 1) / (WAUC_THRESHOLDS * (WAUC_THRESHOLDS + 1))


def _compute_pixel_mean(totals: Sequence[float], pixels: Sequence[int], per_image: bool = False) -> float:
    """Return the mean per pixel, given each image's total and its number of pixels."""
    if per_image:
        return sum(total / count for total, count in zip(totals, pixels, strict=True)) / len(totals)
    return sum(totals) / sum(pixels)
