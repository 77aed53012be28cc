from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune.analysis.fields import draw_field, measure, read_field
from solune.analysis.fields.blocks import BLOCK_SIZE
from solune.analysis.fields.strain import STRAIN_COMPONENTS, compute_principal_strains, compute_strain
from solune.analysis.fields.subsets import fit_subsets
from solune.errors import SoluneError
from tests.analysis.fields.scenes import make_rotation_matrix, measure_arrays, render_speckle, render_translation

POINTS = BLOCK_SIZE * np.dstack(np.mgrid[:12, :14][::-1]).astype(float)  # (x, y) of blocks
ONES = np.ones(POINTS.shape[:2])


def render_deformation(matrices, size=96):
    return [
        render_speckle(lambda points, matrix=matrix: (points - size / 2) @ matrix.T + size / 2, size, index)
        for index, matrix in enumerate(matrices)
    ]


@given(st.floats(-180, 180), st.floats(0.7, 1.5), st.floats(-80, 80), st.sampled_from([1, 0.5]))
def test_strain_is_exact_and_independent_of_rotation(rotation, stretch, direction, aspect):
    axes, to_physical = make_rotation_matrix(direction), np.diag([aspect, -1])
    deformation = make_rotation_matrix(rotation) @ axes @ np.diag([stretch, 0.6]) @ axes.T
    in_pixels = np.linalg.inv(to_physical) @ deformation @ to_physical
    strain = compute_strain(POINTS @ in_pixels.T - POINTS, ONES, ONES > 0, 20, aspect)
    principal = compute_principal_strains(*strain.values())
    np.testing.assert_allclose(principal["strain_major"], (stretch**2 - 1) / 2, atol=1e-6)
    np.testing.assert_allclose(principal["strain_minor"], -0.32, atol=1e-6)
    np.testing.assert_allclose(principal["strain_angle"], direction, atol=1e-2)


@given(st.floats(-1, 1), st.sampled_from([12, 30, 200]))
def test_no_fit_extends_across_invalid_blocks(slope, window_size):
    distance = (POINTS[..., 0] - 26) + slope * (POINTS[..., 1] - 22)
    is_valid = np.abs(distance) > 4
    strain = compute_strain(np.where(distance[..., None] > 0, (5.0, 1), 0), ONES, is_valid, window_size)
    assert np.nanmax(np.abs(list(strain.values()))) < 1e-6 and np.isnan(strain["strain_xx"][~is_valid]).all()


def test_uncertain_block_has_little_weight():
    displacement, uncertainty = 0 * POINTS, ONES / 100
    displacement[6, 6], uncertainty[6, 6] = 1, 1
    assert np.abs(compute_strain(displacement, uncertainty, ONES > 0, 20)["strain_xx"]).max() < 1e-5


@pytest.mark.parametrize("shift", [0.1, 0.25, 0.5, 0.75, 0.9])
def test_subsets_have_no_subpixel_bias(shift):
    frames = render_translation([0, shift], sigma=0.8)
    frames[1] = 0.7 * frames[1] + 20  # a change of illumination
    displacement, uncertainty = fit_subsets(*frames, np.full((24, 24, 2), (shift + 0.2, -0.1)), np.ones((24, 24), bool))
    errors = (displacement - (shift, 0))[2:-2, 2:-2]
    assert np.abs(errors.mean(axis=(0, 1))).max() < 0.002
    assert 0.25 < np.median(np.linalg.norm(errors, axis=-1)) / np.median(uncertainty) < 2


def test_stretch_with_rotation_has_small_bias_and_scatter(estimator):
    frames = render_deformation([np.eye(2), make_rotation_matrix(6) @ np.diag([1.02, 1])], size=128)
    _, arrays = measure_arrays(frames, estimator, reference=0)
    for name, expected in zip(STRAIN_COMPONENTS, (0.0202, 0, 0), strict=True):
        assert np.nanmean(arrays[name]) == pytest.approx(expected, abs=1e-4) and np.nanstd(arrays[name]) < 5e-4
    assert np.isfinite(arrays["strain_xx"]).mean() > 0.7


def test_large_deformation_is_measured_at_reference_coordinates(estimator):
    matrices = [make_rotation_matrix(12 * index) @ np.diag([1 + 0.05 * index, 1]) for index in range(5)]
    _, arrays = measure_arrays(render_deformation(matrices), estimator, reference=0, pixel_size="0.1mm", units="mm")
    offsets = np.dstack(np.mgrid[:12, :12][::-1]) * 8 + 3.5 - 48
    errors = np.linalg.norm(
        np.dstack([arrays["u"], -arrays["v"]]) * 10 - offsets @ (matrices[-1] - np.eye(2)).T, axis=-1
    )
    assert errors[3:-3, 3:-3].max() < 0.05
    assert np.nanmedian(arrays["strain_xx"]) == pytest.approx(0.22, abs=5e-4)


def test_crack_and_hole_cause_no_strain(estimator):
    frames = [
        render_speckle(),
        render_speckle(lambda points: points + np.outer(points[:, 0] > 66, (2, 0)), noise_seed=1),
    ]
    for frame in frames:
        frame[32:58, 12:38] = 5
    _, arrays = measure_arrays(frames, estimator, reference=0)
    assert np.nanmax(np.abs(arrays["strain_xx"])) < 0.004  # a fit across the crack would give 0.08
    assert np.isnan(arrays["strain_xx"][5, 2:4]).all() and np.isfinite(arrays["strain_xx"]).mean() > 0.4


@pytest.mark.parametrize("name", ["strain.nc", "strain.csv", "strain.vtk"])
def test_virtual_gauge_with_a_middle_reference_resumes(estimator, name):
    stretches = np.array([0.99, 0.995, 1, 1.01])
    frames = render_deformation([np.diag([1, stretch]) for stretch in stretches], size=48)
    options = {"reference": 2, "interval": "2s", "series": "gauge.csv", "weights": estimator}

    def interrupt(completed_count, total_count):
        if completed_count == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure(frames, name, on_progress=interrupt, **options)
    messages = []
    measure(frames, name, on_message=messages.append, **options)
    assert "3 of 4" in messages[-1]
    table = pd.read_csv("gauge.csv", comment="#")
    assert table["time [s]"].tolist() == [0, 2, 4, 6]
    np.testing.assert_allclose(table["strain_yy"], (stretches**2 - 1) / 2, atol=3e-4)
    assert [read_field(name, index).frame for index in (0, 2, -1)] == [0, 2, 3]
    assert not read_field(name, 2).arrays["u"].any() and read_field(name).description.units == "px"
    with pytest.raises(SoluneError, match="no mean over time"):
        read_field(name, None)


def test_strain_is_drawn_over_the_reference_frame(estimator, monkeypatch):
    np.save("test.npy", render_deformation([np.diag([stretch, 1]) for stretch in (0.99, 1, 1.01)], size=48))
    measure("test.npy", "strain.nc", reference=1, weights=estimator, series="gauge.png")
    draw_field("strain.nc", "strain.png", frame="test.npy")
    assert Path("strain.png").stat().st_size and Path("gauge.png").stat().st_size
    calls = []
    monkeypatch.setattr("solune.analysis.fields.drawing.plot_field", lambda *arguments: calls.append(arguments))
    draw_field("strain.nc", "other.png", frame="test.npy")
    ((_, _, scalars, title, style, _, image),) = calls
    assert np.nanmean(scalars.values) == pytest.approx(0.01, abs=5e-4) and (title, style) == ("frame 2", None)
    np.testing.assert_array_equal(image, np.load("test.npy")[1])
