"""Fitting a motion model to the constraints of the cells."""

import math
from dataclasses import replace

import cv2
import numpy as np

from solune.analysis.registration.motion import Constraints, Motion, compute_cell_centers, multiply_symmetric

PARAMETER_COUNTS = {"translation": 2, "rigid": 3, "affine": 6}  # of the global models

_DAMPING = np.tile([10.0**2, 10.0**2, 0.05**2], 2)  # prior precisions of a step, for the entries of a 2×3 transform
_RIGID_ITERATIONS = 3
_ROBUST_ITERATIONS = 10
_MIN_ROBUST_SCALE = 0.05  # px
_COST_PER_PARAMETER = 8  # the decrease in χ² that justifies one more parameter
_DEFORMATION_SIGMAS = (16, 8, 4, 2)  # cells: the Gaussian windows in which a deformation is fitted, in order
_ITERATIONS_PER_WINDOW = 12
_NOISE_LEVEL = 0.8  # of the residual's variance as the constraints predict it, which is conservative
_MIN_Z_SCORE = 3  # of the residual's power over that level, for it to count as deformation
_MIN_LOCAL_RATIO = 6  # of the power to the noise, for one neighborhood to count as deformed on its own
_UNBIASED_SIGMA = 3  # cells
_UNBIASED_PRIOR_PRECISION = 0.25  # 1/px²
_MIN_EIGENVALUE_RATIO = 1e-4  # keeps the precision of a straight edge invertible in float32
_EPSILON = 1e-6


def fit_motion(constraints: Constraints, model: str, initial: Motion) -> Motion:
    """Return the motion of `model` that fits `constraints` best.

    Args:
        constraints: The likelihood of each cell's flow.
        model: "dense", or one of `PARAMETER_COUNTS`.
        initial: The current estimate. Parameters that the constraints leave undetermined keep its values.
    """
    equations = _NormalEquations(constraints, initial)
    if model != "dense":
        return equations.solve(model)[0]
    fits = {name: equations.solve(name) for name in PARAMETER_COUNTS}
    best_model = min(fits, key=lambda name: fits[name][1] + _COST_PER_PARAMETER * PARAMETER_COUNTS[name])
    motion = fits[best_model][0]
    return Motion(motion.size, motion.transform, _fit_deformation(constraints, motion.compute_cell_flow()))


def fit_flow_robustly(flow: np.ndarray, precision: np.ndarray, model: str, initial: Motion) -> Motion:
    """Fit a global `model` to a flow with outliers, by iteratively reweighted least squares with Cauchy weights.

    Args:
        flow: The flow of each cell, h×w×2.
        precision: Its inverse variance, h×w, not all zero.
        model: One of `PARAMETER_COUNTS`.
        initial: As in `fit_motion`.
    """
    motion, weights = initial, precision
    for _ in range(_ROBUST_ITERATIONS):
        motion = fit_motion(Constraints.from_flow(flow, weights), model, motion)
        errors = np.linalg.norm(flow - motion.compute_cell_flow(), axis=2)
        scale = max(_MIN_ROBUST_SCALE, np.quantile(errors, 0.5, weights=precision, method="inverted_cdf"))
        weights = precision / (1 + (errors / scale) ** 2) ** 2
    return motion


def remove_shrinkage(constraints: Constraints, motion: Motion) -> Motion:
    """Return the dense `motion` after one nearly unregularized step on `constraints`: noisier, but less biased.

    A template needs this. Noise averages out over its frames, whereas a bias toward the global fit accumulates.
    """
    flow = motion.compute_cell_flow()
    correction = _fit_component(constraints, flow, _UNBIASED_SIGMA, _UNBIASED_PRIOR_PRECISION, iteration_count=1)
    return replace(motion, deformation=correction if motion.deformation is None else motion.deformation + correction)


