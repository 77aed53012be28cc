import csv
import json
import sys
import tracemalloc
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

from solune.analysis.fields import measure, read_field
from solune.analysis.fields.files import vtk
from solune.errors import SoluneError
from solune.formats.images import write_image
from tests.analysis.fields.fakes import SIZE, FakeEstimator, make_indexed_frames

pytestmark = pytest.mark.usefixtures("perfect_match")

NAMES = ["out.nc", "out.csv", "out.vtk"]
LEFT_MASK = np.tile(np.arange(SIZE[1]) < 8, (SIZE[0], 1)).astype(np.uint8)


def make_accelerating_estimator(max_pairs=None):
    return FakeEstimator(lambda first, second: (first, -1), max_pairs)


def list_files():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("name", NAMES)
def test_pairs_and_statistics_round_trip(name):
    measure(make_indexed_frames(4), name, weights=make_accelerating_estimator(), mask=LEFT_MASK, interval="0.5s")
    last, mean = read_field(name, 2), read_field(name, None)
    assert (last.time, last.frame, last.description.pairs) == (1.25, 2, 3)
    np.testing.assert_array_equal(last.arrays["u"], [[np.nan, np.nan, 4, 4]] * 3)
    assert last.arrays["flag"].tolist() == [[1, 8, 0, 0]] * 3 and mean.arrays["samples"].tolist() == [[0, 0, 3, 3]] * 3
    assert [mean.arrays[name][0, 2] for name in ("u_mean", "v_mean", "u_std")] == pytest.approx([2, 2, (8 / 3) ** 0.5])
    with pytest.raises(SoluneError, match="pairs 0 to 2"):
        read_field(name, 3)


def test_other_libraries_read_a_series():
    for name in NAMES:
        measure(make_indexed_frames(4), name, weights=make_accelerating_estimator())
    with xr.open_dataset("out.nc", engine="h5netcdf") as field:
        np.testing.assert_allclose(field.u.std("time"), field.u_std)
        measure(
            make_indexed_frames(4), "out.nc", weights=make_accelerating_estimator(), overwrite=True
        )  # while the old file is open
    assert pd.read_csv("out_mean.csv", comment="#")["u_mean [px/frame]"].tolist() == [1] * 12
    assert (meshio.read("out.vtk").point_data["velocity_mean"] == (1, 1, 0)).all()
    last = json.loads(Path("out.vtk.series").read_text())["files"][-1]
    assert last["time"] == 2.5 and (meshio.read(last["name"]).point_data["velocity"] == (2, 1, 0)).all()
    with pytest.raises(SoluneError, match="is one pair of several"):
        read_field(last["name"], None)


@pytest.mark.parametrize("name", NAMES)
def test_overwrite_removes_all_old_files(name):
    measure(make_indexed_frames(4), name, weights=FakeEstimator())
    measure(make_indexed_frames(2), name, weights=FakeEstimator(), overwrite=True)
    assert list_files() == [name]


@pytest.mark.parametrize("name", NAMES)
def test_interrupted_run_resumes_with_other_scales(name):
    with pytest.raises(KeyboardInterrupt):
        measure(make_indexed_frames(6), name, weights=make_accelerating_estimator(max_pairs=3))
    assert list_files() == [f"{name}.parts/pairs.bin", f"{name}.parts/solune.json"]
    journal = Path(f"{name}.parts/pairs.bin")
    journal.write_bytes(journal.read_bytes()[:-9])  # as if killed while writing the third
    resumed = make_accelerating_estimator()
    result = measure(make_indexed_frames(6), name, weights=resumed, interval="0.5s")
    assert resumed.first_indices == [2, 3, 4] and result.regions["whole frame"]["u"].tolist() == [0, 2, 4, 6, 8]
    assert not journal.parent.exists()


def test_interruption_while_writing_loses_no_pair(monkeypatch):
    write_file = vtk._write_snapshot
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            vtk, "_write_snapshot", lambda path, field: sys.exit() if field.frame else write_file(path, field)
        )
        measure(make_indexed_frames(4), "out.vtk", weights=FakeEstimator())
    assert list_files() == ["out.vtk.parts/pairs.bin", "out.vtk.parts/solune.json"]
    assert measure(make_indexed_frames(4), "out.vtk", weights=FakeEstimator(max_pairs=0)).description.pairs == 3


def test_unfinished_work_of_other_settings_requires_overwrite():
    frames = make_indexed_frames(6)
    with pytest.raises(KeyboardInterrupt):
        measure(frames, "out.nc", weights=FakeEstimator(max_pairs=4))
    for footage, options, message in [(frames, {"grid": 4}, "other --grid"), (frames + 1, {}, "other footage")]:
        with pytest.raises(SoluneError, match=message):
            measure(footage, "out.nc", weights=FakeEstimator(), **options)
    frames[3], after_repair = 9, FakeEstimator(max_pairs=2)
    with pytest.raises(KeyboardInterrupt):
        measure(frames, "out.nc", weights=after_repair)
    assert after_repair.first_indices == [2, 9]
    assert measure(frames, "out.nc", weights=FakeEstimator(), grid=4, overwrite=True).description.shape == (6, 8)


