"""Matching of few points, at a cost that does not depend on the size of the frames.

A template search finds each point to the nearest pixel, and the flow network refines that in a small window. The
template's weights fall with the distance from the point, and with each pixel's change over the recent frames. So the
background, which slides past a small subject, counts little.
"""

import numpy as np
from scipy import ndimage

from solune.tracking.frames import PreparedFrame, make_pixel_grid
from solune.tracking.matching import FlowModel, Gaussians, Matches, Sources, compute_match_variance, compute_mismatch
from solune.tracking.template_search import (
    compute_contrast,
    compute_error_maps,
    compute_squared_error,
    search_templates,
)

TEMPLATE_SIZE = 32  # window pixels, like the next three
FLOW_MARGIN = 4  # the network sees the template without this border
SEARCH_RADIUS = 32  # halved for a prior with a variance below NARROW_PRIOR_VARIANCE
WEIGHT_RADIUS = 3.0  # at which a pixel has half the weight of the center
NARROW_PRIOR_VARIANCE = 25.0
STABLE_RESIDUAL = 0.02**2  # a pixel with this squared difference between frames has half the weight of a constant one
RESIDUAL_UPDATE_RATE = 0.3
NO_DATA_WEIGHT = 1e-3  # not 0, so that the weights can always be normalized
MAX_AMBIGUITY = 3.0  # px²: a point with more is also matched at a coarser level
MAX_COARSE_VARIANCE = 2.0  # a coarse match with less becomes the prior of the finer level
MIN_NEIGHBOR_DISTANCE = 8  # window pixels
NEIGHBOR_RADIUS = 2  # window pixels: allows for the error of the prediction
NEIGHBOR_MISMATCH = 0.03  # by which a neighbor's mismatch may exceed the point's own and still be equally good
LEVEL_RATIO = 3
MIN_LEVEL_SIZE = 96  # window pixels across the frame's longer side
BATCH_SIZE = 32  # points, which bounds the memory of the search

# Each window pixel's offset from the center, as x + iy.
_OFFSETS = (make_pixel_grid((TEMPLATE_SIZE, TEMPLATE_SIZE)) - (TEMPLATE_SIZE - 1) / 2).view(np.complex64)[..., 0]
_DISTANCES = np.abs(_OFFSETS)
_RADIAL_WEIGHTS = (_DISTANCES < TEMPLATE_SIZE / 2) / (1 + (_DISTANCES / WEIGHT_RADIUS) ** 2)


