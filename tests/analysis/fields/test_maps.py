from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

from solune.analysis.fields import draw_field, measure, read_field
from solune.analysis.fields.dates import find_dates_in_names, parse_dates
from solune.errors import SoluneError
from tests.analysis.fields.fakes import UNCERTAINTY, FakeEstimator, make_indexed_frames

pytestmark = pytest.mark.usefixtures("perfect_match")

SIZE = (27, 35)  # leaves 3 px outside the grid at the top and at the right
TRANSFORM = rasterio.Affine(2, 0, 612_345, 0, -2, 5_200_001)
YEAR = 365.25 * 86_400


def write_maps(stems, transform=TRANSFORM, crs="EPSG:32632"):
    profile = {"height": SIZE[0], "width": SIZE[1], "count": 1, "dtype": "uint8", "crs": crs, "transform": transform}
    for stem, frame in zip(stems, make_indexed_frames(len(stems), SIZE), strict=True):
        with rasterio.open(f"{stem}.tif", "w", **profile) as file:
            file.write(frame, 1)
    return [f"{stem}.tif" for stem in stems]


def test_gdal_reads_east_and_north_at_the_correct_location():
    flow = np.zeros((*SIZE, 2))
    flow[:11] = (1, 0)  # the top row of cells
    flow[..., 1] = -0.01
    paths = write_maps(["a", "b"])
    for name in ("field.tif", "field.nc", "field.csv"):
        measure(paths, name, interval="2yr", units="m/yr", weights=FakeEstimator(lambda *_: flow), outliers="keep")
    for source in ("field.tif", "netcdf:field.nc:u"):
        with rasterio.open(source) as file:
            assert file.crs.to_epsg() == 32632 and file.units[0] == "m/yr"
            assert file.bounds == (612_345, 5_200_001 - 54, 612_345 + 64, 5_200_001 - 6)
            np.testing.assert_allclose(file.read(1)[:, 1], [1, 0, 0], atol=0.01)
    with rasterio.open("field.tif") as file:
        assert file.descriptions[:2] == ("u", "v") and np.isnan(file.nodata)
        np.testing.assert_allclose(file.read(2), 0.01, rtol=1e-5)
    assert pd.read_csv("field.csv", comment="#").loc[0, ["x [m]", "y [m]"]].tolist() == [612_353, 5_199_955]
    for name, values in read_field("field.nc").arrays.items():
        np.testing.assert_array_equal(read_field("field.tif").arrays[name], values)


def test_geographic_coordinates_give_velocities_in_meters():
    paths = write_maps(["a", "b"], rasterio.Affine(1e-4, 0, 10, 0, -1e-4, 60), "EPSG:4326")
    measure(paths, "field.nc", interval="1s", weights=FakeEstimator())
    with xr.open_dataset("field.nc", engine="h5netcdf") as field:
        assert (field.x.units, field.x[0]) == ("degrees_east", pytest.approx(10.0004))
        assert [field.u.mean(), field.v.mean()] == pytest.approx([5.58, -22.28], rel=0.01)


def test_years_in_names_give_uneven_intervals_and_readable_labels(monkeypatch):
    paths = write_maps(["ortho_1953", "ortho_1970", "ortho_2003"])
    measure(paths, "field.nc", dates="names", weights=FakeEstimator(), series="series.png")
    with xr.open_dataset("field.nc", engine="h5netcdf") as field:
        assert field.time.dt.year.values.tolist() == [1961, 1986]
        np.testing.assert_allclose(field.u.mean(("x", "y")) * YEAR, [2 / 17, 2 / 33], rtol=1e-3)
    figures = []
    monkeypatch.setattr("solune.visualization.field_plot.save_figure", lambda path, figure: figures.append(figure))
    draw_field("field.nc", "field.png", pair=1)
    axes, color_bar = figures[0].axes
    assert (axes.get_title("left"), axes.get_xlabel(), color_bar.get_ylabel()) == (
        "1970 to 2003", "east (m)", "speed (mm/yr)"
    )  # fmt: skip


def test_geotiff_of_several_pairs_has_the_mean_and_a_file_for_each():
    paths = write_maps(["2020-01-01", "2020-01-03", "2020-01-07"])
    measure(paths, "field.tif", units="m/d", pairing="chain", weights=FakeEstimator())
    with rasterio.open("field.tif") as mean, rasterio.open("field_pairs/000001.tif") as last:
        assert [mean.read(1).mean(), last.read(1).mean()] == pytest.approx([0.75, 0.5])
    assert read_field("field.tif", 1).arrays["uncertainty"] == pytest.approx(UNCERTAINTY / 2)


def test_stable_ground_removes_the_offset_and_reports_its_residual():
    flow = np.full((64, 32, 2), (0.5, -0.25))
    flow[:24] += (0, 2)
    flow[56:] += (0.04, 0)
    stable, regions = np.indices((64, 32))[0] >= 32, np.indices((64, 32))[0] < 16
    options = {"stable": stable, "regions": regions.astype(np.uint8), "series": "series.csv", "pixel_size": "2m"}
    result = measure(make_indexed_frames(2, (64, 32)), "field.nc", weights=FakeEstimator(lambda *_: flow), **options)
    assert [values.item() for values in result.stable.values()] == pytest.approx([1, 0.5, 0.04], rel=0.05)
    assert [result.regions["region 1"][name].item() for name in ("u", "v", "speed")] == pytest.approx(
        [0, -4, 4], abs=0.01
    )
    with xr.open_dataset("field.nc", engine="h5netcdf") as field:
        assert field.v[0, -1].values == pytest.approx(-4) and field.stable_residual.units == "m/frame"


def test_pair_without_valid_stable_ground_is_flagged_entirely():
    stable = np.indices((24, 32))[1] < 8
    result = measure(make_indexed_frames(2), "field.nc", stable=stable, mask=stable, weights=FakeEstimator())
    assert result.flagged_fraction == 1 and np.isnan(result.stable["stable_residual"]).all()


def test_rotated_map_is_rejected_as_geotiff():
    paths = write_maps(["a", "b"], rasterio.Affine(2, 1, 612_345, 1, -2, 5_200_001))
    with pytest.raises(SoluneError, match="north up"):
        measure(paths, "field.tif", weights=FakeEstimator(max_pairs=0))


def test_dates_are_parsed_from_text_objects_and_files():
    Path("dates.txt").write_bytes("\ufeff1953\r\n1970-08\r\n\r\n2003-09-05T14:00+02:00\r\n".encode())
    expected = [datetime(1953, 1, 1), datetime(1970, 8, 1), datetime(2003, 9, 5, 12)]
    for dates in ("dates.txt", "1953, 1970-08,2003-09-05 12:00", [1953, date(1970, 8, 1), expected[2]]):
        assert parse_dates(dates) == expected


@pytest.mark.parametrize(
    ("stems", "expected_days"),
    [
        (["S2A_20200101T101500_B08", "S2A_20200111T221500_B08"], 10.5),
        (["site2000_1999", "site2000_2000"], 365),
        (["25.01.2020", "26.02.2020"], 32),
        (["01.02.2020", "03.04.2020"], None),  # the day or the month may come first
        (["frame_0001", "frame_0002"], None),
    ],
)
def test_dates_are_found_in_names_unless_ambiguous(stems, expected_days):
    dates = find_dates_in_names(stems)
    assert (dates and (dates[1] - dates[0]).total_seconds() / 86_400) == expected_days
