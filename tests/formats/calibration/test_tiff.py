from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from solune.errors import SoluneError
from solune.formats.calibration import read_calibration
from solune.formats.containers import open_clips
from solune.formats.tiff_writer import build_stack_metadata, write_stack
from tests.footage.samples import make_noise
from tests.formats.calibration.helpers import read_clip_calibration
from tests.formats.test_dicom import write_dicom

FRAMES = make_noise((4, 16, 20))


def write_imagej(path, resolution=(2, 2), resolutionunit="none", extratags=(), **metadata):
    options = {"resolution": resolution, "resolutionunit": resolutionunit, "extratags": extratags}
    tifffile.imwrite(path, FRAMES, imagej=True, metadata={"axes": "TYX", **metadata}, **options)
    return path


def write_geotiff(path, x=500_000, y=5_200_000, size=10, epsg=32632, raster_type=1):
    model, key = (2, 2048) if epsg == 4326 else (1, 3072)
    keys = (1, 1, 0, 3, 1024, 0, 1, model, 1025, 0, 1, raster_type, key, 0, 1, epsg)
    tags = [(33550, "d", 3, (size, size, 0)), (33922, "d", 6, (0, 0, 0, x, y, 0)), (34735, "H", 16, keys)]
    tifffile.imwrite(path, FRAMES[0], extratags=tags)
    return path


def write_copy(source, path, indices=range(4), **options):
    write_stack(path, FRAMES[: len(indices)], {"T": len(indices)}, build_stack_metadata(source, indices, **options))
    return read_clip_calibration(path)


def test_imagej_has_a_unit_for_each_axis(tmp_path):
    path = write_imagej(tmp_path / "a.tif", (2, 0.01), unit="\\u00B5m", yunit="nm", finterval=20, tunit="ms", fps=7)
    calibration = read_clip_calibration(path)
    assert calibration.pixel_size == (5e-7, 1e-7)
    assert calibration.times == pytest.approx([0, 0.02, 0.04, 0.06])


@pytest.mark.parametrize(
    ("unit", "resolution_unit", "expected"),
    [
        *[(unit, "none", 5e-7) for unit in ("um", "\\u03BCm", "\\u03bcm", "micron", "Microns")],
        ("\\u00C5", "none", 5e-11),
        ("um", "centimeter", 5e-3),
        ("cm", "centimeter", 5e-3),
        ("nm", "centimeter", None),
        *[(unit, "none", None) for unit in ("inch", "pixel", "a.u.", "s")],
    ],
)
def test_imagej_units_are_read_and_copied(tmp_path, unit, resolution_unit, expected):
    (stack,) = open_clips(write_imagej(tmp_path / "a.tif", resolutionunit=resolution_unit, unit=unit, fps=7))
    for calibration in (read_calibration(stack), write_copy(stack, tmp_path / "b.tif")):
        assert calibration.pixel_size == (expected and pytest.approx((expected, expected)))
        assert calibration.times is None


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg"])
def test_print_resolution_gives_only_the_aspect(tmp_path, suffix):
    Image.fromarray(FRAMES[0]).save(tmp_path / f"a.{suffix}", dpi=(200, 100))
    calibration = read_calibration([tmp_path / f"a.{suffix}"] * 2)
    assert (calibration.pixel_size, calibration.aspect) == (None, pytest.approx(0.5, rel=1e-3))


def test_transposing_orientation_swaps_the_sides(tmp_path):
    path = write_imagej(tmp_path / "a.tif", (1, 2), unit="mm", extratags=[(274, "H", 1, 6, False)])
    assert read_clip_calibration(path).pixel_size == (5e-4, 1e-3)


def test_files_with_different_pixel_sizes_have_none(tmp_path):
    paths = [write_imagej(tmp_path / f"{count}.tif", (count, count), unit="um") for count in (1, 2)]
    assert read_calibration(paths).pixel_size is None


def test_written_stack_keeps_uneven_times_and_aspect(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", FRAMES, FrameTimeVector=[0, 20, 20, 100], PixelAspectRatio=[4, 3])
    calibration = write_copy(open_clips(path)[0], tmp_path / "b.tif", range(1, 4))
    assert calibration.times == pytest.approx([0, 0.02, 0.12])
    assert (calibration.pixel_size, calibration.aspect) == (None, pytest.approx(0.75))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (10, 10)),
        ({"epsg": 2263, "x": 1e6, "y": 2e5}, (3.048, 3.048)),  # US survey feet
        ({"epsg": 3857, "x": 0, "y": 8_399_738}, (5.013, 5.004)),  # Web Mercator at 60° north
        ({"epsg": 4326, "x": 10, "y": 60, "size": 1e-4}, (5.58, 11.14)),
        ({"epsg": 32767}, None),
    ],
)
def test_geotiff_pixel_size_is_in_ground_meters(tmp_path, options, expected):
    calibration = read_calibration([write_geotiff(tmp_path / "a.tif", **options)] * 2)
    assert calibration.pixel_size == (expected and pytest.approx(expected, rel=1e-3))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"x": 500_030}, r"origin is offset by \(3, 0\) px"),
        ({"y": 5_199_998}, r"origin is offset by \(0, 0.2\) px"),
        ({"raster_type": 2}, r"origin is offset by \(-0.5, -0.5\) px"),
        ({"size": 10.1}, "pixel size"),
        ({"epsg": 32633}, "coordinate system"),
    ],
)
def test_geotiffs_on_different_grids_are_rejected_unless_one_is_the_reference(tmp_path, options, cause):
    paths = [write_geotiff(tmp_path / "a.tif")] * 2 + [write_geotiff(tmp_path / "b.tif", **options)]
    with pytest.raises(SoluneError, match=rf"b\.tif: is not on the grid of a\.tif \(its {cause}"):
        read_calibration(paths)
    copy = write_copy(paths, tmp_path / "c.tif", range(3), reference_index=2)
    assert copy.georeference == read_calibration(paths[2:]).georeference


def test_point_and_area_geotiffs_can_share_a_grid(tmp_path):
    paths = [write_geotiff(tmp_path / "a.tif"), write_geotiff(tmp_path / "b.tif", 500_005, 5_199_995, raster_type=2)]
    georeference = read_calibration(paths).georeference
    assert (georeference.transform, georeference.epsg) == ((10, 0, 500_000, 0, -10, 5_200_000), 32632)


def test_rotated_georeference_round_trip(tmp_path):
    georeference = read_calibration([write_geotiff(tmp_path / "a.tif")]).georeference
    rotated = replace(georeference, transform=(6, 8, 500_000, 8, -6, 5_200_000))
    tifffile.imwrite(tmp_path / "b.tif", np.zeros((4, 4), np.uint8), extratags=rotated.to_tiff_tags())
    calibration = read_calibration([tmp_path / "b.tif"])
    assert (calibration.georeference, calibration.pixel_size) == (rotated, (10, 10))
