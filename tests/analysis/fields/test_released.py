from pathlib import Path

import numpy as np
import pytest

from solune import draw_field, read_field

RELEASED = Path(__file__).parents[2] / "released" / "solune-0.2.0"


@pytest.mark.parametrize("name", ["field.csv", "field.vtk"])
@pytest.mark.parametrize("pair", [0, 2, None])
def test_all_formats_of_version_1_hold_the_same_field(name, pair):
    expected, field = read_field(RELEASED / "field.nc", pair), read_field(RELEASED / name, pair)
    assert field.description.format_version == 1 and field.description.units == expected.description.units
    assert field.arrays.keys() == expected.arrays.keys() and len(field.arrays) == (8 if pair is None else 6)
    for variable, values in expected.arrays.items():
        np.testing.assert_allclose(field.arrays[variable], values, rtol=1e-5, atol=1e-12)


def test_version_1_is_drawn():
    draw_field(RELEASED / "field.nc", "field.png", color="vorticity")
    assert Path("field.png").stat().st_size
