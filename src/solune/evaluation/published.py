"""The results published by Jahedi et al. in "Reviving Unsupervised Optical Flow" (WACV 2026), not reproduced here."""

from typing import NamedTuple

from solune.data.datasets import Dataset, Part

SOURCE = "Jahedi et al., WACV 2026"


class PublishedResult(NamedTuple):
    """One row of the paper's table: EPE in px, and Fl in percent. A * marks evaluation at a rescaled size."""

    method: str
    trained_on: str
    chairs: float | None
    sintel_clean: float | None
    sintel_final: float | None
    kitti: float | None
    kitti_fl: float | None


PUBLISHED_RESULTS = (
    PublishedResult("SMURF*, two-frame", "Chairs", 1.72, 2.19, 3.35, 7.94, 26.51),
    PublishedResult("SMURF, two-frame", "Chairs", 1.99, 2.48, 3.32, 12.71, 31.04),
    PublishedResult("Sun-RAFT", "Chairs", 1.90, 2.22, 3.52, 9.64, 28.71),
    PublishedResult("Muun-RAFT", "Chairs", 1.71, 2.02, 3.08, 8.61, 22.06),
    PublishedResult("SMURF*, multi-frame", "Sintel test", 1.99, 1.99, 2.80, 4.47, 12.55),
    PublishedResult("SMURF*, two-frame", "Sintel test", None, 2.15, 2.99, None, None),
    PublishedResult("Sun-RAFT", "Sintel test", 2.23, 1.69, 2.60, 4.76, 12.63),
    PublishedResult("Muun-RAFT", "Sintel test", 2.03, 1.44, 2.56, 4.39, 12.35),
    PublishedResult("SMURF*, multi-frame", "KITTI test", 3.26, 3.38, 4.47, 2.01, 6.72),
    PublishedResult("SMURF*, two-frame", "KITTI test", None, None, None, 2.45, 7.53),
    PublishedResult("Sun-RAFT", "KITTI test", 3.49, 3.97, 5.20, 2.17, 7.66),
    PublishedResult("Muun-RAFT", "KITTI test", 3.32, 3.35, 4.89, 2.34, 8.64),
)


def get_published_metrics(dataset: Dataset, part: Part) -> dict[str, dict[str, float]]:
    """Return the published metrics on a complete dataset part, keyed by method and training data.

    Args:
        dataset: The dataset.
        part: One of its parts.
    """
    metrics_by_method = {}
    for row in PUBLISHED_RESULTS:
        by_part: dict[tuple[str, str, str], dict[str, float | None]] = {
            ("chairs", "validation", "chairs"): {"epe": row.chairs},
            ("sintel", "training", "clean"): {"epe": row.sintel_clean},
            ("sintel", "training", "final"): {"epe": row.sintel_final},
            ("kitti2015", "training", "kitti2015"): {"epe": row.kitti, "fl": row.kitti_fl},
        }
        columns = by_part.get((dataset.name, dataset.split, part.name), {})
        if metrics := {name: value for name, value in columns.items() if value is not None}:
            metrics_by_method[f"{row.method} ({row.trained_on})"] = metrics
    return metrics_by_method
