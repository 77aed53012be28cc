"""Testing whether two frames show the same scene, to resolve ambiguous names and tags."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from solune.errors import SoluneError
from solune.formats.images import read_image

_TILE_SIZE = 128  # px
_TILES_PER_SIDE = 3
_SEARCH_FRACTION = 0.2  # of the tile size. Larger motion is found on coarser pyramid levels
_MIN_SIDE = 32
_MAX_VALID_VALUE = 1e19  # larger magnitudes are fill values
# Minimum correlation peak in standard deviations. Unrelated noise gives up to about 7, and the same scene 0.5 per pixel
# of tile size. The second threshold rejects unrelated photographs, whose long edges correlate above chance.
_MIN_PEAK = 10.0
_MIN_PEAK_PER_PIXEL = 0.15


def is_same_scene(first: np.ndarray, second: np.ndarray) -> bool | None:
    """Return whether two frames have texture in common, at any shift, or None if one is too small or constant.

    Args:
        first: An H×W or H×W×3 frame.
        second: Another frame.

    >>> scene, other = np.random.default_rng(0).random((2, 64, 64))
    >>> is_same_scene(scene, np.roll(scene, 3, axis=1)), is_same_scene(scene, other), is_same_scene(scene, 0 * scene)
    (True, False, None)
    """
    if first.shape[:2] != second.shape[:2]:
        return False
    first, second = _convert_to_gray(first), _convert_to_gray(second)
    if min(first.shape) < _MIN_SIDE or not (np.ptp(first) and np.ptp(second)):
        return None
    while True:
        peaks = [_compute_correlation_peak(first[tile], second[tile]) for tile in _list_tiles(*first.shape)]
        if np.median(peaks) > max(_MIN_PEAK, _MIN_PEAK_PER_PIXEL * min(_TILE_SIZE, *first.shape)):
            return True
        if min(first.shape) < 2 * _TILE_SIZE:
            return False
        first, second = cv2.pyrDown(first), cv2.pyrDown(second)


def vote_same_scene(pairs: Sequence[Sequence[Path]]) -> bool | None:
    """Return the majority of `is_same_scene` on the first, middle and last pair, or None if all are inconclusive.

    Args:
        pairs: Pairs of image files.
    """
    votes = []
    for first, second in sample_ends_and_middle(pairs):
        try:
            votes.append(is_same_scene(read_image(first), read_image(second)))
        except SoluneError:
            continue  # a corrupt file is reported when its pair is read
    return compute_majority(votes)


def sample_ends_and_middle[Item](items: Sequence[Item]) -> list[Item]:
    """Return the first, middle and last item. The start of a recording alone is often dark.

    Args:
        items: The items to sample.
    """
    return [items[index] for index in sorted({0, len(items) // 2, len(items) - 1})] if items else []


def compute_majority(votes: list[bool | None]) -> bool | None:
    """Return whether at least half of the valid votes are true, or None if there are none.

    Args:
        votes: The votes, with None for an abstention.
    """
    valid_votes = [vote for vote in votes if vote is not None]
    return 2 * sum(valid_votes) >= len(valid_votes) if valid_votes else None


def _convert_to_gray(frame: np.ndarray) -> np.ndarray:
    pixels = np.ma.filled(frame, 0)
    gray = pixels.mean(axis=-1, dtype=np.float64) if pixels.ndim == 3 else pixels.astype(np.float64)
    return np.where(np.abs(gray) < _MAX_VALID_VALUE, gray, 0)


def _list_tiles(height: int, width: int) -> list[tuple[slice, slice]]:
    def list_spans(length: int) -> list[slice]:
        starts = np.linspace(0, max(0, length - _TILE_SIZE), _TILES_PER_SIDE).astype(int)
        return [slice(start, start + _TILE_SIZE) for start in np.unique(starts)]

    return [(rows, columns) for rows in list_spans(height) for columns in list_spans(width)]


def _compute_correlation_peak(first: np.ndarray, second: np.ndarray) -> float:
    """Return the phase correlation peak of the tiles `first` and `second`, in standard deviations."""
    # Without the window, the tile borders would correlate for any two tiles.
    window = np.outer(np.hanning(first.shape[0]), np.hanning(first.shape[1]))
    spectra = [np.fft.rfft2((tile - tile.mean()) * window) for tile in (first, second)]
    cross = spectra[0] * spectra[1].conj()
    phases = np.exp(1j * np.angle(cross)) * (cross != 0)
    # Smoothing concentrates a peak that non-uniform motion has spread, and suppresses high-frequency noise.
    correlation = cv2.GaussianBlur(np.fft.fftshift(np.fft.irfft2(phases, first.shape)), (0, 0), 1)
    search_window = tuple(
        slice(int(side * (0.5 - _SEARCH_FRACTION)), int(side * (0.5 + _SEARCH_FRACTION)) + 1) for side in first.shape
    )
    return float(correlation[search_window].max() / correlation.std()) if correlation.any() else 0.0
