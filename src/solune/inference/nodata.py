"""Flow near missing data. The network's input is inpainted there, which biases vectors into or out of the region."""

import cv2
import numpy as np
import torch
from torch import Tensor

from solune.footage.missing import inpaint_missing
from solune.ops.filters import compute_window_mean
from solune.ops.sampling import to_grayscale, warp

RELIABLE_DISTANCE = 8  # px from missing data, beyond which the flow magnitude is reliable
DISTANCE_MARGIN = 4  # px added to a vector's magnitude, within which missing data may have biased it
WINDOW_RADIUS = 2  # px, of the window in which the residuals of two flows are compared
MAX_RESIDUAL_RATIO = 0.5  # of the inpainted flow's residual to the network's, below which the inpainted flow is used


def inpaint_flow_near_nodata(
    images1: Tensor, images2: Tensor, flow: Tensor, missing1: Tensor | None, missing2: Tensor | None
) -> Tensor:
    """Replace vectors near missing data by inpainted ones, where they end in missing data or that lowers the residual.

    Args:
        images1: The first frames, B×3×H×W.
        images2: The second frames, B×3×H×W.
        flow: B×2×H×W flow in pixels.
        missing1: bool B×1×H×W, true where the first frames have no data, or None.
        missing2: The same for the second frames.

    >>> images, flow = torch.rand(1, 3, 20, 40), torch.zeros(1, 2, 20, 40)
    >>> nodata = (torch.arange(40) >= 30).expand(1, 1, 20, 40)
    >>> flow[..., 28:] = 3  # the true flow is zero
    >>> float(inpaint_flow_near_nodata(images, images, flow, nodata, nodata)[..., :30].abs().max())
    0.0
    """
    empty_mask = torch.zeros_like(flow[:, :1], dtype=torch.bool)
    missing1, missing2 = (empty_mask if missing is None else missing for missing in (missing1, missing2))
    pairs = zip(flow.cpu().numpy(), (missing1 | missing2)[:, 0].cpu().numpy(), strict=True)
    inpainted = torch.from_numpy(np.stack([_inpaint_affected_vectors(*pair) for pair in pairs])).to(flow.device)

    first, second = (to_grayscale(images.to(flow.device)) for images in (images1, images2))

    def compute_residual(vectors: Tensor) -> Tensor:
        difference = (warp(second, vectors) - first).abs()
        return compute_window_mean(difference.masked_fill(missing1, 0), WINDOW_RADIUS)

    ends_in_nodata = warp(missing2.float(), inpainted) > 0.5
    is_better = compute_residual(inpainted) < MAX_RESIDUAL_RATIO * compute_residual(flow)
    return torch.where(ends_in_nodata | is_better, inpainted, flow)


def _inpaint_affected_vectors(flow: np.ndarray, nodata: np.ndarray) -> np.ndarray:
    """Inpaint each vector of 2×H×W `flow` that is within its own magnitude of the bool H×W `nodata` region."""
    distance = cv2.distanceTransform((~nodata).astype(np.uint8), cv2.DIST_L2, 3)
    speed = np.linalg.norm(_inpaint_flow(flow, distance <= RELIABLE_DISTANCE), axis=0)
    return _inpaint_flow(flow, distance <= speed + DISTANCE_MARGIN)


def _inpaint_flow(flow: np.ndarray, invalid: np.ndarray) -> np.ndarray:
    if invalid.all() or not invalid.any():
        return flow
    return np.stack([inpaint_missing(component, invalid) for component in flow])
