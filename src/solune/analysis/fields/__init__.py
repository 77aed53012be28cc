"""Velocity, displacement and strain fields in physical units. In a field, y and v point up.

Functions on arrays, in px:

- `velocity` and `displacement` measure one pair, using `dense`, `evidence` and `outliers` to flag vectors,
  `subsets` and `strain` for image correlation, and `sampling` to reduce pixels to the `grid` and the `regions`;
- `background`, `duplicates`, `derivatives` and `statistics` work on sequences and grids.

`job` reads and writes for them: it opens a `recording` and its `scales`, runs `estimation` into a `journal`, and passes
that through `conversion` to the `files`. `drawing` plots a file.
"""

from solune.analysis.fields.drawing import draw_field
from solune.analysis.fields.files import read_field
from solune.analysis.fields.job import Measurement, measure

__all__ = ["Measurement", "draw_field", "measure", "read_field"]
