"""The earlier frames that the tracker keeps, and the choice among them."""

from dataclasses import dataclass

import numpy as np

from solune.tracking.frames import PreparedFrame

MAX_KEYFRAMES = 12
OLDEST_SOURCE_VALUE = 20  # of a keyframe that is the oldest source of all points; see `_compute_values`
ONLY_SOURCE_VALUE = 1000


@dataclass(eq=False)
class Keyframe:
    """A frame with the state of N points in it."""

    frame: PreparedFrame
    time: int  # in frames, in the direction of tracking
    positions: np.ndarray  # float32 N×2
    variances: np.ndarray  # float32 N, accumulated since the query; infinite for points that were not visible
    poses: np.ndarray  # complex N: the rotation and zoom since the query
    votes: float = 0.0  # see `KeyframeStore.select_shared`


class KeyframeStore:
    """At most `MAX_KEYFRAMES` keyframes, oldest first, at intervals that grow with their age."""

    def __init__(self) -> None:
        self.keyframes: list[Keyframe] = []

    def add(self, keyframe: Keyframe) -> None:
        """Store `keyframe`. If the store is full, evict the keyframe of least value."""
        self.keyframes.append(keyframe)
        if len(self.keyframes) > MAX_KEYFRAMES:
            del self.keyframes[self._compute_values().argmin()]

    def select_sources(self, min_gap: float) -> tuple[np.ndarray, np.ndarray]:
        """Return two keyframe indices for each point, or −1 for a point that no keyframe shows.

        The first is the latest keyframe that shows the point. The second is the latest that does so at least
        `min_gap` frames before that, or else the oldest.
        """
        is_visible = np.isfinite([keyframe.variances for keyframe in self.keyframes])
        times = np.array([keyframe.time for keyframe in self.keyframes])
        latest = _find_last(is_visible)
        earlier = _find_last(is_visible & (times[:, None] <= times[latest] - min_gap))
        return latest, np.where((earlier < 0) & (latest >= 0), is_visible.argmax(axis=0), earlier)

    def select_shared(self, choices: np.ndarray, weights: np.ndarray) -> int:
        """Return one keyframe index for points that have different `choices`, which vote with `weights`.

        Votes carry over to later frames until their keyframe wins, so a minority is served too.
        """
        for keyframe, votes in zip(self.keyframes, np.bincount(choices, weights, len(self.keyframes)), strict=True):
            keyframe.votes += votes
        selected_index = int(np.argmax([keyframe.votes for keyframe in self.keyframes]))
        self.keyframes[selected_index].votes = 0.0
        return selected_index

    def _compute_values(self) -> np.ndarray:
        """Return the value of each keyframe but the newest: the interval that its eviction leaves, over its age.

        A point's oldest source has not drifted, and without its only source it is lost, so those count extra.
        """
        times = np.array([keyframe.time for keyframe in self.keyframes])
        intervals = times[1:] - np.concatenate([times[:1], times[:-2]])
        is_visible = np.isfinite([keyframe.variances for keyframe in self.keyframes])
        source_counts = is_visible.sum(axis=0)
        point_values = np.select([source_counts == 1, source_counts > 1], [ONLY_SOURCE_VALUE, OLDEST_SOURCE_VALUE])
        source_values = np.bincount(is_visible.argmax(axis=0), point_values, len(times)) / np.count_nonzero(
            source_counts
        )
        return np.asarray(intervals / (times[-1] - times[:-1]) + source_values[:-1])


def _find_last(flags: np.ndarray) -> np.ndarray:
    """Return the last true row in each column of `flags`, or −1."""
    return np.where(flags.any(axis=0), len(flags) - 1 - flags[::-1].argmax(axis=0), -1)
