"""Matching of many points by the flow between whole frames, at a cost that hardly depends on their number."""

import functools

import cv2
import numpy as np
import torch

from solune.inference.predictor import Encoding
from solune.ops import sampling
from solune.tracking.frames import PreparedFrame, make_pixel_grid
from solune.tracking.matching import FlowModel, Gaussians, Matches, Sources, compute_match_variance, compute_mismatch

CACHED_ENCODING_COUNT = 4  # the new frame, the previous one, and two keyframes
PATCH_SIZE = 7  # px
SMOOTHING_SIGMA = 1.0  # px: removes most noise before patches are compared
SMOOTHED_NOISE_RATIO = 0.1  # the variance of white noise that this smoothing keeps, over the variance that it removes
NOISE_MARGIN = 2  # the noise in a single patch is often above the frame's mean
UNCERTAINTY_WEIGHT = 0.3
CONSISTENCY_WEIGHT = 10.0  # The forward-backward error reveals an occluder that drags a point along.
CONSISTENCY_WINDOW = (5, 5)  # px
MIN_AMBIGUITY = 1.0  # px²: the flow's errors repeat from frame to frame, so they add up faster than random ones


class DenseMatcher:
    """A `Matcher` that runs `flow_model` on whole frames."""

    shares_source = True

    def __init__(self, flow_model: FlowModel) -> None:
        self._flow_model = flow_model
        self._encode_frame = functools.lru_cache(CACHED_ENCODING_COUNT)(flow_model.encode)

    def match(self, sources: Sources, frame: PreparedFrame, prior: Gaussians) -> Matches:
        """Find `sources` in `frame`. Flow takes no `prior`; the tracker weighs the result against it."""
        (source_frame,) = sources.frames
        first, second = self._encode_frame(source_frame), self._encode_frame(frame)
        flow, uncertainty = self._flow_model.match(first, second, source_frame.missing, frame.missing)
        targets = make_pixel_grid(frame.size) + flow
        backward_flow, _ = self._flow_model.match(second, first, frame.missing, source_frame.missing)
        consistency_error = cv2.blur(
            np.linalg.norm(flow + _sample_map(backward_flow, targets), axis=-1), CONSISTENCY_WINDOW
        )
        ambiguity = MIN_AMBIGUITY + UNCERTAINTY_WEIGHT * uncertainty**2 + CONSISTENCY_WEIGHT * consistency_error**2
        is_valid = frame.has_data(targets) & (True if source_frame.missing is None else ~source_frame.missing)
        *maps, noise = _compare_patches(first, second, targets, is_valid)
        samples = _sample_map(np.dstack([flow, ambiguity, *maps]), sources.positions)
        ambiguity, squared_error, contrast = samples[:, 2:].T
        mismatch = compute_mismatch(squared_error, contrast, noise, sources.crosses_cut)
        variances = compute_match_variance(mismatch, ambiguity, sources.ages)
        return Matches(sources.positions + samples[:, :2], variances, np.ones_like(sources.poses))


def _compare_patches(
    first: Encoding, second: Encoding, targets: np.ndarray, is_valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the arguments of `compute_mismatch` for the patches around each pixel of `first` and its target.

    Only pixels with `is_valid` count. `targets` is H×W×2, and holds positions in `second`.
    """
    gray1, gray2 = (sampling.to_grayscale(encoding.images)[0, 0].cpu().numpy() for encoding in (first, second))
    smooth1, smooth2 = (cv2.GaussianBlur(gray, (0, 0), SMOOTHING_SIGMA) for gray in (gray1, gray2))
    warped2 = _sample_map(smooth2, targets)
    weights = is_valid.astype(np.float32)
    coverage = np.maximum(cv2.blur(weights, (PATCH_SIZE, PATCH_SIZE)), 1 / PATCH_SIZE**2)

    def compute_mean(image: np.ndarray) -> np.ndarray:
        return np.asarray(cv2.blur(image * weights, (PATCH_SIZE, PATCH_SIZE)) / coverage)

    mean1, mean2 = compute_mean(smooth1), compute_mean(warped2)
    squared_error = compute_mean((smooth1 - warped2) ** 2) - (mean1 - mean2) ** 2
    contrast = compute_mean(smooth1**2 + warped2**2) - mean1**2 - mean2**2
    # Fine detail may be texture, and a difference may be another scene, but what is both is noise.
    spatial_noise = SMOOTHED_NOISE_RATIO * np.mean((gray1 - smooth1)[::3, ::3] ** 2)
    return squared_error, contrast, NOISE_MARGIN * float(min(spatial_noise, np.median(squared_error[::3, ::3]) / 2))


def _sample_map(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Sample the float32 H×W or H×W×C `values` bilinearly at the float32 …×2 `points`."""
    image = torch.from_numpy(np.atleast_3d(values)).permute(2, 0, 1)[None]
    samples = sampling.sample(image, torch.from_numpy(points.reshape(1, 1, -1, 2)).permute(0, 3, 1, 2))
    return samples[0, :, 0].T.numpy().reshape(points.shape[:-1] + values.shape[2:])
