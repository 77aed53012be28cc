"""Prediction of positions: from each point's velocity and, while it is hidden, from whatever it used to move with."""

import numpy as np

from solune.tracking.matching import Gaussians
from solune.tracking.scene import SceneMotion

MIN_PRIOR_VARIANCE = 2.0  # px²
PRIOR_VARIANCE_GAIN = 4  # over the recent squared errors of the prediction
INITIAL_VARIANCE = 15.0**2  # px²: of the prediction while the velocity is unknown
VELOCITY_UPDATE_RATE = 0.7
VELOCITY_DECAY = 0.9  # of a hidden point's velocity in each frame
DISAGREEMENT_UPDATE_RATE = 0.2
INITIAL_DISAGREEMENT = 4.0  # px²
MIN_DISAGREEMENT = 0.3  # px²
NEIGHBOR_DISTANCE = 100.0  # px: two points this far apart are expected to disagree by 1 px in a frame
AGE_EXPONENT = 1.5  # of the growth of an offset's variance with time: between a random walk and a steady drift
MAX_PAIR_COUNT = 2**16  # of a point and a neighbor; with more than 256 points, only some serve as neighbors


class MotionModel:
    """The positions and velocities of `point_count` points.

    A point has several guides: the scene, its own last velocity, and other points. While it is visible, the model
    records each guide's disagreement, the running mean of the squared difference between the two displacements. While
    it is hidden, it follows the guides, weighted by their inverse squared disagreement.
    """

    def __init__(self, point_count: int) -> None:
        self.positions = np.zeros((point_count, 2), np.float32)
        self._velocities = np.zeros_like(self.positions)
        self._scene_shifts = np.zeros_like(self.positions)
        self._has_velocity = np.zeros(point_count, bool)
        self._visible = np.zeros(point_count, bool)
        self._extrapolation_stds = np.zeros(point_count, np.float32)  # px: of a hidden point's position
        self._innovations = np.full(point_count, INITIAL_DISAGREEMENT, np.float32)  # of the prediction, in px²
        self._disagreements = np.full((point_count, 2), INITIAL_DISAGREEMENT, np.float32)  # scene, own velocity

        neighbor_count = min(point_count, MAX_PAIR_COUNT // point_count)
        self._neighbors = np.linspace(0, point_count - 1, neighbor_count).round().astype(int)
        self._neighbor_disagreements = np.zeros((point_count, neighbor_count), np.float32)
        # From each neighbor to each point, in the last frame that showed both, and the number of frames since.
        self._offsets = np.zeros((point_count, neighbor_count, 2), np.float32)
        self._offset_ages = np.full((point_count, neighbor_count), np.inf, np.float32)

    def start_points(self, indices: np.ndarray, positions: np.ndarray) -> None:
        """Place the points `indices` at `positions`, with an unknown velocity."""
        self.positions[indices] = positions
        self._velocities[indices] = self._extrapolation_stds[indices] = 0
        self._has_velocity[indices], self._visible[indices] = False, True
        self._record_offsets()

    def predict(self, scene_motion: SceneMotion | None) -> Gaussians:
        """Return the expected positions in the next frame. Without `scene_motion`, the scene moves as before."""
        if scene_motion is not None:
            scene_shifts = scene_motion.compute_global_shifts(self.positions)
            self._velocities += scene_shifts - self._scene_shifts  # camera shake moves all points
            self._scene_shifts = scene_shifts
            is_new = ~self._has_velocity
            self._velocities[is_new] = scene_motion.sample_local_shifts(self.positions[is_new])
        variances = MIN_PRIOR_VARIANCE + PRIOR_VARIANCE_GAIN * (self._innovations + self._extrapolation_stds**2)
        return Gaussians(self.positions + self._velocities, np.where(self._has_velocity, variances, INITIAL_VARIANCE))

    def update(self, found: Gaussians, shifts: np.ndarray) -> None:
        """Move the points to the next frame.

        Args:
            found: The measured positions. Their variance is infinite for hidden points.
            shifts: The N×2 displacements since the previous frame. Only those of points visible in both are read.
        """
        visible = np.isfinite(found.variances)
        is_measured = visible & self._visible
        self._record_disagreements(shifts, is_measured)
        extrapolated_shifts, shift_stds = self._extrapolate_shifts(shifts, is_measured)
        rates = np.where(self._has_velocity, VELOCITY_UPDATE_RATE, 1).astype(np.float32)[:, None]
        smoothed_shifts = self._velocities + rates * (shifts - self._velocities)
        self._velocities = np.where(is_measured[:, None], smoothed_shifts, extrapolated_shifts)
        self._has_velocity |= is_measured
        self.positions = np.where(visible[:, None], found.positions, self.positions + extrapolated_shifts)
        self._extrapolation_stds = np.where(visible, 0, self._extrapolation_stds + shift_stds)
        self._visible = visible
        self._offset_ages += 1
        self._record_offsets()
        self._correct_from_neighbors(np.flatnonzero(~visible), found.variances[self._neighbors])

    def _record_offsets(self) -> None:
        both_visible = self._visible[:, None] & self._visible[self._neighbors]
        offsets = self.positions[:, None] - self.positions[self._neighbors]
        self._offsets[both_visible], self._offset_ages[both_visible] = offsets[both_visible], 0

    def _record_disagreements(self, shifts: np.ndarray, is_measured: np.ndarray) -> None:
        """Compare the `shifts` of the points for which `is_measured` with those of their guides."""
        scene_errors = _sum_squares(shifts - self._scene_shifts)
        # A velocity does not last, so it is a good guide only for a point that is slow in the frame.
        own_errors = _sum_squares(shifts - VELOCITY_DECAY * self._velocities) + _sum_squares(shifts) / 2
        rates = DISAGREEMENT_UPDATE_RATE * is_measured[:, None].astype(np.float32)
        self._disagreements += rates * (np.column_stack([scene_errors, own_errors]) - self._disagreements)
        innovations = _sum_squares(shifts - self._velocities)
        self._innovations += rates[:, 0] * self._has_velocity * (innovations - self._innovations)
        changes = _sum_squares(shifts[:, None] - shifts[self._neighbors]) - self._neighbor_disagreements
        self._neighbor_disagreements += rates * is_measured[self._neighbors] * changes

    def _extrapolate_shifts(self, shifts: np.ndarray, is_measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's displacement according to its guides, and the standard deviation of that."""
        scene_weights, own_weights = (self._disagreements.T[..., None] + MIN_DISAGREEMENT) ** -2
        is_guide = is_measured[self._neighbors] & np.isfinite(self._offset_ages)
        neighbor_weights = is_guide * self._compute_neighbor_variances(np.s_[:]) ** -2
        total = scene_weights + own_weights + neighbor_weights.sum(axis=1, keepdims=True)
        guided = scene_weights * self._scene_shifts + own_weights * VELOCITY_DECAY * self._velocities
        return (guided + neighbor_weights @ shifts[self._neighbors]) / total, total[:, 0] ** -0.25

    def _correct_from_neighbors(self, hidden: np.ndarray, neighbor_variances: np.ndarray) -> None:
        """Average the positions of the points `hidden` with their last known offsets from visible neighbors.

        So when one point of an occluded subject is found again, the search for the others moves there too.
        """
        variances = (
            self._compute_neighbor_variances(hidden) * self._offset_ages[hidden] ** AGE_EXPONENT + neighbor_variances
        )
        weights = (variances**-2)[..., None]
        own_weights = self._extrapolation_stds[hidden, None] ** -4
        corrections = self._offsets[hidden] + self.positions[self._neighbors] - self.positions[hidden, None]
        self.positions[hidden] += (weights * corrections).sum(axis=1) / (weights.sum(axis=1) + own_weights)
        self._extrapolation_stds[hidden] = np.minimum(
            self._extrapolation_stds[hidden], np.sqrt(variances.min(axis=1, initial=np.inf))
        )

    def _compute_neighbor_variances(self, points: np.ndarray | slice) -> np.ndarray:
        """Return the expected squared difference in one frame's displacement between `points` and each neighbor."""
        by_distance = _sum_squares(self._offsets[points]) / NEIGHBOR_DISTANCE**2
        return np.asarray(self._neighbor_disagreements[points] + MIN_DISAGREEMENT + by_distance)


def _sum_squares(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)
