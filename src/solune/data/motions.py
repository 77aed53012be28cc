"""Motion models for the layers of a generated scene. Points and vectors are complex numbers x + iy, in pixels."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline

Motion = Callable[[np.ndarray], np.ndarray]  # from a point in the first frame to its displacement by the second
GRID_NODE_COUNT = 12  # along each side of the grid on which a motion is evaluated
FIXED_POINT_STEPS, FIXED_POINT_DAMPING = 4, 0.8  # for inverting a motion
MAX_ANGLE = 7  # radians: more than a full turn
MAX_DEFORMATION, MAX_BENDING = 0.12, 0.06  # fractions of a layer's radius, small enough to keep it invertible
BENDING_PROBABILITY, ROLL_PROBABILITY = 0.4, 0.4
EXPANSION_PER_SPEED, MAX_EXPANSION = 0.035, 0.6  # relative growth of the nearest plane between the frames
MIN_INVERSE_DEPTH = 0.05  # at the horizon


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw from `rng` a number that is log-uniformly distributed from `low` to `high`."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_planar_motion(rng: Generator, center: complex, radius: float, speed: float, deformation: float) -> Motion:
    """Draw the motion of a plane: translation, similarity, shear, perspective, and sometimes a non-rigid deformation.

    With z = (point − center) / radius, the displacement is

        shift + strength · (z · (similarity + 0.4 · tanh(Re(tilt · z))) + shear · z̄ / 2) + three sine waves.

    The real part of `similarity` scales, and its imaginary part rotates.

    Args:
        rng: The random generator.
        center: The layer's center.
        radius: The layer's radius in px.
        speed: The typical `shift` in px.
        deformation: The typical `strength`, as a fraction of `speed`.
    """
    strength = min(deformation * speed * draw_log_uniform(rng, 0.1, 2), MAX_DEFORMATION * radius)
    shift, similarity, shear, tilt, *waves = rng.standard_normal((10, 2)) @ (1, 1j)
    shift = speed * (0.8 * shift.real + 0.6j * shift.imag)  # horizontal motion is more common than vertical
    similarity = similarity.real + 0.5j * similarity.imag  # and scaling more common than rotation
    frequency = rng.uniform(1, 3)
    bending = min(rng.uniform(0.05, 0.3) * speed, MAX_BENDING * radius / frequency)
    is_bent = rng.uniform() < BENDING_PROBABILITY
    wave_vectors = frequency * np.array(waves[:3])
    amplitudes = bending * np.array(waves[3:])
    phases = rng.uniform(0, MAX_ANGLE, 3)

    def compute_displacement(points: np.ndarray) -> np.ndarray:
        z = (points - center) / radius
        perspective = 0.4 * np.tanh((tilt * z).real)
        similarity_flow = z * (similarity + perspective)
        sheared = 0.5 * shear * z.conj()
        flow = shift + strength * (similarity_flow + sheared)
        if is_bent:
            flow = flow + np.sin((z[..., None] * wave_vectors).real + phases) @ amplitudes
        return flow

    return compute_displacement


def draw_forward_motion(rng: Generator, size: Sequence[int], speed: float) -> Motion:
    """Draw the flow of a camera that moves along its optical axis over a ground plane, optionally between two walls.

    The flow points away from the focus of expansion, and grows with the inverse depth.

    Args:
        rng: The random generator.
        size: The frame's height and width.
        speed: The scene's typical displacement in px.
    """
    focus = complex(*(rng.uniform(0.2, 0.8, 2) * size[::-1]))
    roll = np.exp(1j * rng.uniform(0, MAX_ANGLE)) if rng.uniform() < ROLL_PROBABILITY else 1
    plane_directions = np.array([-1j, 1, -1, 0])  # ground, walls, sky: where inverse depth increases
    inverse_distances = [1, *rng.uniform(0, 0.6, 2), 0]
    planes = plane_directions * roll * inverse_distances / min(size)
    expansion = min(EXPANSION_PER_SPEED * speed, MAX_EXPANSION)
    pan = 0.3 * speed * complex(*rng.standard_normal(2) * (1, 0.3))

    def compute_displacement(points: np.ndarray) -> np.ndarray:
        z = points - focus
        inverse_depth = (z[..., None] * planes).real.max(axis=-1) + MIN_INVERSE_DEPTH
        return pan + expansion * z * np.tanh(inverse_depth)

    return compute_displacement


def compute_remaining_flows(motion: Motion, box: tuple[slice, slice], times: Sequence[float]) -> list[np.ndarray]:
    """Return for each time t the H×W×2 flow from time t to time 1.

    Points have a constant velocity, so the point at z started from the p with p + t · motion(p) = z.

    Args:
        motion: The displacement from time 0 to time 1.
        box: The rows and columns of the pixels.
        times: The values of t.

    >>> flows = compute_remaining_flows(lambda points: np.full_like(points, 4), np.s_[0:6, 0:8], times=(0, 0.75))
    >>> [flow[0, 0].round().tolist() for flow in flows]
    [[4.0, 0.0], [1.0, 0.0]]
    """
    rows, columns = (np.linspace(side.start, side.stop - 1, GRID_NODE_COUNT) for side in box)
    nodes = columns + 1j * rows[:, None]
    time = np.reshape(times, (-1, 1, 1))
    flow = motion(nodes)
    for _ in range(FIXED_POINT_STEPS):
        flow = flow + FIXED_POINT_DAMPING * (motion(nodes - time * flow) - flow)
    remaining_flow = ((1 - time) * flow).astype(np.complex64)
    weights_y, weights_x = (_compute_spline_weights(max(0, side.stop - side.start)) for side in box)
    lines = (remaining_flow @ weights_x.T).view(np.float32)  # u and v interleaved, along each row of nodes
    return list((weights_y @ lines).reshape(len(times), len(weights_y), len(weights_x), 2))


@cache
def _compute_spline_weights(pixel_count: int) -> np.ndarray:
    """Return each grid node's weight at `pixel_count` pixels. OpenCV's bicubic kernel distorts linear ramps."""
    spline = CubicSpline(np.linspace(0, 1, GRID_NODE_COUNT), np.eye(GRID_NODE_COUNT))
    return spline(np.linspace(0, 1, pixel_count)).astype(np.float32)
