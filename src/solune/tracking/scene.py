"""The motion of the whole scene, and the cuts between scenes, from thumbnails of the frames."""

from typing import NamedTuple

import cv2
import numpy as np

from solune.footage.scene_cuts import is_scene_cut
from solune.tracking.frames import PreparedFrame, make_pixel_grid
from solune.tracking.matching import FlowModel

FIT_STRIDE = 4  # thumbnail pixels between the vectors that the scene's motion is fitted to


class SceneMotion(NamedTuple):
    """The motion between two consecutive frames, in frame pixels."""

    flow: np.ndarray  # float32 h×w×2 on the thumbnail's grid
    step: np.ndarray  # the frame pixels in a thumbnail pixel, along x and y
    matrix: np.ndarray  # 2×3: the shift, rotation and zoom that fit most of `flow`

    def compute_global_shifts(self, points: np.ndarray) -> np.ndarray:
        """Return the displacement of the N×2 `points` if they move with most of the scene."""
        return np.asarray(points @ self.matrix[:, :2].T + self.matrix[:, 2] - points, np.float32)

    def sample_local_shifts(self, points: np.ndarray) -> np.ndarray:
        """Return the displacement of the N×2 `points` if they move with their surroundings."""
        x, y = ((points + 0.5) // self.step).astype(int).clip(0, np.subtract(self.flow.shape[1::-1], 1)).T
        return np.asarray(self.flow[y, x])


def estimate_scene_motion(flow_model: FlowModel, first: PreparedFrame, second: PreparedFrame) -> SceneMotion | None:
    """Return the motion from `first` to `second` by `flow_model`, or None if there is a cut between them."""
    (flow,) = flow_model.estimate_flow(*(frame.thumbnail.transpose(2, 0, 1)[None] for frame in (first, second)))
    if is_scene_cut(first.thumbnail.mean(axis=2), second.thumbnail.mean(axis=2), flow):
        return None
    step = np.divide(first.size, flow.shape[:2], dtype=np.float32)[::-1]
    starts = ((make_pixel_grid(flow.shape) + 0.5) * step - 0.5)[::FIT_STRIDE, ::FIT_STRIDE].reshape(-1, 2).copy()
    flow = flow * step
    ends = starts + flow[::FIT_STRIDE, ::FIT_STRIDE].reshape(-1, 2)
    matrix = cv2.estimateAffinePartial2D(starts, ends, method=cv2.LMEDS)[0] if len(starts) > 2 else None
    return SceneMotion(flow, step, np.eye(2, 3) if matrix is None else matrix)
