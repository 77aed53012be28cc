"""Tracking through a whole sequence, forward and backward from each point's query frame."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from solune.footage import check_mask, load_mask
from solune.footage.frame_source import DiskList, FrameSource
from solune.inference.frame_batch import compute_scaled_size
from solune.inference.predictor import Predictor
from solune.networks import Iterations
from solune.tracking.dense_matcher import DenseMatcher
from solune.tracking.frames import prepare_frame
from solune.tracking.matching import FlowModel
from solune.tracking.queries import QueryPoints
from solune.tracking.tracker import PointTracker
from solune.tracking.window_matcher import WindowMatcher

PIXELS_PER_WINDOW_POINT = 2048  # the windows of one point cost about as much as dense flow on this many pixels
MIN_DENSE_POINT_COUNT = 65  # fewer points are cheap either way, and windows follow small subjects better


class TrackedFrame(NamedTuple):
    """N points in one frame."""

    number: int  # of the frame in its source
    frame: np.ndarray
    positions: np.ndarray  # float32 N×2 (x, y); a prediction where the point is not visible
    visible: np.ndarray  # bool N


@dataclass(frozen=True)
class Tracks:
    """N points in T frames. The center of the top left pixel is (0, 0), and y points down."""

    positions: np.ndarray  # float32 T×N×2 (x, y); a prediction where the point is not visible
    visible: np.ndarray  # bool T×N: false where it is occluded, masked, outside the frame, lost or beyond a cut
    frames: np.ndarray  # int T: each frame's number in its source

    @staticmethod
    def from_frames(tracked_frames: Iterable[TrackedFrame]) -> "Tracks":
        """Collect the `tracked_frames` that `follow` yields."""
        columns = zip(
            *((tracked.positions, tracked.visible, tracked.number) for tracked in tracked_frames), strict=True
        )
        return Tracks(*map(np.array, columns))


def track_queries(
    predictor: Predictor,
    source: FrameSource,
    queries: QueryPoints,
    iterations: Iterations = None,
    scale: float = 1.0,
    mask: Any = None,
    polish: bool = False,
) -> Iterator[TrackedFrame]:
    """Yield the points in each frame, in order. If a query is not in the first frame, a backward pass runs first.

    Args:
        predictor: The flow predictor. Its `hold_still` can erase slow motion, so the callers turn it off by default.
        source: The frames.
        queries: The points to track.
        iterations: The iteration counts, or None for the predictor's.
        scale: The factor by which frames are resized for tracking. Positions stay in the frames' own pixels.
        mask: An H×W array or an image file that is not zero where the frames are ignored.
        polish: Whether to refine all flow to a fraction of a pixel.
    """
    flow_model, size = FlowModel(predictor, iterations, polish), compute_scaled_size(source.size, scale)
    zoom = np.divide(size, source.size, dtype=np.float32)[::-1]
    if mask is not None:
        check_mask(mask := load_mask(mask), source.first_frame)
    point_count = len(queries.positions)
    is_dense = point_count >= max(MIN_DENSE_POINT_COUNT, math.prod(size) / PIXELS_PER_WINDOW_POINT)

    def create_tracker() -> PointTracker:
        matcher = DenseMatcher(flow_model) if is_dense else WindowMatcher(flow_model, point_count)
        return PointTracker(matcher, flow_model, point_count)

    def advance_tracker(tracker: PointTracker, index: int, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starting = np.flatnonzero(queries.frame_indices == index)
        scaled_positions = (queries.positions[starting].astype(np.float32) + 0.5) * zoom - 0.5
        tracker.advance(prepare_frame(frame, size, mask), starting, scaled_positions)
        positions = (tracker.positions + 0.5) / zoom - 0.5
        positions[starting] = queries.positions[starting]  # as given, without the rounding errors of scaling
        return positions, tracker.visible

    earliest, latest = int(queries.frame_indices.min()), int(queries.frame_indices.max())
    with closing(DiskList()) as backward_results:  # of the frames `latest`, `latest` − 1, …, 0
        if latest > 0:
            tracker = create_tracker()
            for offset, frame in enumerate(source.read_backward(latest)):
                backward_results.append(advance_tracker(tracker, latest - offset, frame))
        tracker = create_tracker()
        for index, frame in enumerate(source.read_forward()):
            if index < earliest:
                positions, visible = backward_results[latest - index]
            else:
                positions, visible = advance_tracker(tracker, index, frame)
            if earliest <= index < latest:
                is_later = queries.frame_indices > index
                positions[is_later], visible[is_later] = (part[is_later] for part in backward_results[latest - index])
            yield TrackedFrame(source.get_frame_number(index), frame, positions, visible)
