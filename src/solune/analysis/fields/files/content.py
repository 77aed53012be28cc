"""The variables and the description of a field file, in any format."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from solune.analysis.fields.derivatives import Steps
from solune.analysis.fields.outliers import Flag, OutlierTreatment
from solune.analysis.fields.sampling import Arrays
from solune.analysis.fields.units import get_unit_size
from solune.errors import SoluneError
from solune.formats.geotiff import Georeference
from solune.formats.provenance import format_mark
from solune.jobs.migrations import FIELD_VERSION, migrate_field_description

FORMAT = "solune field"
AXES = "x and u point right and y and v point up from the frame's lower left corner. Counterclockwise is positive."
MAP_AXES = "x and u point east and y and v point north, on the map's grid. Counterclockwise is positive."

# Each variable's long name and unit, where U stands for the vectors' unit, and L and T for its length and time.
VARIABLES = {
    "u": ("{quantity} along x", "U"),
    "v": ("{quantity} along y", "U"),
    "speed": ("speed", "U"),
    "vorticity": ("vorticity, positive counterclockwise", "1/T"),
    "divergence": ("divergence", "1/T"),
    "strain_xx": ("Green-Lagrange normal strain along x", "1"),
    "strain_yy": ("Green-Lagrange normal strain along y", "1"),
    "strain_xy": ("Green-Lagrange shear strain, half the engineering shear strain", "1"),
    "strain_major": ("larger principal strain", "1"),
    "strain_minor": ("smaller principal strain", "1"),
    "strain_angle": ("direction of the larger principal strain, counterclockwise from x", "degree"),
    "flag": ("why a vector is invalid; 0 for a valid one", "1"),
    "uncertainty": ("uncertainty of the vector; about 95 % of errors are within twice it", "U"),
    "correlation": ("local normalized cross-correlation of the frames after warping", "1"),
    # Statistics over time
    "u_mean": ("mean velocity along x", "U"),
    "v_mean": ("mean velocity along y", "U"),
    "speed_mean": ("mean speed", "U"),
    "vorticity_mean": ("vorticity of the mean flow", "1/T"),
    "u_std": ("root mean square fluctuation of u", "U"),
    "v_std": ("root mean square fluctuation of v", "U"),
    "uv_covariance": ("mean product of the fluctuations of u and v", "L^2/T^2"),
    "samples": ("number of vectors in the statistics", "1"),
    "mean_uncertainty": ("standard error of the mean vector", "U"),
    # Series against time
    "offset_u": ("median u of the stable ground, which was subtracted", "U"),
    "offset_v": ("median v of the stable ground, which was subtracted", "U"),
    "stable_residual": ("root mean square of the vectors on stable ground", "U"),
    "coverage": ("fraction of a region's pixels that are valid", "1"),
}
INTEGER_VARIABLES = ("flag", "samples")


class Description(BaseModel):
    """How a field was measured. Every file stores the fields that are not None."""

    software: str = format_mark()
    format: str = FORMAT
    format_version: int = FIELD_VERSION
    quantity: Literal["velocity", "displacement"]
    axes: str = AXES
    flags: str = " + ".join(f"{flag.value} {flag.name.lower()}" for flag in Flag)
    units: str  # of the vectors
    length_unit: str  # "m" or "px"
    time_unit: str  # "s" or "frame"
    time_axis_unit: str
    pixel_width: float  # in `length_unit`
    pixel_height: float
    pixel_size_source: str
    interval: float  # in `time_unit`: the median time from one frame to the next in a pair
    interval_source: str
    frame_width: int  # px
    frame_height: int
    grid_spacing: int
    spatial_resolution: float | None = None  # in `length_unit`; see `estimate_resolution`
    pairs: int  # the length of the time axis
    footage: str
    weights: str
    weights_sha256: str
    polish: str
    outliers: OutlierTreatment
    background: str = "none"
    reference_frame: int | None = None
    strain_window: float | None = None  # px
    map_transform: str | None = None  # the frames' top left corner and pixel size in `map_unit`: "X Y WIDTH HEIGHT"
    map_unit: str | None = None
    map_crs: str | None = None  # such as "EPSG:32632"

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns of the grid."""
        return self.frame_height // self.grid_spacing, self.frame_width // self.grid_spacing

    @property
    def steps(self) -> Steps:
        """The grid's spacing along x and y, in the length unit of the vectors."""
        spacing = self.grid_spacing / get_unit_size(self.units.partition("/")[0], self.length_unit)
        return spacing * self.pixel_width, spacing * self.pixel_height

    @property
    def coordinate_unit(self) -> str:
        """The unit of `x`, `y` and `extent`."""
        return self.map_unit or self.length_unit

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The coordinates of the frame's left, right, bottom and top edge."""
        if self.map_transform is None:
            return 0, self.frame_width * self.pixel_width, 0, self.frame_height * self.pixel_height
        left, top, width, height = map(float, self.map_transform.split())
        return left, left + self.frame_width * width, top - self.frame_height * height, top

    @property
    def cell_size(self) -> Steps:
        """The width and height of a grid cell, in `coordinate_unit`."""
        sides = (
            map(float, self.map_transform.split()[2:]) if self.map_transform else (self.pixel_width, self.pixel_height)
        )
        width, height = (side * self.grid_spacing for side in sides)
        return width, height

    @property
    def x(self) -> np.ndarray:
        """The centers of the grid's columns."""
        return self.extent[0] + (np.arange(self.shape[1]) + 0.5) * self.cell_size[0]

    @property
    def y(self) -> np.ndarray:
        """The centers of the grid's rows."""
        return self.extent[2] + (np.arange(self.shape[0]) + 0.5) * self.cell_size[1]

    def get_unit(self, variable: str) -> str:
        """Return the unit of the `variable` with this name."""
        length, _, time = self.units.partition("/")
        return VARIABLES[variable][1].translate(str.maketrans({"U": self.units, "L": length, "T": time}))

    def get_long_name(self, variable: str) -> str:
        """Return the meaning of the `variable` with this name."""
        return VARIABLES[variable][0].format(quantity=self.quantity)


