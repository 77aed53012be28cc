"""Occlusion and confidence from forward-backward consistency."""

import torch.nn.functional as F
from torch import Tensor

from solune.losses.masks import compute_squared_magnitude
from solune.ops.resampling import resample
from solune.ops.sampling import compute_target_points, is_in_bounds

ABSOLUTE_TOLERANCE = 1.0  # px
RELATIVE_TOLERANCE = 0.05  # fraction of the flow magnitude, added to the absolute tolerance
CONFIDENCE_WINDOW = 5  # px: forward and backward errors can cancel at one pixel, but rarely across a window


def check_flow_consistency(
    flow: Tensor,
    backward_flow: Tensor,
    missing1: Tensor | None = None,
    missing2: Tensor | None = None,
    uncertainty: Tensor | float = 0,
) -> tuple[Tensor, Tensor]:
    """Compute occlusion and confidence from the forward-backward consistency error.

    Args:
        flow: B×2×H×W forward flow in pixels.
        backward_flow: B×2×H×W backward flow in pixels.
        missing1: bool B×1×H×W, true where the first frames have no data, or None.
        missing2: The same for the second frames.
        uncertainty: B×1×H×W in px. It lowers the confidence where both flows agree without evidence.

    Returns:
        (occlusion, confidence), each B×1×H×W. A vector that starts or ends in missing data is occluded,
        with confidence 0.

    >>> import torch
    >>> rightward_flow = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).expand(1, 2, 1, 3)
    >>> occlusion, confidence = check_flow_consistency(rightward_flow, -rightward_flow)
    >>> occlusion.flatten()  # the last pixel leaves the frame
    tensor([False, False,  True])
    """
    # A border pixel extends half a pixel past its center, so round to keep small errors in bounds.
    in_bounds = is_in_bounds(compute_target_points(flow).round(), flow.shape[2:])
    warped_backward = resample(backward_flow, flow) * in_bounds
    consistency_error = compute_squared_magnitude(flow + warped_backward).sqrt()
    magnitude = compute_squared_magnitude(flow).sqrt()
    occluded = (consistency_error > ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * magnitude) | ~in_bounds
    mean_error = F.avg_pool2d(
        consistency_error, CONFIDENCE_WINDOW, stride=1, padding=CONFIDENCE_WINDOW // 2, count_include_pad=False
    )
    confidence = 1 / (1 + mean_error + uncertainty)
    ends_in_nodata = None if missing2 is None else resample(missing2.float(), flow) > 0.5
    for invalid in (missing1, ends_in_nodata):
        if invalid is not None:
            occluded = occluded | invalid
            confidence = confidence.masked_fill(invalid, 0)
    return occluded, confidence