class WindowMatcher:
    """A `Matcher` for `point_count` points that runs `flow_model` on a window around each."""

    shares_source = False

    def __init__(self, flow_model: FlowModel, point_count: int) -> None:
        self._flow_model = flow_model
        # The running mean of each template pixel's squared difference between consecutive frames.
        self._residuals = np.zeros((point_count, TEMPLATE_SIZE, TEMPLATE_SIZE), np.float32)
        self._residual_counts = np.zeros(point_count, int)

    def match(self, sources: Sources, frame: PreparedFrame, prior: Gaussians) -> Matches:
        """Find `sources` in `frame`, preferring positions near `prior`."""
        rows = np.arange(len(sources.frames))
        batches = [
            self._match_level(*_select_rows(sources, prior, batch), frame, step=1)
            for batch in np.split(rows, rows[BATCH_SIZE::BATCH_SIZE])
        ]
        return Matches(*map(np.concatenate, zip(*batches, strict=True)))

    def _match_level(self, sources: Sources, prior: Gaussians, frame: PreparedFrame, step: int) -> Matches:
        """Match in windows whose pixels cover `step` frame pixels. The variances are in window pixels."""
        origins = zip(sources.frames, sources.positions, sources.poses.tolist(), strict=True)
        templates = np.array([source.extract_window(xy, TEMPLATE_SIZE, step, pose) for source, xy, pose in origins])
        weights = self._compute_weights(sources, frame, prior.positions, step)
        found = _search_frame(templates, weights, frame, prior, step)

        # Flat patches, straight edges and motion beyond the search radius all need a wider view.
        rows, coarse_step = np.flatnonzero(found.variances > MAX_AMBIGUITY), step * LEVEL_RATIO
        if len(rows) and max(frame.size) >= MIN_LEVEL_SIZE * coarse_step:
            coarse = self._match_level(*_select_rows(sources, prior, rows), frame, coarse_step)
            is_found = coarse.variances < MAX_COARSE_VARIANCE
            rows = rows[is_found]
            coarse_prior = Gaussians(coarse.positions[is_found], coarse.variances[is_found] * coarse_step**2 + step**2)
            positions, variances = _search_frame(templates[rows], weights[rows], frame, coarse_prior, step)
            is_better = variances < found.variances[rows]
            found.positions[rows[is_better]] = positions[is_better]
            found.variances[rows[is_better]] = variances[is_better]

        shifts, pose_corrections = self._refine(templates, _extract_windows(frame, found.positions, step), weights)
        positions = found.positions + step * shifts
        windows = _extract_windows(frame, positions, step)
        differences = windows - templates
        contrast = compute_contrast(templates, weights) + compute_contrast(windows, weights)
        noise = self._estimate_noise(sources.point_indices, templates, weights, step)
        errors = compute_squared_error(differences, weights)
        mismatch = compute_mismatch(errors, contrast, noise, sources.crosses_cut)
        variances = compute_match_variance(mismatch, found.variances, sources.ages)

        # If the source frame has an equally good patch at the same offset, that neighbor was found, and not the point.
        offsets = positions - prior.positions
        for row in np.flatnonzero(np.hypot(*offsets.T) > MIN_NEIGHBOR_DISTANCE * step).tolist():
            neighbor_error = _compute_neighbor_error(sources, row, offsets[row], windows[row], weights[row], step)
            if neighbor_error < errors[row] + NEIGHBOR_MISMATCH * contrast[row]:
                variances[row] += (offsets[row] ** 2).sum() / step**2
        if step == 1:
            is_consecutive = (sources.ages == 1) & (variances < sources.max_variances)
            self._update_residuals(sources.point_indices[is_consecutive], differences[is_consecutive])
        return Matches(positions, variances, pose_corrections)

    def _compute_weights(self, sources: Sources, frame: PreparedFrame, expected: np.ndarray, step: int) -> np.ndarray:
        """Return N×T×T weights. Pixels without data, at the source or the `expected` position, hardly count."""
        has_data = frame.has_data(expected[:, None, None] + _convert_to_xy(step * _OFFSETS))
        source_points = sources.positions[:, None, None] + _convert_to_xy(
            step * sources.poses[:, None, None] * _OFFSETS
        )
        has_data &= [source.has_data(points) for source, points in zip(sources.frames, source_points, strict=True)]
        weights = _RADIAL_WEIGHTS * np.maximum(has_data, np.float32(NO_DATA_WEIGHT))
        if step == 1:
            weights /= 1 + self._residuals[sources.point_indices] / STABLE_RESIDUAL
        return np.asarray(weights / weights.sum(axis=(1, 2), keepdims=True))

    def _refine(self, templates: np.ndarray, windows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the N×2 flow at the centers from `templates` to `windows`, and its rotation and zoom as factors."""
        crop = np.s_[..., FLOW_MARGIN:-FLOW_MARGIN, FLOW_MARGIN:-FLOW_MARGIN]
        flow = self._flow_model.estimate_flow(templates[crop], windows[crop]).view(np.complex64)[..., 0]
        offsets, distances, weights = _OFFSETS[crop], _DISTANCES[crop], weights[crop]
        shifts = flow[:, distances < 1].mean(axis=1)
        # The weighted least-squares fit of flow = shift + gain · offset.
        moments = (weights * (flow - shifts[:, None, None]) * offsets.conj()).sum(axis=(1, 2))
        return _convert_to_xy(shifts), 1 + moments / (weights * distances**2).sum(axis=(1, 2))

    def _estimate_noise(self, points: np.ndarray, templates: np.ndarray, weights: np.ndarray, step: int) -> np.ndarray:
        """Return the noise variance of `templates`: what changes both from pixel to pixel and from frame to frame."""
        curvature = np.diff(np.diff(templates, 2, axis=2), 2, axis=3)
        spatial = np.mean(curvature**2, axis=(1, 2, 3)) / 36  # this filter's gain for white noise
        temporal = (self._residuals[points] * weights).sum(axis=(1, 2)) / (2 * step**2)
        return np.where(self._residual_counts[points] > 0, np.minimum(spatial, temporal), spatial)

    def _update_residuals(self, points: np.ndarray, differences: np.ndarray) -> None:
        """Add the N×C×T×T `differences` between consecutive frames to the running means of `points`."""
        self._residual_counts[points] += 1
        rates = np.maximum(RESIDUAL_UPDATE_RATE, 1 / self._residual_counts[points])[:, None, None]
        residuals = ndimage.uniform_filter((differences**2).mean(axis=1), (1, 5, 5))
        self._residuals[points] += rates * (residuals - self._residuals[points])


def _search_frame(
    templates: np.ndarray, weights: np.ndarray, frame: PreparedFrame, prior: Gaussians, step: int
) -> Gaussians:
    """Return the positions of `templates` in `frame` near `prior`, in frame pixels, with variances in window pixels."""
    positions, variances = prior.positions.copy(), prior.variances / step
    radii = np.where(variances < NARROW_PRIOR_VARIANCE, SEARCH_RADIUS // 2, SEARCH_RADIUS)
    for radius in np.unique(radii).tolist():
        rows = radii == radius
        regions = _extract_windows(frame, positions[rows], step, TEMPLATE_SIZE + 2 * radius)
        offsets, variances[rows] = search_templates(templates[rows], weights[rows], regions, variances[rows])
        positions[rows] += step * offsets
    return Gaussians(positions, variances)


def _compute_neighbor_error(
    sources: Sources, row: int, offset: np.ndarray, window: np.ndarray, weights: np.ndarray, step: int
) -> float:
    """Return the least error between `window` and the source frame of `row`, near `offset` from the source point."""
    pose = complex(sources.poses[row])
    center = sources.positions[row] + _convert_to_xy(np.array(pose * complex(*offset)))
    region = sources.frames[row].extract_window(center, TEMPLATE_SIZE + 2 * NEIGHBOR_RADIUS, step, pose)
    return float(compute_error_maps(window[None], weights[None], region[None]).min())


def _extract_windows(frame: PreparedFrame, centers: np.ndarray, step: int, size: int = TEMPLATE_SIZE) -> np.ndarray:
    return np.array([frame.extract_window(center, size, step) for center in centers])


def _select_rows(sources: Sources, prior: Gaussians, rows: np.ndarray) -> tuple[Sources, Gaussians]:
    selected = Sources([sources.frames[row] for row in rows], *(column[rows] for column in sources[1:]))
    return selected, Gaussians(prior.positions[rows], prior.variances[rows])


def _convert_to_xy(values: np.ndarray) -> np.ndarray:
    """Return complex `values` x + iy as float32 …×2."""
    return np.asarray(values, np.complex64)[..., None].view(np.float32)
