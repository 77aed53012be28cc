"""Conversion of journal entries, in px, to the fields of a file, in physical units."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from solune.analysis.fields.derivatives import compute_divergence, compute_vorticity
from solune.analysis.fields.duplicates import find_duplicates
from solune.analysis.fields.files.content import Description, Field, TimeAxis
from solune.analysis.fields.journal import Journal
from solune.analysis.fields.outliers import Flag, is_usable, treat_outliers
from solune.analysis.fields.sampling import Arrays, invalidate_pair
from solune.analysis.fields.statistics import RunningStatistics
from solune.analysis.fields.strain import STRAIN_COMPONENTS, compute_principal_strains
from solune.analysis.fields.units import get_unit_size


class FieldConverter:
    """Yields a run's fields in the order of time. Its statistics and series are complete after the last one.

    Args:
        journal: The complete journal.
        entry_indices: The index in `journal` of each time.
        description: Of the file.
        time_axis: Of the file.
    """

    def __init__(
        self, journal: Journal, entry_indices: list[int], description: Description, time_axis: TimeAxis
    ) -> None:
        self._journal, self._entry_indices = journal, entry_indices
        self._description, self._time_axis = description, time_axis
        self._statistics = RunningStatistics(description.shape)
        self._series: dict[str, list[np.ndarray]] = defaultdict(list)
        self._vector_counts: Counter[str] = Counter()
        self.is_duplicate = np.zeros(len(journal), bool)
        if description.quantity == "velocity":
            entries = map(journal.read_entry, entry_indices)
            summary = np.array(
                [[float(entry[key]) for key in ("difference", "residual", "is_moving")] for entry in entries]
            )
            self.is_duplicate = find_duplicates(summary[:, 0], summary[:, 1], summary[:, 2] > 0)

    def __iter__(self) -> Iterator[Field]:
        axis = self._time_axis
        for index, entry in enumerate(map(self._journal.read_entry, self._entry_indices)):
            if self.is_duplicate[index]:
                entry = invalidate_pair(entry, Flag.DUPLICATE_FRAME | Flag.LOW_EVIDENCE)
            interval = float(axis.intervals[index])
            arrays = self._convert_entry(entry, interval)
            yield Field(self._description, arrays, float(axis.times[index]), int(axis.frames[index]), interval)

    @property
    def flagged_fraction(self) -> float:
        """The fraction of outliers among the vectors that have data."""
        return self._vector_counts["outliers"] / max(self._vector_counts["with data"], 1)

    def compute_statistics(self) -> Arrays:
        """Return the statistics over time, of which a displacement field has none."""
        description = self._description
        return self._statistics.compute_arrays(description.steps) if description.quantity == "velocity" else {}

    def get_region_series(self) -> Arrays:
        """Return the T×K means of the regions, by variable name."""
        series = {
            name.removeprefix("region_"): np.array(self._series[name]) for name in self._series if "region_" in name
        }
        coverage = series.pop("coverage")
        if self._description.quantity == "displacement":
            series |= compute_principal_strains(*(series[name] for name in STRAIN_COMPONENTS))
        return series | {"coverage": coverage}

    def get_stable_series(self) -> Arrays:
        """Return "offset_u", "offset_v" and "stable_residual" at each time, or nothing without stable ground."""
        return {name: np.array(values) for name, values in self._series.items() if "region_" not in name}

    def _convert_entry(self, entry: Arrays, interval: float) -> Arrays:
        """Return the variables of one time, and add them to the statistics and series."""
        description = self._description
        length_unit, _, time_unit = description.units.partition("/")
        duration = interval / get_unit_size(time_unit, description.time_unit) if time_unit else 1
        scale = 1 / (get_unit_size(length_unit, description.length_unit) * duration)
        x_scale, y_scale = description.pixel_width * scale, description.pixel_height * scale
        series_scales = {"region_u": x_scale, "offset_u": x_scale, "region_v": y_scale, "offset_v": y_scale}
        series_scales |= {"region_speed": y_scale, "stable_residual": y_scale}  # both are in pixel heights
        for name, values in entry.items():
            if name in series_scales or name.startswith("region_"):
                self._series[name].append(values * series_scales.get(name, 1))

        vectors, flags = treat_outliers(np.dstack([entry["u"], entry["v"]]), entry["flag"], description.outliers)
        self._vector_counts["with data"] += int(np.count_nonzero(flags != Flag.NO_DATA))
        self._vector_counts["outliers"] += int(np.count_nonzero(flags > Flag.NO_DATA))
        u, v = vectors[..., 0] * x_scale, vectors[..., 1] * y_scale
        uncertainty = entry["uncertainty"] * float(np.hypot(x_scale, y_scale) / np.sqrt(2))
        if description.quantity == "displacement":
            derived = {name: np.where(flags == 0, entry[name], np.nan) for name in STRAIN_COMPONENTS}
            derived |= compute_principal_strains(*derived.values())
        else:
            usable_u, usable_v = (np.where(is_usable(flags), component, np.nan) for component in (u, v))
            self._statistics.add_pair(usable_u, usable_v, uncertainty)
            derived = {
                "speed": np.hypot(u, v),
                "vorticity": compute_vorticity(usable_u, usable_v, description.steps),
                "divergence": compute_divergence(usable_u, usable_v, description.steps),
            }
        return {
            "u": u,
            "v": v,
            **derived,
            "flag": flags,
            "uncertainty": uncertainty,
            "correlation": entry["correlation"],
        }
