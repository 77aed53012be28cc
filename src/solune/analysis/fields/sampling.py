"""Reduction of a dense field to the grid and the regions, one band of rows at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from solune.analysis.fields.dense import DenseField
from solune.analysis.fields.grid import MIN_CELL_COVERAGE, Grid
from solune.analysis.fields.outliers import Flag
from solune.analysis.fields.regions import Regions
from solune.analysis.fields.strain import STRAIN_COMPONENTS

MAX_BAND_PIXELS = 2**22  # limits the intermediate arrays to about 0.4 GB

Arrays = dict[str, np.ndarray]
Bands = Iterable[tuple[slice, DenseField]]  # the rows of each band of `FieldSampler.split_rows`, and the field there


@dataclass(frozen=True, eq=False)
class FieldSampler:
    """Samples the fields of a recording on one grid and in one set of regions."""

    grid: Grid
    regions: Regions
    aspect: float = 1.0  # the width of a pixel divided by its height
    stable_cells: np.ndarray | None = None  # bool R×C: true where the scene does not move

    def split_rows(self) -> Iterator[slice]:
        """Yield bands of whole cells with about `MAX_BAND_PIXELS` each, from the bottom of the frame to its top."""
        height, spacing = self.grid.height, self.grid.spacing
        band_height = max(1, MAX_BAND_PIXELS // self.grid.width // spacing) * spacing
        for stop in range(height, spacing - 1, -band_height):
            yield slice(stop - band_height if stop - band_height >= spacing else 0, stop)

    def sample_bands(self, compute_bands: Callable[[], Bands]) -> Arrays:
        """Return the arrays of `Grid.sample_field`, and for each region the means "region_NAME" and "region_coverage".

        With `stable_cells`, their median vector is subtracted. The result then has it as "offset_u" and "offset_v",
        and "stable_residual", the root mean square of what remains there. If none of them is valid, no vector is.

        Args:
            compute_bands: Returns the field. With `stable_cells`, it is called twice.
        """
        arrays = self._reduce_bands(compute_bands())
        if self.stable_cells is None:
            return arrays
        is_stable = self.stable_cells & (arrays["flag"] == 0)
        if is_stable.any():
            vectors = np.stack([arrays["u"][is_stable], arrays["v"][is_stable]], axis=1)
            u, v = np.median(vectors, axis=0)
            residual = np.sqrt(np.square((vectors - (u, v)) * (self.aspect, 1)).sum(axis=1).mean())
            shift = np.array([u, -v])
            arrays = self._reduce_bands((rows, replace(band, flow=band.flow - shift)) for rows, band in compute_bands())
        else:
            u = v = residual = np.nan
            arrays = invalidate_pair(arrays, Flag.LOW_EVIDENCE)
        return arrays | {"offset_u": np.array(u), "offset_v": np.array(v), "stable_residual": np.array(residual)}

    def _reduce_bands(self, bands: Bands) -> Arrays:
        cells: list[Arrays] = []
        totals: Arrays = defaultdict(lambda: np.zeros((2, len(self.regions.names))))
        for rows, band in bands:
            cells.append(replace(self.grid, height=len(band.flags)).sample_field(band))
            is_valid, u, v = band.flags == 0, band.flow[..., 0], -band.flow[..., 1]
            strain = {name: band.scalars[name] for name in STRAIN_COMPONENTS if name in band.scalars}
            for name, values in (
                {"u": u, "v": v} | (strain or {"speed": np.sqrt((self.aspect * u) ** 2 + v**2)})
            ).items():
                totals[name] += self.regions.sum_values(values, is_valid & ~np.isnan(values), rows)
        arrays = {name: np.concatenate([band_cells[name] for band_cells in cells]) for name in cells[0]}
        means = {f"region_{name}": total / np.where(count, count, np.nan) for name, (total, count) in totals.items()}
        return arrays | means | {"region_coverage": totals["u"][1] / self.regions.pixel_counts}


def find_stable_cells(grid: Grid, is_stable: np.ndarray) -> np.ndarray:
    """Return bool R×C, true at the cells that lie on stable ground.

    Args:
        grid: The output grid.
        is_stable: bool H×W.
    """
    return grid.average_cells(is_stable) >= MIN_CELL_COVERAGE


def invalidate_pair(arrays: Arrays, flag_bits: int) -> Arrays:
    """Return a pair's arrays with all vectors flagged and no region means.

    Args:
        arrays: The result of `FieldSampler.sample_bands`.
        flag_bits: The bits of `Flag` to add.
    """
    flags = np.where(arrays["flag"] == Flag.NO_DATA, arrays["flag"], arrays["flag"] | int(flag_bits))
    means = {name: np.full_like(values, np.nan) for name, values in arrays.items() if name.startswith("region_")}
    return arrays | means | {"flag": flags, "region_coverage": np.zeros_like(arrays["region_coverage"])}
