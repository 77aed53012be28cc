"""The velocity field of one pair, in px per pair."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from solune.analysis.fields.blocks import BLOCK_SIZE
from solune.analysis.fields.dense import DenseField, center_vectors, flag_vectors
from solune.analysis.fields.evidence import compare_frames, convert_to_gray
from solune.analysis.fields.sampling import Arrays, FieldSampler

_BAND_MARGIN = 64  # px: the reach of the filters in `compare_frames`


def sample_velocity(
    frames: tuple[np.ndarray, np.ndarray],
    flow: np.ndarray,
    uncertainty: np.ndarray,
    sampler: FieldSampler,
    mask: np.ndarray | None = None,
) -> Arrays:
    """Flag an estimate's vectors, move them to their midpoints, and sample them.

    Args:
        frames: The two frames, H×W or H×W×3.
        flow: float32 H×W×2, in px with y down.
        uncertainty: float32 H×W, in px.
        sampler: The grid and the regions.
        mask: bool H×W, true where both frames are ignored.

    Returns:
        The arrays of `FieldSampler.sample_bands`, and for `find_duplicates` the mean squared difference of the frames
        before warping, "difference", and after it, "residual".
    """
    if np.array_equal(*frames):
        flow = np.abs(flow) * 0  # exactly zero, or NaN
    differences = np.zeros(2)

    def compute_bands() -> Iterator[tuple[slice, DenseField]]:
        for rows in sampler.split_rows():
            is_whole_frame = rows == slice(0, len(flow))
            max_displacement = 0 if is_whole_frame else cv2.norm(np.nan_to_num(flow[rows, :, 1]), cv2.NORM_INF)
            margin = _BAND_MARGIN + math.ceil(max_displacement)
            start = max(0, rows.start - margin) // BLOCK_SIZE * BLOCK_SIZE
            context = slice(start, rows.stop + margin)
            first, second = (
                convert_to_gray(frame[context], None if mask is None else mask[context]) for frame in frames
            )
            comparison = compare_frames(first, second, flow[context])
            differences[:] += comparison.difference, comparison.residual
            field = center_vectors(flag_vectors(flow[context], uncertainty[context], comparison))
            yield rows, field.crop_rows(slice(rows.start - start, rows.stop - start))

    arrays = sampler.sample_bands(compute_bands)
    return arrays | {"difference": differences[0], "residual": differences[1]}
