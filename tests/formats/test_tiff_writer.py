import numpy as np
import pytest
import tifffile

from solune.formats.provenance import written_by_solune
from solune.formats.tiff import find_stacks
from solune.formats.tiff_writer import build_stack_metadata, write_stack


def write_copy(path, planes, axes):
    metadata = build_stack_metadata(find_stacks(path)[0], range(axes["T"]))
    write_stack(path.with_name("copy.tif"), planes, axes, metadata, "footage")
    return path.with_name("copy.tif")


@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 7, 3)])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i8", "f2", "f4", "f8"])
def test_round_trip_keeps_dtype_and_resolution(tmp_path, dtype, shape):
    frames = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)
    photometric = "rgb" if len(shape) == 4 else "minisblack"
    tifffile.imwrite(
        tmp_path / "a.tif", frames, photometric=photometric, resolution=(40, 20), resolutionunit="centimeter"
    )
    copy = write_copy(tmp_path / "a.tif", frames, {"T": 5})
    (stack,) = find_stacks(copy)
    read = np.array(list(stack.read(range(5))))
    assert read.dtype == frames.dtype
    assert np.array_equal(read, frames)
    assert written_by_solune(copy, "footage")
    with tifffile.TiffFile(copy) as file:
        assert (file.pages.first.resolution, file.pages.first.resolutionunit.name) == ((40, 20), "CENTIMETER")


def test_imagej_display_settings_are_kept(tmp_path):
    tables = list(np.random.default_rng(0).integers(0, 256, (2, 3, 256), np.uint8))
    display_settings = {
        "mode": "composite",
        "Ranges": (1.0, 9.0, 2.0, 8.0),
        "Info": "Zellkörper\nimages=1",
        "unit": "\\u00B5m",
    }
    stack = np.zeros((5, 2, 6, 7), np.uint16)
    tifffile.imwrite(
        tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TCYX", "LUTs": tables, **display_settings}
    )
    with tifffile.TiffFile(write_copy(tmp_path / "a.tif", stack.reshape(10, 6, 7), {"T": 5, "C": 2})) as file:
        assert {name: file.imagej_metadata[name] for name in display_settings} == display_settings
        assert np.array_equal(file.imagej_metadata["LUTs"], tables)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("shape", [(3, 6, 7), (3, 6, 7, 3)])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i8"])
def test_mask_round_trip_never_hides_valid_pixels(tmp_path, dtype, shape, name):
    def write_and_read(frames):
        write_stack(tmp_path / name, frames, {"T": 3})
        return np.ma.stack(list(find_stacks(tmp_path / name)[0].read(range(3))))

    frames = np.ma.MaskedArray(np.full(shape, 9, dtype), False)
    frames[1:, 2, 3] = np.ma.masked
    assert np.array_equal(np.ma.getmaskarray(write_and_read(frames)), frames.mask)
    frames[2, 0, 0] = np.iinfo(dtype).min
    read = write_and_read(frames)
    assert not np.ma.getmaskarray(read).any()
    assert np.array_equal(read, frames.filled(np.iinfo(dtype).min))
