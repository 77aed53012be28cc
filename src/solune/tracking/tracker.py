"""Tracking of points from frame to frame, in one direction of time.

Each point is matched twice in a new frame: from the latest frame that showed it, which looks most like the new one, and
from an earlier keyframe, which has drifted less. A match's variance is its source's plus its own, and the smaller one
wins, as in MFT (Neoral, Šerých and Matas, WACV 2024).
"""

import math

import numpy as np

from solune.tracking.frames import PreparedFrame, is_inside
from solune.tracking.keyframes import Keyframe, KeyframeStore
from solune.tracking.matching import FlowModel, Gaussians, Matcher, Matches, Sources
from solune.tracking.motion import MotionModel
from solune.tracking.scene import SceneMotion, estimate_scene_motion

KEYFRAME_GAPS = (3, 15, math.inf)  # frames between the two sources, used in turn
SEARCH_MARGIN = 16  # px: a point that is predicted further outside the frame is not searched for
AGREEMENT_VARIANCE = 4.0  # px²: how far apart two matches of the same thing may be
HIDDEN_VOTE = 8  # the weight of a hidden point in the choice of a shared keyframe, against 1 for a visible one
MAX_MATCH_VARIANCE = 4.0  # px²: a point without a better match is hidden
MAX_FIRST_MATCH_VARIANCE = 50.0  # in the frame after its query, a point is rarely hidden, but its motion is unknown
MAX_CHAIN_PENALTY = 20  # a good match from the latest frame is accepted however sudden the motion
POSE_VARIANCE = 0.1  # px²: a match with this variance gets half of its pose correction