def test_kept_outlier_is_excluded_from_derivatives_and_statistics():
    flow = np.zeros((40, 40, 2))
    flow[16:24, 16:24] = (0, -0.9)
    result = measure(
        make_indexed_frames(2, (40, 40)), "out.nc", weights=FakeEstimator(lambda *_: flow), outliers="keep"
    )
    arrays = read_field("out.nc").arrays
    assert arrays["flag"][2, 2] == 4 and arrays["v"][2, 2] > 0.8 and result.flagged_fraction == pytest.approx(1 / 25)
    assert np.isnan(arrays["vorticity"][2, 2]) and np.isnan(result.statistics["v_mean"][2, 2])
    assert np.nanmax(np.abs(arrays["vorticity"])) < 0.002  # with the outlier, it would be 0.07


def test_memory_is_independent_of_pair_count():
    def measure_peak_memory(count):
        frames = make_indexed_frames(count, (48, 48))
        tracemalloc.start()
        measure(frames, "out.nc", weights=FakeEstimator(), grid=1, overwrite=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    measure(make_indexed_frames(2), "out.nc", weights=FakeEstimator())  # imports what it needs
    assert (
        measure_peak_memory(16) - measure_peak_memory(4) < 12 * 48 * 48 * 4
    )  # less than keeping even one variable would take


@pytest.mark.parametrize("kind", ["gray", "palette", "color"])
def test_region_means_against_time(kind):
    labels = np.zeros(SIZE, np.uint8)
    labels[2, 4:12], labels[16:20, 20:] = 1, 2  # the first is thinner than a cell
    image, palette = Image.fromarray(labels), [0, 0, 0, 0, 0, 255, 255, 0, 0]
    if kind != "gray":
        image.putpalette(palette)
    (image.convert("RGB") if kind == "color" else image).save("labels.png")
    flow = np.where(np.arange(SIZE[0])[:, None, None] < 12, (0.3, 0.4), (-1, 0))
    options = {"regions": "labels.png", "names": {"#0000FF" if kind == "color" else 1: "wall"}, "series": "s.csv"}
    measure(
        make_indexed_frames(3),
        "out.nc",
        weights=FakeEstimator(lambda first, _: flow * (first + 1)),
        interval="1s",
        **options,
    )
    table = pd.read_csv("s.csv", comment="#")
    assert list(table) == ["time [s]", "region", "u [px/s]", "v [px/s]", "speed [px/s]", "coverage"]
    other = "region #ff0000" if kind == "color" else "region 2"
    assert table.to_numpy()[2:].tolist() == [[1.5, "wall", 0.6, -0.8, 1, 1], [1.5, other, -2, 0, 2, 1]]


@pytest.mark.parametrize("separator", ",;\t")
def test_user_text_is_no_spreadsheet_formula(separator):
    name = '=1,=2;=3\t=4\n@5,"$\\x$'
    np.save(f"{name}.npy", make_indexed_frames(3))
    options = {"regions": LEFT_MASK, "names": {1: name}, "series": ["s.csv", "s.svg"] if separator == "," else "s.csv"}
    measure(f"{name}.npy", "out.csv", weights=FakeEstimator(lambda *_: (1, -1)), **options)
    assert read_field("out.csv").description.footage == name
    for path in ("out.csv", "out_mean.csv", "s.csv"):
        cells = [cell for row in csv.reader(Path(path).read_text().splitlines(), delimiter=separator) for cell in row]
        assert not any(cell.startswith(("=", "@")) for cell in cells)


@pytest.mark.parametrize(
    ("name", "existing_name"),
    [*zip(NAMES, NAMES, strict=True), ("out.csv", "out_mean.csv"), ("out.vtk", "out_pairs/000001.vtk")],
)
def test_existing_file_requires_overwrite(name, existing_name):
    Path(existing_name).parent.mkdir(exist_ok=True)
    Path(existing_name).write_text("a year of work")
    with pytest.raises(SoluneError, match="exists"):
        measure(make_indexed_frames(3), name, weights=FakeEstimator())
    assert list_files() == [existing_name] and Path(existing_name).read_text() == "a year of work"
    measure(make_indexed_frames(3), name, weights=FakeEstimator(), overwrite=True)
    assert read_field(name, 1).frame == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "out.flo"}, "must end in one of .nc .csv .vtk"),
        ({"series": "s.xlsx"}, "s.xlsx: a figure's name"),
        ({"output": "out.csv", "series": "out.csv"}, "two outputs"),
        ({"grid": 0}, "`grid`"),
        ({"grid": 25}, "leaves no vector"),
        ({"outliers": "hide"}, "`outliers`"),
        ({"pair_interval": "1s"}, "is for double exposures"),
        ({"pixel_size": 0.05}, "with its unit"),
        ({"mask": LEFT_MASK.T}, "mask: is 32×24"),
        ({"mask": np.ones(SIZE)}, "covers the whole frame"),
        ({"regions": LEFT_MASK.T}, "regions: is 32×24"),
        ({"regions": LEFT_MASK * 0}, "has 0 values"),
        ({"regions": LEFT_MASK * 0.5}, "integers"),
        ({"regions": "left.jpg"}, "JPEG compression"),
        ({"regions": LEFT_MASK, "names": {2: "jet"}}, "has no region 2; it has 1"),
        ({"regions": "left.png", "series": "left.png", "overwrite": True}, "is an input"),
        ({"names": {1: "jet"}}, "no `regions`"),
        ({"output": "out.tif"}, "needs GeoTIFF frames"),
        ({"units": "m/yr"}, "pass `pixel_size`"),
        ({"units": "m/yr", "pixel_size": "1m"}, "pass `interval`"),
        ({"units": "kg/s", "pixel_size": "1m"}, "expected a velocity"),
        ({"units": "mm/s", "reference": 0}, "expected a length"),
        ({"dates": "1953,1970"}, "one for each of 3 frames"),
        ({"dates": "1953,1970,1960"}, "increasing"),
        ({"dates": "1953,1970,May"}, "got 'May'"),
        ({"dates": "names"}, "found no unambiguous"),
        ({"dates": "1953,1970,1980", "interval": "1s"}, "cannot be combined"),
        ({"reference": 3}, "past the end"),
        ({"reference": 0, "strain_window": 5}, "at least 12 px"),
        ({"reference": 0, "background": "mean"}, "specimen's own pattern"),
        ({"reference": 0, "footage": make_indexed_frames(4), "pairing": "pairs"}, "needs one sequence"),
        ({"strain_window": 30}, "needs `reference`"),
        ({"background": "median"}, "expected none, mean or min"),
        ({"background": "mean", "frames": slice(2)}, "needs more than 2"),
        ({"stable": LEFT_MASK.T}, "`stable`: is 32×24"),
        ({"stable": LEFT_MASK * 0}, "covers no grid cell"),
        ({"footage": make_indexed_frames(1)}, "at least two frames"),
        ({"footage": iter(make_indexed_frames(2))}, "a list or an array"),
    ],
)
def test_invalid_options_are_rejected_before_any_work(options, message):
    for name in ("left.jpg", "left.png"):
        write_image(name, LEFT_MASK)
    with pytest.raises(SoluneError, match=message):
        measure(
            **{"footage": make_indexed_frames(3), "output": "out.nc", "weights": FakeEstimator(max_pairs=0)} | options
        )
    assert list_files() == ["left.jpg", "left.png"]


