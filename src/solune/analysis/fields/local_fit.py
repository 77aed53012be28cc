"""Weighted sums for local linear fits on blocks, in windows that do not extend across holes, cracks or masks."""

import math

import cv2
import numpy as np

from solune.analysis.fields.blocks import BLOCK_SIZE

_EXPONENTS = ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))  # of x and y in each moment
# Indices into the moments that form the normal matrix of a fit with the basis (1, x, y).
NORMAL_MATRIX_INDICES = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
_CHUNK_SIZE = 2**17  # elements per gather, to fit in the CPU cache


def sum_moments(planes: np.ndarray, is_valid: np.ndarray, window_size: float) -> np.ndarray:
    """Sum each plane times 1, x, y, x², xy and y² over a square window around each valid block.

    x and y are offsets from the window's center, in px. A block counts only if the straight line from the center to
    it crosses no invalid block.

    Args:
        planes: K×R×C values. Those of invalid blocks are ignored, and may be NaN.
        is_valid: bool R×C.
        window_size: The side of the window, in px.

    Returns:
        K×N×6, for the N valid blocks in row-major order.

    >>> is_valid = np.array([[True, True, False, True]])
    >>> sum_moments(np.ones((1, 1, 4)), is_valid, window_size=28)[0, :, :2].tolist()
    [[2.0, 4.0], [2.0, -4.0], [1.0, 0.0]]
    """
    half_size = window_size / BLOCK_SIZE / 2
    radius = min(math.ceil(half_size - 0.5), max(is_valid.shape))
    offsets = np.arange(-radius, radius + 1)
    coverage = np.clip(half_size + 0.5 - np.abs(offsets), 0, 1)  # the outermost blocks may count in part
    kernels = np.array([coverage * (offsets * BLOCK_SIZE) ** exponent for exponent in range(3)])
    planes = np.where(is_valid, planes, 0).astype(np.float64, copy=False)

    moments = np.empty((len(planes), np.count_nonzero(is_valid), len(_EXPONENTS)))
    for plane, plane_moments in zip(planes, moments, strict=True):
        for index, (x, y) in enumerate(_EXPONENTS):
            filtered = cv2.sepFilter2D(plane, -1, kernels[x], kernels[y], borderType=cv2.BORDER_CONSTANT)
            plane_moments[:, index] = filtered[is_valid]
    window = np.ones((len(offsets),) * 2, np.uint8)
    is_obstructed = is_valid & cv2.dilate((~is_valid).view(np.uint8), window).view(bool)
    if is_obstructed.any():
        moments[:, is_obstructed[is_valid]] = _sum_visible_moments(planes, is_valid, is_obstructed, kernels)
    return moments


def _sum_visible_moments(
    planes: np.ndarray, is_valid: np.ndarray, is_center: np.ndarray, kernels: np.ndarray
) -> np.ndarray:
    """Compute `sum_moments` for the blocks in `is_center`, testing the line of sight one square ring at a time."""
    radius = kernels.shape[1] // 2
    row_stride = is_valid.shape[1] + 2 * radius
    flat_valid = np.pad(is_valid, radius).ravel()
    flat_planes = np.pad(planes, ((0, 0), (radius, radius), (radius, radius))).reshape(len(planes), -1)
    centers = np.flatnonzero(np.pad(is_center, radius))
    rings = [_build_ring(distance, kernels) for distance in range(radius + 1)]

    moments = np.zeros((len(planes), len(centers), len(_EXPONENTS)))
    chunk_length = _CHUNK_SIZE // (8 * radius + 1)
    for start in range(0, len(centers), chunk_length):
        chunk = slice(start, start + chunk_length)
        is_visible = np.ones((len(centers[chunk]), 1), bool)
        for offsets, parents, basis in rings:
            indices = centers[chunk, None] + offsets @ (row_stride, 1)
            is_visible = is_visible[:, parents] & flat_valid[indices]
            # The padding at index 0 holds zeros.
            moments[:, chunk] += flat_planes.take(indices * is_visible, axis=1) @ basis
    return moments


def _build_ring(distance: int, kernels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets (row, column) at `distance`, each one's predecessor in the ring inside, and their weights."""
    offsets = _list_ring_offsets(distance)
    inner_offsets = _list_ring_offsets(max(distance - 1, 0))
    projected = offsets * (distance - 1) / max(distance, 1)
    parents = np.linalg.norm(projected[:, None] - inner_offsets, axis=-1).argmin(axis=1)
    rows, columns = (offsets + kernels.shape[1] // 2).T
    basis = np.stack([kernels[x, columns] * kernels[y, rows] for x, y in _EXPONENTS], axis=1)
    return offsets, parents, basis


def _list_ring_offsets(distance: int) -> np.ndarray:
    offsets = np.mgrid[-distance : distance + 1, -distance : distance + 1].reshape(2, -1).T
    return offsets[np.abs(offsets).max(axis=1) == distance]
