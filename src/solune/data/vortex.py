"""Particle images of a vortex with an exactly known velocity and vorticity, for validating a measurement."""

from dataclasses import dataclass

import numpy as np

from solune.data.particles import MARGIN, render_spots

DENSITY = 0.06  # particles per pixel
PARTICLE_SIGMA = 0.8  # px: the σ of a particle's image
NOISE_SIGMA = 2.0  # gray levels


@dataclass(frozen=True)
class Vortex:
    """A Lamb-Oseen vortex that starts at the frame's center and drifts to the right. Units are pixels and frames.

    At a distance r from the center, the vorticity is `peak` · exp(−r² / `core`²). A positive one is counterclockwise
    in the image. x and y are measured from the lower left corner, with y up.

    >>> Vortex(size=(48, 64)).film(3).shape
    (3, 48, 64)
    """

    size: tuple[int, int] = (256, 256)  # height and width
    core: float = 60.0
    peak: float = 0.2
    drift: float = 0.0

    def vorticity(self, x: np.ndarray, y: np.ndarray, time: float = 0) -> np.ndarray:
        """Return the vorticity at the points (`x`, `y`) at `time`."""
        return self.peak * np.exp(-((np.abs(self._get_offset(x, y, time)) / self.core) ** 2))

    def velocity(self, x: np.ndarray, y: np.ndarray, time: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the velocity (u, v) at the points (`x`, `y`) at `time`."""
        offset = self._get_offset(x, y, time)
        velocity = 1j * offset * self._compute_angular_velocity(offset) + self.drift
        return velocity.real, velocity.imag

    def advect_points(self, x: np.ndarray, y: np.ndarray, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions at the time `end` of the particles that are at (`x`, `y`) at the time `start`."""
        offset = self._get_offset(x, y, start)
        position = self._get_center(end) + offset * np.exp(1j * self._compute_angular_velocity(offset) * (end - start))
        return position.real, position.imag

    def film(self, frames: int, seed: int = 0) -> np.ndarray:
        """Render particle images at the times 0, 1, 2 and so on.

        Args:
            frames: The number of frames T.
            seed: The seed of the particles and the noise.

        Returns:
            uint8 T×H×W.
        """
        rng = np.random.default_rng(seed)
        height, width = self.size
        max_radius = np.hypot(height, width) / 2 + abs(self.drift) * frames  # covers all particles that enter the frame
        count = round(DENSITY * (2 * max_radius) ** 2)
        starts = rng.uniform(-max_radius, max_radius, (2, count)) + np.array([[width / 2], [height / 2]])
        peaks = rng.uniform(80, 220, count)
        canvas, visible = (height + 2 * MARGIN, width + 2 * MARGIN), np.s_[MARGIN:-MARGIN]
        images = np.empty((frames, height, width), np.uint8)
        for time in range(frames):
            x, y = self.advect_points(starts[0], starts[1], 0, time)
            centers = np.stack([x, height - y], axis=1) - 0.5 + MARGIN  # as columns and rows
            light = render_spots(centers, np.full(count, PARTICLE_SIGMA), peaks, canvas)[visible, visible]
            images[time] = np.clip(light + rng.normal(10, NOISE_SIGMA, self.size), 0, 255)
        return images

    def _get_center(self, time: float) -> complex:
        return complex(self.size[1] / 2 + self.drift * time, self.size[0] / 2)

    def _get_offset(self, x: np.ndarray, y: np.ndarray, time: float) -> np.ndarray:
        return x + 1j * y - self._get_center(time)

    def _compute_angular_velocity(self, offset: np.ndarray) -> np.ndarray:
        squared = np.maximum((np.abs(offset) / self.core) ** 2, 1e-12)
        return self.peak / 2 * -np.expm1(-squared) / squared
