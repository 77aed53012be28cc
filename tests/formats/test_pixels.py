import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from solune.formats.images import read_image
from solune.formats.pixels import apply_orientation, to_gray_or_rgb
from tests.footage.samples import make_noise

SHAPE = np.pad(np.ones((3, 4), bool), 2)


def measure_contrast(frame):
    inside, outside = frame[SHAPE].astype(float), frame[~SHAPE].astype(float)
    assert np.ptp(outside) == 0
    return np.abs(inside - outside[0]).max()


@given(color=st.lists(st.integers(0, 255), min_size=1, max_size=3).filter(lambda color: len(color) != 2))
def test_shape_in_alpha_is_visible_in_any_color(color):
    for foreground in (color, [128] * len(color)):
        pixels = np.dstack([np.broadcast_to(foreground, (*SHAPE.shape, len(foreground))), 255 * SHAPE]).astype(np.uint8)
        assert measure_contrast(to_gray_or_rgb(pixels)) >= 48


@pytest.mark.parametrize(("dtype", "opaque"), [(np.uint16, 65535), (np.float32, 1)])
@pytest.mark.parametrize("foreground", [0, 1])
def test_shape_in_high_depth_alpha_is_visible(dtype, opaque, foreground):
    composite = to_gray_or_rgb(np.dstack([np.full(SHAPE.shape, foreground * opaque), opaque * SHAPE]).astype(dtype))
    assert composite.dtype == dtype and measure_contrast(composite) == opaque


def test_background_replaces_transparent_pixels_within_value_range():
    values = 1000 + (make_noise(SHAPE.shape, np.uint16) >> 8)
    composite = to_gray_or_rgb(np.dstack([values, SHAPE * np.uint16(65535)]))
    np.testing.assert_array_equal(composite[SHAPE], values[SHAPE])
    assert measure_contrast(composite) < 256


@pytest.mark.parametrize("fourth_channel", [0, 1, np.linspace(0, 50, 5), np.linspace(-1, 1, 5), np.linspace(0.1, 1, 5)])
def test_non_alpha_channel_is_dropped(fourth_channel):
    pixels = make_noise((4, 5, 4)).astype(np.float32)
    pixels[..., 3] = fourth_channel
    np.testing.assert_array_equal(to_gray_or_rgb(pixels), pixels[..., :3])


@pytest.mark.parametrize("suffix", ["png", "gif", "webp", "tif", "tga", "npy"])
def test_black_on_transparent_is_visible_in_every_format(tmp_path, suffix):
    pixels = np.dstack([0 * SHAPE] * 3 + [255 * SHAPE]).astype(np.uint8)
    path = tmp_path / f"a.{suffix}"
    np.save(path, pixels) if suffix == "npy" else Image.fromarray(pixels).save(path, lossless=True)
    assert measure_contrast(read_image(path)) == 128


def test_texture_in_alpha_is_visible():
    alpha = make_noise((8, 8))
    np.testing.assert_allclose(to_gray_or_rgb(np.dstack([0 * alpha, alpha])), 128 - alpha * (128 / 255), atol=0.51)


def test_premultiplied_colors_are_not_multiplied_again(tmp_path):
    pixels = np.array([[[0, 0, 0, 255], [100, 100, 100, 204]]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert read_image(tmp_path / "a.tif")[0, 1, 0] == round(100 + 128 / 5)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_mask_is_preserved(channels):
    pixels = np.ma.MaskedArray(
        make_noise((*SHAPE.shape, channels), np.uint16).astype(">u2"), np.dstack([SHAPE] * channels)
    )
    transposed = apply_orientation(to_gray_or_rgb(pixels), 5)
    assert transposed.flags.c_contiguous and transposed.dtype == np.uint16
    np.testing.assert_array_equal(np.atleast_3d(transposed.mask)[..., 0], SHAPE.T)
