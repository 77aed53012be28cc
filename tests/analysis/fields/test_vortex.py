"""A vortex of known strength, from particle images to each format, read back by that format's own library."""

import json

import meshio
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from solune import load
from solune.analysis.fields import measure, read_field
from solune.data.vortex import Vortex

VORTEX = Vortex((112, 144), core=40, peak=0.2)
PIXEL_SIZE, INTERVAL = 50e-6, 2e-3


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, frames, estimator = tmp_path_factory.mktemp("vortex"), VORTEX.film(2), load(device="cpu")
    for name in ("field.nc", "field.csv", "field.vtk"):
        measure(frames, directory / name, pixel_size="50um", interval="500Hz", weights=estimator)
    return directory


def read_with_xarray(directory):
    with xr.open_dataset(directory / "field.nc", engine="h5netcdf") as field:
        assert field.u.dims == field.v.dims == field.vorticity.dims == ("time", "y", "x")
        assert [field[name].units for name in ("x", "y", "time", "u", "v")] == ["m", "m", "s", "m/s", "m/s"]
        assert field.vorticity.units == "1/s"
        table = field.isel(time=0)[["u", "v", "vorticity", "divergence"]].to_dataframe().reset_index()
        return table[["x", "y", "u", "v", "vorticity", "divergence"]].to_numpy().T, field.attrs


def read_with_pandas(directory):
    table = pd.read_csv(directory / "field.csv", comment="#")
    lines = (directory / "field.csv").read_text().splitlines()
    metadata = dict(line[2:].split(": ", 1) for line in lines if line.startswith("#"))
    return table[["x [m]", "y [m]", "u [m/s]", "v [m/s]", "vorticity [1/s]", "divergence [1/s]"]].to_numpy().T, metadata


def read_with_meshio(directory):
    mesh = meshio.read(directory / "field.vtk")
    data = mesh.point_data
    columns = [*mesh.points.T[:2], *data["velocity"].T[:2], data["vorticity"].ravel(), data["divergence"].ravel()]
    (metadata,) = (
        line for line in (directory / "field.vtk").read_bytes().split(b"\n") if line.startswith(b'{"software"')
    )
    return columns, json.loads(metadata)


@pytest.mark.parametrize("read", [read_with_xarray, read_with_pandas, read_with_meshio])
def test_velocity_and_vorticity_are_within_two_percent(directory, read):
    (x, y, u, v, vorticity, divergence), metadata = read(directory)
    true_u, true_v = np.multiply(VORTEX.velocity(x / PIXEL_SIZE, y / PIXEL_SIZE), PIXEL_SIZE / INTERVAL)
    true_vorticity = VORTEX.vorticity(x / PIXEL_SIZE, y / PIXEL_SIZE) / INTERVAL
    core = true_vorticity > 0.5 * true_vorticity.max()
    assert np.nanmean(np.hypot(u - true_u, v - true_v)) < 0.02 * np.hypot(true_u, true_v).mean()
    assert np.abs(vorticity[core] / true_vorticity[core] - 1).mean() < 0.02
    assert abs(divergence[core].mean()) < 0.01 * true_vorticity.max()

    assert int(metadata["format_version"]) == 2
    assert (float(metadata["pixel_width"]), float(metadata["interval"])) == (PIXEL_SIZE, INTERVAL)
    assert "y and v point up" in metadata["axes"] and "lite" in metadata["weights"] and metadata["polish"] == "on"


def test_valid_vectors_beside_a_mask_are_correct():
    mask = np.zeros(VORTEX.size, bool)
    mask[70:, :58] = True
    measure(VORTEX.film(2), "masked.nc", mask=mask, device="cpu")
    field = read_field("masked.nc")
    true_u, true_v = VORTEX.velocity(*np.meshgrid(field.description.x, field.description.y))
    is_valid = field.arrays["flag"] == 0
    assert np.hypot(field.arrays["u"] - true_u, field.arrays["v"] - true_v)[is_valid].max() < 0.2
    assert is_valid.mean() > 0.7


def test_generated_vortex_turns_counterclockwise():
    first, second = VORTEX.film(2)[:, 20:36].astype(float)  # a strip above the center
    correlations = {shift: (np.roll(first, shift, axis=1) * second)[:, 60:84].sum() for shift in range(-4, 5)}
    assert max(correlations, key=correlations.get) in (-2, -3)
