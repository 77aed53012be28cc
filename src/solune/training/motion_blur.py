"""Motion blur augmentation. It uses the teacher's flow, so it needs no ground truth."""

import torch.nn.functional as F
from torch import Tensor

from solune.ops.sampling import resize, warp
from solune.training.teacher_targets import apply_to_selected

BLUR_PASS_COUNT = 3  # each pass has 3 taps, which gives 27 equally spaced samples along the trajectory
FLOW_SMOOTHING_SIZE = 8  # px; motion blur extends beyond the boundary of a moving object


def apply_motion_blur(frames: Tensor, flow: Tensor, shutter: Tensor) -> Tensor:
    """Blur frames along their flow.

    Args:
        frames: B×3×H×W.
        flow: B×2×H×W in px.
        shutter: B, each frame's exposure time as a fraction of the frame interval.
    """
    return apply_to_selected(shutter > 0, _blur_along_flow, (frames, flow, shutter), default=frames)


def _blur_along_flow(frames: Tensor, flow: Tensor, shutter: Tensor) -> Tensor:
    smoothed_flow = resize(F.avg_pool2d(flow, FLOW_SMOOTHING_SIZE), flow.shape[2:])
    offset = smoothed_flow * shutter.view(-1, 1, 1, 1)
    for _ in range(BLUR_PASS_COUNT):
        offset = offset / 3
        frames = (warp(frames, -offset) + frames + warp(frames, offset)) / 3
    return frames
