"""The mean flow, its uncertainty and its fluctuations, accumulated one pair at a time."""

import numpy as np

from solune.analysis.fields.derivatives import Steps, compute_vorticity


class RunningStatistics:
    """Welford's algorithm, which keeps a small fluctuation on a large mean exact.

    Args:
        shape: The (R, C) of the grid.

    >>> statistics = RunningStatistics((1, 1))
    >>> for u in (1.0, np.nan, 3.0):
    ...     statistics.add_pair(np.full((1, 1), u), np.full((1, 1), -u), np.zeros((1, 1)))
    >>> [statistics.compute_arrays((1, 1))[name].item() for name in ("u_mean", "u_std", "uv_covariance", "samples")]
    [2.0, 1.0, -1.0, 2]
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self._count, self._step_count = np.zeros((2, *shape), np.int32)
        self._u, self._v, self._speed = np.zeros((3, *shape))  # running means
        self._uu, self._vv, self._uv = np.zeros((3, *shape))  # sums of products of the deviations from them
        self._squared_uncertainty, self._squared_steps = np.zeros((2, *shape))  # sums; a step is from pair to pair
        self._previous = np.full((2, *shape), np.nan)

    def add_pair(self, u: np.ndarray, v: np.ndarray, uncertainty: np.ndarray) -> None:
        """Add the next pair's vectors.

        Args:
            u: R×C. NaN vectors are skipped.
            v: R×C.
            uncertainty: R×C, in the same unit.
        """
        is_valid = ~np.isnan(u)
        self._count += is_valid
        weight = 1 / np.maximum(self._count, 1)
        u_deviation = np.where(is_valid, u - self._u, 0)
        v_deviation = np.where(is_valid, v - self._v, 0)
        self._u += weight * u_deviation
        self._v += weight * v_deviation
        self._speed += weight * np.where(is_valid, np.hypot(u, v) - self._speed, 0)
        self._uu += (1 - weight) * u_deviation**2
        self._vv += (1 - weight) * v_deviation**2
        self._uv += (1 - weight) * u_deviation * v_deviation
        self._squared_uncertainty += np.where(is_valid, np.square(uncertainty, dtype=float), 0)
        squared_step = (u - self._previous[0]) ** 2 + (v - self._previous[1]) ** 2
        self._step_count += ~np.isnan(squared_step)
        self._squared_steps += np.nan_to_num(squared_step)
        self._previous[:] = u, v

    def compute_arrays(self, steps: Steps) -> dict[str, np.ndarray]:
        """Return the statistics by variable name. A mean needs one vector, and a fluctuation two.

        Args:
            steps: The grid's spacing along x and y, in the length unit of the velocities.
        """
        u, v, speed = (np.where(self._count > 0, mean, np.nan) for mean in (self._u, self._v, self._speed))
        count = np.where(self._count > 1, self._count, np.nan)
        return {
            "u_mean": u,
            "v_mean": v,
            "speed_mean": speed,
            "vorticity_mean": compute_vorticity(u, v, steps),
            "u_std": np.sqrt(self._uu / count),
            "v_std": np.sqrt(self._vv / count),
            "uv_covariance": self._uv / count,
            "samples": self._count,
            "mean_uncertainty": self._compute_mean_uncertainty(),
        }

    def _compute_mean_uncertainty(self) -> np.ndarray:
        """Return the standard error of the mean vector, and at least what the vectors' own uncertainties imply.

        Consecutive pairs with the autocorrelation ρ count as N·(1 − ρ) / (1 + ρ) independent samples.
        """
        count = np.where(self._count > 0, self._count, np.nan)
        variance = (self._uu + self._vv) / np.maximum(count - 1, 1)
        expected_steps = 2 * variance * self._step_count  # of `_squared_steps`, if ρ were 0
        autocorrelation = np.clip(1 - self._squared_steps / np.where(expected_steps > 0, expected_steps, np.nan), 0, 1)
        independent_count = count * np.nan_to_num((1 - autocorrelation) / (1 + autocorrelation), nan=1)
        return np.sqrt(np.maximum(variance / np.maximum(independent_count, 1), self._squared_uncertainty / count**2))
