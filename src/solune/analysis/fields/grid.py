"""The output grid. It starts at the lower left corner of the frame, with y up."""

from dataclasses import dataclass

import cv2
import numpy as np

from solune.analysis.fields.dense import DenseField
from solune.analysis.fields.outliers import OUTLIER_FLAGS, Flag

MIN_CELL_COVERAGE = 0.75  # the mean of fewer of a cell's pixels does not represent the cell's center


@dataclass(frozen=True)
class Grid:
    """Square cells of `spacing` px in a frame of `height`×`width`. Partial cells at the top and right are omitted."""

    height: int
    width: int
    spacing: int

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns."""
        return self.height // self.spacing, self.width // self.spacing

    def average_cells(self, image: np.ndarray) -> np.ndarray:
        """Return the float32 mean of each cell, with the lowest row first.

        Args:
            image: H×W or H×W×2.

        >>> Grid(height=5, width=4, spacing=2).average_cells(np.arange(5.0).repeat(4).reshape(5, 4))
        array([[3.5, 3.5],
               [1.5, 1.5]], dtype=float32)
        """
        rows, columns = self.shape
        covered = image[self.height - rows * self.spacing :, : columns * self.spacing].astype(np.float32, copy=False)
        return cv2.resize(covered, (columns, rows), interpolation=cv2.INTER_AREA)[::-1]

    def sample_field(self, field: DenseField) -> dict[str, np.ndarray]:
        """Return R×C arrays: "u" and "v" in px with v up, "flag", and each scalar of the field.

        A cell's value is the mean of its valid pixels. If they are fewer than `MIN_CELL_COVERAGE`, it is the mean of
        all pixels with data, and gets their flags.

        Args:
            field: Of the grid's `height` and `width`.
        """
        is_valid_pixel, has_data_pixel = field.flags == 0, field.flags != Flag.NO_DATA
        is_valid = self.average_cells(is_valid_pixel) >= MIN_CELL_COVERAGE
        is_included = is_valid_pixel | (has_data_pixel & ~self._expand_cells(is_valid))
        coverage = self.average_cells(is_included)
        coverage[coverage < MIN_CELL_COVERAGE] = np.nan

        def average_included(image: np.ndarray) -> np.ndarray:
            return self.average_cells(cv2.copyTo(image, is_included.view(np.uint8)))

        flags = np.zeros(self.shape, np.int8)
        present_bits = np.bitwise_or.reduce(field.flags, axis=None)
        for flag in OUTLIER_FLAGS:
            if present_bits & flag:
                flags[~is_valid & (self.average_cells(field.flags & int(flag)) > 0)] |= int(flag)
        flags[np.isnan(coverage)] = Flag.NO_DATA
        flow = average_included(field.flow)
        scalars = {name: average_included(values) / coverage for name, values in field.scalars.items()}
        return {"u": flow[..., 0] / coverage, "v": -flow[..., 1] / coverage, "flag": flags} | scalars

    def _expand_cells(self, cells: np.ndarray) -> np.ndarray:
        """Return bool H×W, true within the `cells` that are true."""
        pixels = cells[::-1].repeat(self.spacing, axis=1).repeat(self.spacing, axis=0)
        return np.pad(pixels, ((self.height - len(pixels), 0), (0, self.width - pixels.shape[1])))
