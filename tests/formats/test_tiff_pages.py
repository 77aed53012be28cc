import numpy as np
import pytest
import tifffile
from PIL import Image

from solune.errors import SoluneError
from solune.formats.images import read_image
from tests.footage.samples import make_noise

GDAL_NODATA = 42113
# Orange, white and black, in sRGB and in L*a*b* under D65.
RGB = np.array([[[255, 128, 0], [255, 255, 255], [0, 0, 0]]], np.uint8)
LAB = np.array([[[67.05, 42.83, 74.02], [100, 0, 0], [0, 0, 0]]])


def overwrite_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in values.items():
            file.pages[0].tags[name].overwrite(value)


@pytest.mark.parametrize("planar", [False, True])
def test_ycbcr_is_read_as_rgb(tmp_path, planar):
    samples = np.array(Image.fromarray(make_noise((8, 10, 3))).convert("YCbCr"))
    options = {"photometric": "ycbcr", "subsampling": (1, 1), "planarconfig": "separate" if planar else "contig"}
    tifffile.imwrite(tmp_path / "a.tif", samples.transpose(2, 0, 1) if planar else samples, **options)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), make_noise((8, 10, 3)), atol=3)


def test_subsampled_ycbcr_is_read_as_rgb(tmp_path):
    luma = make_noise((8, 8))
    cells = luma.reshape(4, 2, 4, 2).swapaxes(1, 2).reshape(16, 4)  # each has four lumas, then Cb and Cr
    stored = np.pad(cells, ((0, 0), (0, 2)), constant_values=128).reshape(4, 8, 3)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="ycbcr", subsampling=(1, 1), metadata=None)
    overwrite_tags(tmp_path / "a.tif", ImageLength=8, RowsPerStrip=8, YCbCrSubSampling=(2, 2))
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), np.dstack([luma] * 3), atol=1)


def test_jpeg_in_tiff_is_converted_once(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.tile(RGB[:, :1], (16, 16, 1)), compression="jpeg")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[8, 8], RGB[0, 0], atol=3)


@pytest.mark.parametrize("model", ["cielab", "icclab"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_lab_is_read_as_rgb(tmp_path, model, dtype):
    levels = np.iinfo(dtype).max + 1
    samples = (
        LAB * [(levels - 1) / 100, levels / 256, levels / 256] + (model == "icclab") * np.array([0, 1, 1]) * levels / 2
    )
    tifffile.imwrite(tmp_path / "a.tif", samples.round().astype(dtype), photometric=model)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif") * (255 / (levels - 1)), RGB, atol=3)


def test_negative_lab_chroma_is_green_and_blue(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[[180, -30, -30]] * 2]).astype(np.uint8), photometric="cielab")
    red, green, blue = read_image(tmp_path / "a.tif")[0, 0]
    assert red < 100 < green < blue


@pytest.mark.parametrize("planar", [False, True])
def test_second_sample_that_is_not_alpha_is_kept(tmp_path, planar):
    samples = make_noise((8, 10, 2), np.uint16)
    options = {"extrasamples": ["unspecified"], "planarconfig": "separate" if planar else "contig"}
    stored = samples.transpose(2, 0, 1) if planar else samples
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", **options)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), samples[..., [0, 1, 0]])


def test_fourth_sample_that_is_not_alpha_is_dropped(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_noise((8, 10, 4)), photometric="rgb", extrasamples=["unspecified"])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), make_noise((8, 10, 4))[..., :3])


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        (np.uint8, 255, "255"),
        (np.int16, -32768, "-32768"),
        (np.uint16, 0, "0.0"),
        (np.float32, -99.9, "-99,9"),
        (np.float32, np.finfo(np.float32).min, "-3.40282e+38"),
        (np.float32, np.nan, "nan"),
    ],
)
def test_nodata_mask_follows_orientation(tmp_path, dtype, value, text):
    pixels = np.full((4, 6), 7, dtype)
    pixels[:, 0] = value
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(GDAL_NODATA, "s", 0, text), (274, "H", 1, 2)])
    assert read_image(tmp_path / "a.tif").tolist() == [[7] * 5 + [None]] * 4


def test_unsigned_rgb_is_nodata_only_if_all_bands_match(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, photometric="rgb", extratags=[(GDAL_NODATA, "s", 0, "0")])
    assert read_image(tmp_path / "a.tif").mask.tolist() == [[[False] * 3, [False] * 3, [True] * 3]]


def test_mask_page_and_missing_tiles_of_a_geotiff(tmp_path):
    has_data = make_noise((16, 16)) > 50
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(make_noise((16, 16)), metadata=None)
        file.write(has_data, photometric="mask", subfiletype=4, metadata=None)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").mask, ~has_data)

    tiles = iter([np.ones((16, 16), np.int16), None])
    options = {"tile": (16, 16), "compression": "zlib", "extratags": [(GDAL_NODATA, "s", 0, "-1")]}
    tifffile.imwrite(tmp_path / "b.tif", tiles, shape=(16, 32), dtype=np.int16, **options)
    assert read_image(tmp_path / "b.tif").tolist() == [[1] * 16 + [None] * 16] * 16


def test_unknown_compression_is_unsupported(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_noise((8, 10)))
    overwrite_tags(tmp_path / "a.tif", Compression=34661)
    with pytest.raises(SoluneError, match=r"compression \(JBIG\) is unsupported; convert"):
        read_image(tmp_path / "a.tif")