@dataclass(frozen=True, eq=False)
class Field:
    """The variables of one time, or the statistics over all times."""

    description: Description
    arrays: Arrays  # R×C by variable name, the lowest row first
    time: float | None = None  # None for the statistics
    frame: int = 0  # the number of the pair's first frame, or of the displaced frame
    interval: float | None = None  # the time within the pair, or since the reference frame; None if it is not stored


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The values of `Field.time`, `Field.frame` and `Field.interval` at each time, and its name."""

    times: np.ndarray
    frames: np.ndarray
    intervals: np.ndarray
    names: list[str]


@dataclass(frozen=True, eq=False)
class FieldContent:
    """The input of a writer, which must exhaust `fields` before it calls either function."""

    description: Description
    time_axis: TimeAxis
    fields: Iterator[Field]
    compute_statistics: Callable[[], Arrays]
    get_stable_series: Callable[[], Arrays]
    georeference: Georeference | None


def parse_description(stored: Mapping[str, Any], path: Path, pair: int | None) -> Description:
    """Validate a stored description of any format version.

    Args:
        stored: The values by name, as numbers or as text.
        path: The file, for error messages.
        pair: The index on the time axis that the file must have, or None if it must have statistics.
    """
    if stored.get("format") != FORMAT:
        raise SoluneError("is not a field that `solune measure` wrote", path)
    values = {name: str(value) for name, value in stored.items()}
    description = Description.model_validate(migrate_field_description(values, path))
    if pair is None and description.quantity == "displacement":
        raise SoluneError("holds displacements from a reference frame, which have no mean over time", path)
    if pair is None and description.pairs == 1:
        raise SoluneError("has one pair, and a mean over time needs more", path)
    if pair is not None and not -description.pairs <= pair < description.pairs:
        raise SoluneError(f"has the pairs 0 to {description.pairs - 1}, and no pair {pair}", path)
    return description


def escape_surrogates(name: str) -> str:
    """Return a file's `name` as valid Unicode, which it need not be."""
    return name.encode(errors="backslashreplace").decode()
