"""What the two matchers share: their interface, the flow network, and the variance of a match."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from solune.errors import SoluneError
from solune.inference.polish import polish_flow
from solune.inference.predictor import Encoding, Predictor
from solune.networks import Iterations
from solune.tracking.frames import PreparedFrame, to_unit_range

MIN_CONTRAST = 0.015**2  # intensity variance: a patch with less is flat, and resembles any other flat patch
MIN_MISMATCH = 0.01  # even identical patches do not give an exact position
CUT_PENALTY = 8  # the factor for the squared difference of patches on two sides of a scene cut
VARIANCE_GAIN = 1.5
AGE_EXPONENT = 0.25


class Gaussians(NamedTuple):
    """N uncertain positions."""

    positions: np.ndarray  # float32 N×2 (x, y)
    variances: np.ndarray  # float32 N, in px²


class Sources(NamedTuple):
    """Where N points were seen in earlier frames."""

    frames: list[PreparedFrame]  # N, or one that all points share
    point_indices: np.ndarray  # int N
    positions: np.ndarray  # float32 N×2
    poses: np.ndarray  # complex N: the rotation and zoom from the present frame to the source frame
    ages: np.ndarray  # int N: the number of frames since the source frame
    crosses_cut: np.ndarray  # bool N: whether a scene cut lies between the two frames
    max_variances: np.ndarray  # N, in px²: a match with more is rejected


class Matches(NamedTuple):
    """Where N points are found in the present frame."""

    positions: np.ndarray  # float32 N×2
    variances: np.ndarray  # float32 N, in px²
    pose_corrections: np.ndarray  # complex N: the factor for each point's rotation and zoom


class Matcher(Protocol):
    """Finds points of earlier frames in a new frame."""

    shares_source: bool  # whether all points of one call must have the same source frame

    def match(self, sources: Sources, frame: PreparedFrame, prior: Gaussians) -> Matches:
        """Find `sources` in `frame`, preferring positions near `prior`."""


class FlowModel:
    """A predictor with the tracker's settings.

    Args:
        predictor: The flow predictor.
        iterations: The iteration counts, or None for the predictor's.
        polish: Whether to refine all flow to a fraction of a pixel.
    """

    def __init__(self, predictor: Predictor, iterations: Iterations = None, polish: bool = False) -> None:
        self._predictor = predictor
        self._iterations = iterations
        self._polish = polish

    @torch.inference_mode()
    def estimate_flow(self, images1: np.ndarray, images2: np.ndarray) -> np.ndarray:
        """Return the B×H×W×2 flow from `images1` to `images2`, both float32 B×C×H×W in [0, 1]."""
        first, second = torch.from_numpy(images1), torch.from_numpy(images2)
        return self._finalize_flow(first, second, self._predictor(first, second, self._iterations))

    @torch.inference_mode()
    def encode(self, frame: PreparedFrame) -> Encoding:
        """Encode the whole `frame` for `match`."""
        return self._predictor.encode(torch.from_numpy(to_unit_range(frame.pixels.transpose(2, 0, 1)))[None])

    @torch.inference_mode()
    def match(self, first: Encoding, second: Encoding, *missing: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the H×W×2 flow from `first` to `second`, whose masks are `missing`, and its H×W uncertainty in px."""
        prediction = self._predictor.predict(first, second, self._iterations)
        assert prediction.uncertainty is not None
        device = prediction.flow.device
        masks = (None if mask is None else torch.from_numpy(mask).to(device)[None, None] for mask in missing)
        (flow,) = self._finalize_flow(first.images, second.images, prediction.flow, *masks)
        return flow, prediction.uncertainty[0, 0].cpu().numpy()

    def _finalize_flow(self, images1: Tensor, images2: Tensor, flow: Tensor, *missing: Tensor | None) -> np.ndarray:
        """Check and optionally polish the B×2×H×W `flow` from `images1` to `images2`, and return it as B×H×W×2."""
        if not flow.sum().isfinite():
            raise SoluneError("the network's flow is not finite: try other `weights`, or `precision=fp32`")
        if self._polish:
            flow = polish_flow(images1, images2, flow, *missing)
        return flow.permute(0, 2, 3, 1).contiguous().cpu().numpy()


def compute_mismatch(
    squared_error: np.ndarray, contrast: np.ndarray, noise: np.ndarray | float, crosses_cut: np.ndarray
) -> np.ndarray:
    """Return about 1 − the correlation of patches: 0 if they differ only by noise, and 1 if they are unrelated.

    Args:
        squared_error: The mean squared difference of each pair of patches.
        contrast: The sum of their two variances.
        noise: The variance of the noise in each.
        crosses_cut: Where true, only matching texture counts: flat patches and loose matches are unrelated.
    """
    floor = 2 * MIN_CONTRAST
    excess = np.where(crosses_cut, CUT_PENALTY * squared_error + floor, np.maximum(squared_error - 2 * noise, 0))
    return np.asarray(excess / (contrast + floor))


def compute_match_variance(mismatch: np.ndarray, ambiguity: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Return the variance of matches in px². It is small if the patches are alike or the position is unambiguous.

    Args:
        mismatch: See `compute_mismatch`.
        ambiguity: The variance of the position that the search or the flow reports, in px².
        ages: The number of frames between the patches. Appearance changes with time, and pulls the match with it.
    """
    noise_to_signal = (mismatch + MIN_MISMATCH) / np.maximum(1 - mismatch, MIN_MISMATCH)
    return np.asarray(VARIANCE_GAIN * noise_to_signal * ambiguity * ages**AGE_EXPONENT, np.float32)
