"""The calibration record that all formats produce."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from solune.formats.geotiff import Georeference

PixelSize = tuple[float, float]  # width and height in meters

_PIXEL_SIZE_TOLERANCE = 1e-3  # relative; covers the rounding of decimal and rational values


@dataclass(frozen=True, eq=False)
class Calibration:
    """The scales of frames in display orientation.

    Attributes:
        origin: The metadata that the values come from, such as "OME metadata".
        pixel_size: A pixel's width and height in meters, or None if unknown.
        times: Each frame's time in seconds, strictly increasing from 0, or None if unknown.
        aspect: A pixel's width divided by its height, which can be known without `pixel_size`.
        georeference: The map coordinates of the pixels, or None.
    """

    origin: str = ""
    pixel_size: PixelSize | None = None
    times: np.ndarray | None = None
    aspect: float = 1.0
    georeference: Georeference | None = None

    def select_frames(self, indices: Sequence[int]) -> "Calibration":
        """Return the calibration of a subset of the frames.

        Args:
            indices: Increasing frame indices.
        """
        return self if self.times is None else replace(self, times=normalize_times(self.times[list(indices)]))


def make_calibration(
    origin: str, pixel_size: Any = None, times: Any = None, aspect: float | None = None, transposed: bool = False
) -> Calibration:
    """Create a calibration from unvalidated metadata. Invalid values, such as a placeholder of 0, become unknown.

    Args:
        origin: The name of the metadata.
        pixel_size: The stored pixel's width and height in meters.
        times: Each frame's time in seconds.
        aspect: The stored pixel's width divided by its height; used only if `pixel_size` is invalid.
        transposed: Whether the display orientation swaps rows and columns.
    """
    has_size = bool(pixel_size) and all(map(_is_positive, pixel_size))
    width, height = pixel_size if has_size else (aspect if aspect and _is_positive(aspect) else 1.0, 1.0)
    if transposed:
        width, height = height, width
    return Calibration(origin, (width, height) if has_size else None, normalize_times(times), width / height)


def normalize_times(times: Any) -> np.ndarray | None:
    """Return times relative to the first, or None unless there are several, all finite and strictly increasing.

    Args:
        times: A sequence of times in which None is unknown, or None.
    """
    values = np.array(times, float, ndmin=1)
    is_valid = len(values) > 1 and np.isfinite(values).all() and (np.diff(values) > 0).all()
    return values - values[0] if is_valid else None


def is_uniform(times: np.ndarray) -> bool:
    """Return whether frames are evenly spaced, to within 0.1 % of the interval.

    Args:
        times: At least two increasing times.
    """
    intervals = np.diff(times)
    return bool(np.allclose(intervals, intervals.mean(), rtol=1e-3, atol=0))


def get_common_size(sizes: Iterable[Any]) -> Any:
    """Return the pixel size that all frames share, or None if it differs or any is unknown.

    Args:
        sizes: Each frame's pixel width and height, or None.
    """
    distinct = list(dict.fromkeys(sizes))
    if not all(size and None not in size for size in distinct):
        return None
    return distinct[0] if np.allclose(distinct, distinct[0], rtol=_PIXEL_SIZE_TOLERANCE, atol=0) else None


def _is_positive(value: float | None) -> bool:
    return value is not None and 0 < value < math.inf