class _NormalEquations:
    """The cost of `constraints` as a quadratic in the six entries of an affine flow about the frame's center."""

    def __init__(self, constraints: Constraints, initial: Motion) -> None:
        self._size = initial.size
        self._center = (np.array(initial.size[::-1]) - 1) / 2
        x, y = np.meshgrid(*compute_cell_centers(initial.size))
        basis = np.stack([x.ravel() - self._center[0], y.ravel() - self._center[1], np.ones(x.size)])
        xx, xy, yy = ((basis * entry) @ basis.T for entry in constraints.precision.reshape(-1, 3).T)
        self._initial = initial.transform - np.eye(2, 3)
        self._initial[:, 2] += self._initial[:, :2] @ self._center
        self._matrix = np.block([[xx, xy], [xy, yy]]) + np.diag(_DAMPING)
        self._vector = (basis @ constraints.weighted_flow.reshape(-1, 2)).T.ravel() + _DAMPING * self._initial.ravel()

    def solve(self, model: str) -> tuple[Motion, float]:
        """Return the motion of the global `model` with the least cost, and that cost."""
        if model == "affine":
            entries = np.linalg.solve(self._matrix, self._vector)
        elif model == "translation":
            entries = self._solve_translation(angle=0)
        else:
            angle = compute_angle(self._initial + np.eye(2, 3))
            for _ in range(_RIGID_ITERATIONS):
                cos, sin = math.cos(angle), math.sin(angle)
                tangents = np.vstack([np.eye(6)[[2, 5]], [-sin, -cos, 0, cos, -sin, 0]])
                angle += self._solve_step(_build_rotation_entries(angle), tangents)[2]
            entries = self._solve_translation(angle)
        cost = entries @ self._matrix @ entries - 2 * entries @ self._vector
        transform = entries.reshape(2, 3).copy()
        transform[:, 2] -= transform[:, :2] @ self._center
        return Motion(self._size, transform + np.eye(2, 3)), cost

    def _solve_translation(self, angle: float) -> np.ndarray:
        entries, tangents = _build_rotation_entries(angle), np.eye(6)[[2, 5]]
        return entries + self._solve_step(entries, tangents) @ tangents

    def _solve_step(self, entries: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        """Return the coefficients of the rows of `tangents` that, added to `entries`, minimize the cost."""
        return np.linalg.solve(tangents @ self._matrix @ tangents.T, tangents @ (self._vector - self._matrix @ entries))


def compute_angle(transform: np.ndarray) -> float:
    """Return the angle in radians of the rotation closest to the 2×3 `transform`, clockwise on screen."""
    return math.atan2(transform[1, 0] - transform[0, 1], transform[0, 0] + transform[1, 1])


def _build_rotation_entries(angle: float) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([cos - 1, -sin, 0, sin, cos - 1, 0])


def _fit_deformation(constraints: Constraints, global_flow: np.ndarray) -> np.ndarray:
    """Return the smooth deformation that, added to `global_flow`, fits `constraints`.

    Windows of decreasing width each add a component with a zero-mean prior. Its variance is estimated from the residual
    in excess of the noise, so a window adds nothing unless the frames show motion at its scale.
    """
    flow = global_flow
    cell_trace = constraints.precision[..., 0] + constraints.precision[..., 2]
    for sigma in _DEFORMATION_SIGMAS:
        if sigma > max(flow.shape[:2]) / 4:
            continue  # the global model covers this scale
        precision = _sum_windows(constraints.precision, sigma)
        trace = precision[..., 0] + precision[..., 2] + _EPSILON
        residual = _sum_windows(constraints.compute_residual(flow), sigma)
        # The squared window, which weights the noise, is a narrower Gaussian.
        noise = 2 * _sum_windows(cell_trace, sigma / math.sqrt(2)) / trace
        power = np.sum(residual**2, axis=2) / trace
        sensitivity = precision**2 @ np.array([1, 2, 1], np.float32) / trace + _EPSILON
        # The variance is that of the whole frame, or a larger one where a part of it deforms on its own.
        global_excess = np.sum(power - _NOISE_LEVEL * noise)
        window_count = 1 + np.sum(noise) / (4 * math.pi * sigma**2)
        is_significant = global_excess > _MIN_Z_SCORE * _NOISE_LEVEL * np.sum(noise) / math.sqrt(window_count)
        global_variance = global_excess / np.sum(sensitivity) if is_significant else 0
        local_excess = _sum_windows(power - _MIN_LOCAL_RATIO * noise, sigma)
        variance = np.maximum(local_excess / _sum_windows(sensitivity, sigma), global_variance)
        if variance.any():
            flow = flow + _fit_component(constraints, flow, sigma, 1 / (variance + _EPSILON**2), _ITERATIONS_PER_WINDOW)
    return flow - global_flow


def _fit_component(
    constraints: Constraints, flow: np.ndarray, sigma: float, prior_precision: np.ndarray | float, iteration_count: int
) -> np.ndarray:
    """Return a correction to `flow` from Lucas-Kanade steps in Gaussian windows of `sigma` cells, under a prior."""
    xx, xy, yy = np.moveaxis(_sum_windows(constraints.precision, sigma), -1, 0)
    prior = prior_precision + _MIN_EIGENVALUE_RATIO * (xx + yy)
    xx, yy = xx + prior, yy + prior
    covariance = np.dstack([yy, -xy, xx]) / (xx * yy - xy**2 + _EPSILON**2)[..., None]
    correction = np.zeros_like(flow)
    for _ in range(iteration_count):
        residual = _sum_windows(constraints.compute_residual(flow + correction), sigma)
        correction += multiply_symmetric(covariance, residual - prior[..., None] * correction)
    return correction


def _sum_windows(cells: np.ndarray, sigma: float) -> np.ndarray:
    """Return sums of `cells` under Gaussian windows, scaled so that the weights and their squares have equal sums."""
    return 4 * math.pi * sigma**2 * cv2.GaussianBlur(cells, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
