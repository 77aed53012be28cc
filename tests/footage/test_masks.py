import cv2
import matplotlib.image
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from solune.errors import SoluneError
from solune.footage import load_mask

EXPECTED_MASK = np.random.default_rng(0).random((9, 12)) < 0.3
FOREGROUND_COLORS = {
    "black": [(0, 0, 0)],
    "navy": [(0, 0, 60)],
    "white": [(255, 255, 255)],
    "several": [(0, 0, 0), (255, 0, 0), (128, 128, 128), (255, 255, 255)],
}


def make_rgba_mask(foreground, background=0, opacity=255):
    pixels = np.full((*EXPECTED_MASK.shape, 4), (background, background, background, 0), np.uint8)
    pixels[EXPECTED_MASK] = np.resize(
        [(*color, opacity) for color in FOREGROUND_COLORS[foreground]], (EXPECTED_MASK.sum(), 4)
    )
    return pixels


@pytest.mark.parametrize("foreground", FOREGROUND_COLORS)
@pytest.mark.parametrize(("background", "opacity"), [(0, 255), (255, 255), (255, 90)])
def test_transparent_background_selects_opaque_pixels(tmp_path, foreground, background, opacity):
    pixels = make_rgba_mask(foreground, background, opacity)
    image = Image.fromarray(pixels)
    np.save(tmp_path / "mask.npy", pixels)
    image.save(tmp_path / "mask.png")
    image.save(tmp_path / "mask.tif")
    image.save(tmp_path / "mask.webp", lossless=True)
    image.convert("LA").save(tmp_path / "gray.png")
    image.quantize().save(tmp_path / "palette.png")
    for source in (pixels, pixels / 255, pixels.transpose(2, 0, 1), image, *tmp_path.iterdir()):
        np.testing.assert_array_equal(load_mask(source), EXPECTED_MASK, strict=True)


@pytest.mark.parametrize("name", ["mask.png", "mask.tif"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(make_rgba_mask("black")).save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(load_mask(tmp_path / name), np.rot90(EXPECTED_MASK, -1))


@pytest.mark.parametrize("alpha", [0, 128, 255])
def test_uniform_alpha_is_ignored(alpha):
    pixels = make_rgba_mask("white")
    pixels[..., 3] = alpha
    np.testing.assert_array_equal(load_mask(pixels), EXPECTED_MASK)


def test_fully_transparent_image_is_empty():
    assert not load_mask(Image.new("RGBA", (12, 9), (255, 255, 255, 0))).any()


def make_labels():
    """Return a disc with label 1 and a rectangle with label 2."""
    labels = cv2.circle(np.zeros((96, 120), np.uint8), (45, 50), 14, 1, -1)
    labels[11:33, 75:101] = 2
    return labels


def count_errors(source, expected):
    return np.count_nonzero(load_mask(source) != expected)


@pytest.mark.parametrize("colors", [[255, 255], [90, 255], [(255, 0, 0), (0, 200, 0)], [(0, 0, 255), (0, 0, 255)]])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mask.jpg", {"quality": 50}),
        ("mask.jpg", {"quality": 95}),
        ("mask.webp", {}),
        ("mask.avif", {}),
        ("mask.tif", {"compression": "jpeg"}),
    ],
)
def test_compression_artifacts_are_removed(tmp_path, name, options, colors):
    labels = make_labels()
    Image.fromarray(np.array([np.zeros_like(colors[0]), *colors], np.uint8)[labels]).save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as image:
        for source in (tmp_path / name, image):
            assert count_errors(source, labels > 0) < 0.05 * np.count_nonzero(labels)


def test_thin_line_survives_jpeg(tmp_path):
    line = cv2.line(np.zeros((64, 64), np.uint8), (5, 9), (60, 41), 255)
    Image.fromarray(line).save(tmp_path / "mask.jpg")
    assert count_errors(tmp_path / "mask.jpg", line > 0) == 0


@pytest.mark.parametrize("name", ["mask.png", "mask.webp", "mask.tif"])
def test_faint_labels_are_kept_in_lossless_formats(tmp_path, name):
    labels = np.array([0, 1, 255], np.uint8)[make_labels()]
    Image.fromarray(labels).save(tmp_path / name, lossless=True)
    assert count_errors(tmp_path / name, labels > 0) == 0


@pytest.mark.parametrize("colormap", ["viridis", "plasma", "inferno", "magma", "cividis", "turbo", "jet", "hot"])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_colormap_background_is_unselected(tmp_path, colormap, is_inverted):
    labels = (make_labels() == 0).astype(np.uint8) if is_inverted else make_labels()
    for name in ("mask.png", "mask.jpg"):
        matplotlib.image.imsave(tmp_path / name, labels, cmap=colormap)
    assert count_errors(tmp_path / "mask.png", labels > 0) == 0
    assert count_errors(matplotlib.colormaps[colormap](labels / labels.max()), labels > 0) == 0
    assert count_errors(tmp_path / "mask.jpg", labels > 0) < 0.1 * np.count_nonzero(make_labels())


def test_display_lookup_table_does_not_invert_mask(tmp_path):
    expected = make_labels() > 0
    values = np.uint8(255) * expected
    image = Image.fromarray(values)
    image.putpalette(np.arange(255, -1, -1, dtype=np.uint8).repeat(3).tobytes())
    image.save(tmp_path / "inverting_palette.png")
    tifffile.imwrite(tmp_path / "bool.tif", expected)
    description = "ImageJ=1.54f\n"
    tifffile.imwrite(tmp_path / "imagej.tif", values, photometric="miniswhite", description=description, metadata=None)
    Image.fromarray(values).convert("RGB").quantize().save(tmp_path / "optimized_palette.png")
    for path in tmp_path.iterdir():
        assert count_errors(path, expected) == 0, path.name


@pytest.mark.parametrize(
    ("name", "colors", "message"),
    [
        ("mask.png", [(255, 255, 255), (255, 0, 0)], "no black or transparent background"),
        ("mask.jpg", [(255, 255, 255), (0, 0, 128)], "no black or transparent background"),
        ("mask.png", [1, 2], "no black or transparent background"),
        ("mask.jpg", [0, 3], "too faint"),
    ],
)
def test_mask_without_identifiable_background_is_rejected(tmp_path, name, colors, message):
    Image.fromarray(np.array(colors, np.uint8)[make_labels().clip(0, 1)]).save(tmp_path / name)
    with pytest.raises(SoluneError, match=f"{name}: .*{message}"):
        load_mask(tmp_path / name)
