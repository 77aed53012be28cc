"""The result type of an estimator, and its construction from tensors."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from solune.inference.occlusion import check_flow_consistency


@dataclass(frozen=True)
class Estimate:
    """The flow of one pair, in pixels of the input frames.

    `backward`, `occlusion` and `confidence` require `backward=True`.

    Attributes:
        flow: float32 H×W×2. Frame 1 at (x, y) matches frame 2 at (x + u, y + v). NaN where frame 1 has no data.
        backward: The flow from frame 2 to frame 1.
        occlusion: bool H×W, true where this pixel of frame 1 is not visible in frame 2.
        confidence: float32 H×W in [0, 1], higher where the error is likely to be smaller.
        uncertainty: float32 H×W in px. Most errors (89 to 99 %) are within twice it. NaN where the flow is.
    """

    flow: np.ndarray
    backward: np.ndarray | None = None
    occlusion: np.ndarray | None = None
    confidence: np.ndarray | None = None
    uncertainty: np.ndarray | None = None

    def _repr_png_(self) -> bytes:
        """Return the color-coded flow with its legend, for display in a notebook."""
        from solune.visualization.notebook import encode_flow_png

        return encode_flow_png(self.flow)


def build_estimates(
    flow: Tensor, uncertainty: Tensor, backward_flow: Tensor | None, missing1: Tensor | None, missing2: Tensor | None
) -> list[Estimate]:
    """Convert a batch of flows to one `Estimate` per pair.

    Args:
        flow: B×2×H×W forward flow.
        uncertainty: Its B×1×H×W uncertainty.
        backward_flow: B×2×H×W backward flow, or None.
        missing1: bool B×1×H×W, true where `flow` becomes NaN, or None.
        missing2: The same for `backward_flow`.

    >>> estimates = build_estimates(torch.zeros(2, 2, 4, 6), torch.ones(2, 1, 4, 6), None, None, None)
    >>> [estimate.flow.shape for estimate in estimates]
    [(4, 6, 2), (4, 6, 2)]
    """
    masked_uncertainty = uncertainty if missing1 is None else uncertainty.masked_fill(missing1, torch.nan)
    fields = {"flow": _convert_flow_to_numpy(flow, missing1), "uncertainty": masked_uncertainty[:, 0].cpu().numpy()}
    if backward_flow is not None:
        occlusion, confidence = check_flow_consistency(flow, backward_flow, missing1, missing2, uncertainty)
        fields["backward"] = _convert_flow_to_numpy(backward_flow, missing2)
        fields |= {"occlusion": occlusion[:, 0].cpu().numpy(), "confidence": confidence[:, 0].cpu().numpy()}
    return [Estimate(**{name: batch[index] for name, batch in fields.items()}) for index in range(len(flow))]


def _convert_flow_to_numpy(flow: Tensor, missing: Tensor | None) -> np.ndarray:
    """Return B×2×H×W `flow` as B×H×W×2, with NaN where `missing` is true."""
    if missing is not None:
        flow = flow.masked_fill(missing, torch.nan)
    if not flow.is_cpu:
        return torch.stack(flow.unbind(1), dim=-1).cpu().numpy()
    interleaved = np.empty((len(flow), *flow.shape[2:], 2), np.float32)
    for planes, target in zip(flow.numpy(), interleaved, strict=True):
        cv2.merge(list(planes), target)  # several times faster than PyTorch's copy
    return interleaved