class PointTracker:
    """Tracks `point_count` points with `matcher`, and the scene as a whole with `flow_model`."""

    def __init__(self, matcher: Matcher, flow_model: FlowModel, point_count: int) -> None:
        self.variances = np.full(point_count, np.inf, np.float32)  # px², since the query; infinite while hidden
        self._poses = np.ones(point_count, np.complex64)
        self._matcher = matcher
        self._flow_model = flow_model
        self._motion = MotionModel(point_count)
        self._store = KeyframeStore()
        self._time = self._last_cut_time = 0
        self._last_nonblank: tuple[PreparedFrame, int] | None = None  # a frame and its time

    @property
    def positions(self) -> np.ndarray:
        """The N×2 positions in the latest frame. Those of hidden points are predictions."""
        return self._motion.positions

    @property
    def visible(self) -> np.ndarray:
        """Whether each point was found in the latest frame."""
        return np.isfinite(self.variances)

    def advance(self, frame: PreparedFrame, query_indices: np.ndarray, query_positions: np.ndarray) -> None:
        """Track the points into `frame`, and start the points `query_indices` there at `query_positions`."""
        self._time += 1
        if self._store.keyframes:
            self._track_points(frame)
        if len(query_indices):
            self._motion.start_points(query_indices, query_positions)
            self.variances[query_indices] = np.where(frame.has_data(query_positions), 0, np.inf)
        if self.visible.any():
            state = (self.positions.copy(), self.variances.copy(), self._poses.copy())
            self._store.add(Keyframe(frame, self._time, *state))
        if not frame.is_blank:
            self._last_nonblank = frame, self._time

    def _track_points(self, frame: PreparedFrame) -> None:
        prior = self._motion.predict(self._update_scene(frame))
        latest, earlier = self._store.select_sources(KEYFRAME_GAPS[self._time % len(KEYFRAME_GAPS)])
        search_size = tuple(side + 2 * SEARCH_MARGIN for side in frame.size)
        is_searched = (latest >= 0) & is_inside(prior.positions + SEARCH_MARGIN, search_size)
        latest, earlier = np.where(is_searched, [latest, earlier], -1)
        if self._matcher.shares_source:
            latest, earlier = self._share_sources(latest, earlier)

        first = self._match(latest, frame, prior, MAX_CHAIN_PENALTY)
        # The first match narrows the prior for the second, so a similar neighbor cannot win against a consistent chain.
        is_found = np.isfinite(first.variances)
        narrowed = Gaussians(
            np.where(is_found[:, None], first.positions, prior.positions),
            np.minimum(prior.variances, AGREEMENT_VARIANCE + first.variances),
        )
        second = self._match(np.where(earlier == latest, -1, earlier), frame, narrowed)

        fused = _fuse_matches(first, second)
        # A correction of drift is no motion, so the first match gives the displacement if it can.
        shifts = np.where(is_found[:, None], first.positions, fused.positions) - self.positions
        self._motion.update(Gaussians(fused.positions, fused.variances), shifts)
        self.variances = fused.variances
        self._poses *= fused.pose_corrections

    def _update_scene(self, frame: PreparedFrame) -> SceneMotion | None:
        """Return the motion of the scene into `frame`. Return None at a cut, which is recorded, or a blank frame."""
        if self._last_nonblank is None or frame.is_blank:
            return None
        previous_frame, previous_time = self._last_nonblank
        scene_motion = estimate_scene_motion(self._flow_model, previous_frame, frame)
        if scene_motion is None:
            self._last_cut_time = self._time
        return scene_motion if previous_time == self._time - 1 else None

    def _share_sources(self, latest: np.ndarray, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Replace the per-point keyframe indices `latest` and `earlier` by one each for all points.

        On every other frame, hidden points vote for the latest keyframe that showed them.
        """
        newest = latest.max()
        choices = np.where((latest != newest) & (self._time % 2 == 0), latest, earlier)
        has_vote = (choices >= 0) & (choices != newest)
        shared = np.full_like(earlier, -1)
        if has_vote.any():
            selected_index = self._store.select_shared(
                choices[has_vote], np.where(latest == newest, 1, HIDDEN_VOTE)[has_vote]
            )
            keyframe = self._store.keyframes[selected_index]
            shared[(latest >= 0) & np.isfinite(keyframe.variances)] = selected_index
        return np.where(latest == newest, latest, -1), shared

    def _match(
        self, keyframe_indices: np.ndarray, frame: PreparedFrame, prior: Gaussians, max_penalty: float = math.inf
    ) -> Matches:
        """Match each point from its keyframe, unless the index is −1. Return accumulated variances, or infinite ones.

        A match's variance is multiplied by up to `max_penalty` for its distance from `prior`.
        """
        result = Matches(prior.positions.copy(), np.full_like(self.variances, np.inf), np.ones_like(self._poses))
        points = np.flatnonzero(keyframe_indices >= 0)
        if len(points) == 0:
            return result
        sources, source_variances = self._gather_sources(points, keyframe_indices[points])
        prior = Gaussians(prior.positions[points], prior.variances[points])
        positions, variances, pose_corrections = self._matcher.match(sources, frame, prior)
        variances *= np.minimum(1 + ((positions - prior.positions) ** 2).sum(axis=1) / prior.variances, max_penalty)
        is_found = (variances < sources.max_variances) & frame.has_data(positions)
        pose_corrections = 1 + (pose_corrections - 1) / (1 + variances / POSE_VARIANCE)
        accumulated = Matches(positions, source_variances + variances, pose_corrections)
        for column, values in zip(result, accumulated, strict=True):
            column[points[is_found]] = values[is_found]
        return result

    def _gather_sources(self, points: np.ndarray, keyframe_indices: np.ndarray) -> tuple[Sources, np.ndarray]:
        """Return the state of `points` in their `keyframe_indices`, and their variances there."""
        keyframes = self._store.keyframes
        positions, variances, poses = self.positions[points], self.variances[points], self._poses[points]
        for index in np.flatnonzero(np.bincount(keyframe_indices)):
            keyframe, rows = keyframes[index], keyframe_indices == index
            positions[rows], variances[rows] = keyframe.positions[points[rows]], keyframe.variances[points[rows]]
            poses[rows] = keyframe.poses[points[rows]] / poses[rows]
        frames = [keyframes[i].frame for i in keyframe_indices[: 1 if self._matcher.shares_source else None]]
        times = np.array([keyframe.time for keyframe in keyframes])[keyframe_indices]
        ages = self._time - times
        max_variances = np.where((variances == 0) & (ages == 1), MAX_FIRST_MATCH_VARIANCE, MAX_MATCH_VARIANCE)
        return Sources(frames, points, positions, poses, ages, times < self._last_cut_time, max_variances), variances


def _fuse_matches(first: Matches, second: Matches) -> Matches:
    """Average `first` and `second` by their inverse variances where they agree, and elsewhere take the better one."""
    differences = second.positions - first.positions
    total = first.variances + second.variances
    agree = np.isfinite(total) & ((differences**2).sum(axis=1) < 2 * AGREEMENT_VARIANCE)
    weights = (second.variances < first.variances).astype(np.float32)
    weights[agree] = first.variances[agree] / total[agree]
    return Matches(
        first.positions + weights[:, None] * differences,
        np.minimum(first.variances, second.variances),  # the two share much of their history, so fusing gains little
        first.pose_corrections + weights * (second.pose_corrections - first.pose_corrections),
    )
