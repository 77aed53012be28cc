import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from solune.errors import SoluneError
from solune.formats.images import read_image, write_image
from solune.formats.pixels import check_size
from tests.footage.samples import make_noise


@given(height=st.integers(1, 40), width=st.integers(1, 40), channels=st.integers(1, 4), is_16_bit=st.booleans())
def test_png_keeps_size_depth_and_values(tmp_path, height, width, channels, is_16_bit):
    pixels = make_noise((height, width, channels), np.uint16 if is_16_bit else np.uint8)
    if channels in (2, 4):
        pixels[..., -1] = np.iinfo(pixels.dtype).max
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.png"), pixels[..., 0] if channels < 3 else pixels[..., :3], strict=True
    )


@pytest.mark.parametrize(("magic", "shape"), [("P5", (5, 7)), ("P6", (5, 7, 3))])
@pytest.mark.parametrize("max_value", [4095, 65535])
def test_16_bit_netpbm_keeps_its_values(tmp_path, magic, shape, max_value):
    pixels = make_noise(shape, np.uint16) & max_value
    (tmp_path / "a.pnm").write_bytes(f"{magic}\n7 5\n{max_value}\n".encode() + pixels.astype(">u2").tobytes())
    np.testing.assert_array_equal(read_image(tmp_path / "a.pnm"), pixels)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("P", "png"), ("P", "gif"), ("P", "tif"), ("1", "png"), ("1", "tif"), ("CMYK", "jpg"), ("CMYK", "tif")],
)
def test_color_models_are_converted_to_display_values(tmp_path, mode, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(make_noise((9, 12, 3))).convert(mode).save(path)
    with Image.open(path) as image:
        expected = np.array(image.convert("L" if mode == "1" else "RGB"))
    np.testing.assert_array_equal(read_image(path), expected, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_orientation_tag_is_applied(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(make_noise((8, 16, 3))).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(path), np.array(ImageOps.exif_transpose(image)))
    assert read_image(path).shape[:2] == ((16, 8) if orientation > 4 else (8, 16))


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "ppm", "webp", "tif"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.95])
def test_truncated_file_is_rejected_without_log_output(tmp_path, capfd, caplog, suffix, fraction):
    path = tmp_path / f"cut.{suffix}"
    write_image(path, make_noise((64, 64, 3)))
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(SoluneError, match=rf"cut\.{suffix}: .*(empty|truncated|damaged)"):
        read_image(path)
    assert not capfd.readouterr().err and not caplog.text


def test_jpeg_that_ends_in_zeros_is_rejected(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(make_noise((64, 64, 3))).save(path, comment=b"\xff\xd9")
    path.write_bytes(path.read_bytes()[:1500] + bytes(20_000))
    with pytest.raises(SoluneError, match="truncated"):
        read_image(path)


def test_mpo_jpeg_is_one_image(tmp_path):
    main, preview = Image.new("L", (16, 8), 200), Image.new("L", (4, 2))
    main.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[preview])
    np.testing.assert_array_equal(read_image(tmp_path / "a.jpg"), np.full((8, 16), 200))


def test_truncated_16_bit_png_is_rejected(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(make_noise((32, 32, 3), np.uint16))[:3000])
    with pytest.raises(SoluneError, match="truncated"):
        read_image(tmp_path / "a.png")


def test_errors_name_file_and_cause(tmp_path):
    (tmp_path / "notes.png").write_text("not pixels")
    frames = [Image.fromarray(frame) for frame in make_noise((2, 4, 4))]
    frames[0].save(tmp_path / "moving.gif", save_all=True, append_images=frames[1:])
    for name, cause in [("notes.png", "not an image"), ("gone.png", "no such"), ("moving.gif", "animation")]:
        with pytest.raises(SoluneError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [8193, 11_000, 100_000])
def test_oversized_header_is_rejected_before_decoding(tmp_path, side):
    data = bytearray(imagecodecs.png_encode(make_noise((2, 2))))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(SoluneError, match=r"huge\.png: .*over the limit"):
        read_image(tmp_path / "huge.png")
    check_size(4320, 8192, "8K")


def test_write_accepts_any_name_and_leaves_no_file_on_failure(tmp_path):
    path = tmp_path / "流れ [1] %d.PNG"
    write_image(path, make_noise((3, 5, 3)))
    np.testing.assert_array_equal(read_image(path), make_noise((3, 5, 3)))
    with pytest.raises(SoluneError, match="no image format"):
        write_image(tmp_path / "a.xyz", make_noise((3, 5)))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.filterwarnings("error")
def test_decoder_warnings_are_suppressed(tmp_path, capfd, caplog):
    Image.fromarray(make_noise((8, 8, 3))).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x05\0short")
    assert read_image(tmp_path / "a.jpg").shape == (8, 8, 3)

    png, chunk = imagecodecs.png_encode(make_noise((8, 8, 3), np.uint16)), b"iCCPx\0\0no profile"
    bad_profile = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(png[:33] + bad_profile + png[33:])
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), make_noise((8, 8, 3), np.uint16))
    assert capfd.readouterr() == ("", "") and not caplog.text


def test_other_format_under_known_suffix_is_unsupported(tmp_path):
    (tmp_path / "phone.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64))
    (tmp_path / "12-bit.jpg").write_bytes(
        imagecodecs.jpeg8_encode(make_noise((8, 8), np.uint16) >> 4, bitspersample=12)
    )
    for name, feature in [("phone.jpg", "HEIF"), ("12-bit.jpg", "more than 8 bits")]:
        with pytest.raises(SoluneError, match=f"{feature} is unsupported; convert it"):
            read_image(tmp_path / name)
