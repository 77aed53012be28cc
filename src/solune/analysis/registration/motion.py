"""The motion from the reference to a frame, and the least-squares constraints to which it is fitted."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

CELL_SIZE = 4  # px, approximately: constraints and deformations have one value per cell

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Motion:
    """A map from positions in the reference to positions in a frame: `transform` @ (x, y, 1) + `deformation`."""

    size: Size
    transform: np.ndarray = field(default_factory=lambda: np.eye(2, 3))  # 2×3, in px
    deformation: np.ndarray | None = None  # float32 h×w×2, in px, for each cell

    def compute_flow(self) -> np.ndarray:
        """Return the displacement of each pixel of the reference, float32 H×W×2."""
        height, width = self.size
        flow = _evaluate_transform(self.transform, np.arange(width), np.arange(height))
        if self.deformation is not None:
            flow += cv2.resize(self.deformation, (width, height), interpolation=cv2.INTER_LINEAR)
        return flow

    def compute_cell_flow(self) -> np.ndarray:
        """Return the displacement at the center of each cell, float32 h×w×2."""
        flow = _evaluate_transform(self.transform, *compute_cell_centers(self.size))
        return flow if self.deformation is None else flow + self.deformation

    def translate(self, shift: np.ndarray) -> "Motion":
        """Return this motion preceded by a `shift` (dx, dy) in the reference's coordinates."""
        transform = self.transform.copy()
        transform[:, 2] += transform[:, :2] @ shift
        return replace(self, transform=transform)

    def rotate(self, angle: float) -> "Motion":
        """Return this motion's transform preceded by a rotation by `angle` radians about the reference's center."""
        center = (self.size[1] - 1) / 2, (self.size[0] - 1) / 2
        rotation = np.vstack([cv2.getRotationMatrix2D(center, -math.degrees(angle), 1), (0, 0, 1)])
        return Motion(self.size, self.transform @ rotation)


@dataclass(frozen=True)
class Constraints:
    """A Gaussian likelihood for the flow u of each cell, in information form. Its cost is uᵀ·P·u − 2·uᵀ·b.

    A cell without texture has P = 0, and one with a straight edge has a P of rank 1.
    """

    precision: np.ndarray  # P: float32 h×w×3, the entries xx, xy and yy, in 1/px²
    weighted_flow: np.ndarray  # b: float32 h×w×2, P times the measured flow

    @classmethod
    def from_flow(cls, flow: np.ndarray, precision: np.ndarray) -> "Constraints":
        """Return the constraints of an h×w×2 `flow` with the isotropic h×w `precision`."""
        return cls(precision[..., None] * np.array([1, 0, 1], np.float32), precision[..., None] * flow)

    def __add__(self, other: "Constraints") -> "Constraints":
        return Constraints(self.precision + other.precision, self.weighted_flow + other.weighted_flow)

    def compute_residual(self, flow: np.ndarray) -> np.ndarray:
        """Return b − P·u for the h×w×2 `flow` u."""
        return self.weighted_flow - multiply_symmetric(self.precision, flow)


def multiply_symmetric(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply symmetric 2×2 `matrices`, given as …×3 entries xx, xy and yy, by …×2 `vectors`."""
    xx, xy, yy = np.moveaxis(matrices, -1, 0)
    u, v = np.moveaxis(vectors, -1, 0)
    return np.stack([xx * u + xy * v, xy * u + yy * v], axis=-1)


def average_cells(image: np.ndarray) -> np.ndarray:
    """Return the mean of the H×W or H×W×C `image` in each cell."""
    height, width = image.shape[:2]
    cell_counts = math.ceil(width / CELL_SIZE), math.ceil(height / CELL_SIZE)
    return cv2.resize(image, cell_counts, interpolation=cv2.INTER_AREA)


def compute_cell_centers(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the x of each column of cells and the y of each row, in px, for frames of `size`."""
    y, x = ((np.arange(count := math.ceil(side / CELL_SIZE)) + 0.5) * side / count - 0.5 for side in size)
    return x, y


def _evaluate_transform(transform: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the displacement under `transform` on the grid of columns `x` and rows `y`."""
    flow = np.empty((len(y), len(x), 2), np.float32)
    for axis, (x_slope, y_slope, offset) in enumerate(transform - np.eye(2, 3)):
        flow[..., axis] = (x_slope * x + offset).astype(np.float32) + (y_slope * y).astype(np.float32)[:, None]
    return flow