@pytest.mark.parametrize(("module", "options"), [("matplotlib", {"series": "s.png"})])
def test_missing_library_names_the_extra(monkeypatch, module, options):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SoluneError, match="the 'measure' extra"):
        measure(make_indexed_frames(3), "out.nc", weights=FakeEstimator(max_pairs=0), **options)


@pytest.mark.parametrize("name", NAMES)
def test_newer_truncated_and_foreign_files_have_distinct_errors(name, monkeypatch):
    measure(make_indexed_frames(2), name, weights=FakeEstimator())
    with monkeypatch.context() as patch, pytest.raises(SoluneError, match="unsupported format version 2"):
        patch.setattr("solune.jobs.migrations.FIELD_VERSION", 1)
        read_field(name)
    Path(name).write_bytes(Path(name).read_bytes()[:-40])
    with pytest.raises(SoluneError, match="truncated"):
        read_field(name)
    Path(name).write_text("x,y\n1,2\n")
    with pytest.raises(SoluneError, match="not a field"):
        read_field(name)


@pytest.mark.parametrize("name", NAMES)
def test_weights_path_is_not_stored(name):
    measure(make_indexed_frames(2), name, weights=FakeEstimator())
    assert read_field(name).description.weights == "fake.safetensors" and b"/home" not in Path(name).read_bytes()


@pytest.mark.parametrize(
    "options", [{}, {"interval": "1s"}, {"pixel_size": "1m"}, {"interval": "1s", "pixel_size": "1m"}]
)
def test_only_physical_units_claim_the_cf_conventions(options):
    measure(make_indexed_frames(2), "out.nc", weights=FakeEstimator(), **options)
    with xr.open_dataset("out.nc", engine="h5netcdf") as field:
        assert ("Conventions" in field.attrs) == (len(options) == 2)
