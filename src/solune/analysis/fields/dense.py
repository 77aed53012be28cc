"""A vector and a flag for each pixel, in px with y down."""

from dataclasses import dataclass

import cv2
import numpy as np

from solune.analysis.fields.blocks import average_blocks, make_pixel_grid, repeat_blocks, sample_image
from solune.analysis.fields.evidence import FrameComparison, compute_uncertainty_limit, find_low_evidence
from solune.analysis.fields.outliers import Flag, fails_median_test

MASK_MARGIN = 4  # px: the static edge of a mask biases the flow up to this distance
_MIN_HOLE_SIZE = 3  # px: a smaller hole, such as a dead pixel, has no such edge
_CENTERING_ITERATIONS = 2


@dataclass(frozen=True, eq=False)
class DenseField:
    """The measurement of one pair at every pixel."""

    flow: np.ndarray  # float32 H×W×2
    flags: np.ndarray  # int8 H×W: the bits of `Flag`
    scalars: dict[str, np.ndarray]  # float32 H×W by variable name, such as "uncertainty"

    def crop_rows(self, rows: slice) -> "DenseField":
        """Return a view of the field's `rows`."""
        return DenseField(self.flow[rows], self.flags[rows], {name: self.scalars[name][rows] for name in self.scalars})


def flag_vectors(flow: np.ndarray, uncertainty: np.ndarray, comparison: FrameComparison) -> DenseField:
    """Return an estimate as a field with flags, and with the scalars "uncertainty" and "correlation".

    Args:
        flow: float32 H×W×2, NaN where the first frame has no data.
        uncertainty: float32 H×W, in px.
        comparison: Of the two frames under `flow`.
    """
    is_missing = np.isnan(flow[..., 0])
    has_missing = is_missing.any()
    flags = np.multiply(~comparison.has_target, Flag.OUT_OF_FRAME, dtype=np.int8)
    if has_missing:
        flags[_dilate_holes(is_missing)] |= int(Flag.NEAR_MASK)
        coverage = average_blocks(~is_missing)
        coverage[coverage == 0] = np.nan
        vectors = average_blocks(np.nan_to_num(flow)) / coverage[..., None]
        block_uncertainty = average_blocks(np.nan_to_num(uncertainty)) / coverage
    else:
        vectors, block_uncertainty = average_blocks(flow), average_blocks(uncertainty)
    limit = compute_uncertainty_limit(comparison, block_uncertainty)
    uncertainty = np.minimum(uncertainty, repeat_blocks(limit, flags.shape))
    has_low_evidence = find_low_evidence(comparison, vectors, np.minimum(block_uncertainty, limit))
    is_outlier = fails_median_test(vectors, ~has_low_evidence & (average_blocks(flags != 0) < 0.5))
    block_flags = has_low_evidence * Flag.LOW_EVIDENCE + is_outlier * Flag.MEDIAN_TEST
    flags |= repeat_blocks(block_flags.astype(np.int8), flags.shape)
    flags[is_missing] = Flag.NO_DATA
    correlation = repeat_blocks(comparison.correlation, flags.shape)
    return DenseField(flow, flags, {"uncertainty": uncertainty, "correlation": correlation})


def center_vectors(field: DenseField) -> DenseField:
    """Move each vector, with its flag and scalars, from its start to its midpoint.

    The vector d at a pixel x solves d = flow(x − d / 2). A chord is parallel to a curved path at its midpoint; at its
    start it points inwards, which gives every vortex a negative divergence.

    Args:
        field: With each vector at its start.
    """
    pixels, is_missing = make_pixel_grid(field.flags.shape), field.flags == Flag.NO_DATA
    has_missing = is_missing.any()
    centered = own_flow = np.nan_to_num(field.flow) if has_missing else field.flow
    for _ in range(_CENTERING_ITERATIONS):
        starts = cv2.scaleAdd(centered, -0.5, pixels)
        centered = sample_image(field.flow, starts)
        if has_missing:  # where the start has no data, the pixel keeps its own vector
            is_unmoved = is_missing | np.isnan(centered[..., 0])
            centered[is_unmoved], starts[is_unmoved] = own_flow[is_unmoved], pixels[is_unmoved]

    def sample_nearest(image: np.ndarray, points: np.ndarray = starts) -> np.ndarray:
        return cv2.remap(image, points, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)

    # An interpolated vector gets the flags of all four pixels around its start.
    merged = field.flags & ~int(Flag.NO_DATA)
    merged[:-1] |= merged[1:]
    merged[:, :-1] |= merged[:, 1:]
    flags = sample_nearest(merged.view(np.uint8), starts - 0.499).view(np.int8)
    flags |= field.flags & int(Flag.MEDIAN_TEST | Flag.NEAR_MASK)
    if has_missing:
        centered[is_missing], flags[is_missing] = np.nan, Flag.NO_DATA
    return DenseField(centered, flags, {name: sample_nearest(values) for name, values in field.scalars.items()})


def _dilate_holes(is_missing: np.ndarray) -> np.ndarray:
    """Return bool H×W, true within `MASK_MARGIN` of a hole in `is_missing` of at least `_MIN_HOLE_SIZE`."""
    holes = cv2.morphologyEx(is_missing.view(np.uint8), cv2.MORPH_OPEN, np.ones((_MIN_HOLE_SIZE,) * 2, np.uint8))
    return cv2.dilate(holes, np.ones((2 * MASK_MARGIN + 1,) * 2, np.uint8)).view(bool)
