"""Still images, read in display orientation and at their full bit depth."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from solune.errors import SoluneError
from solune.files import PathLike, write_atomically
from solune.formats import arrays, dicom, exr, tiff
from solune.formats.decoding import (
    IMAGE_CONVERSION_HINT,
    check_supported,
    make_unsupported_error,
    read_first_bytes,
    translate_read_errors,
)
from solune.formats.pixels import (
    FIRST_TRANSPOSED_ORIENTATION,
    apply_orientation,
    check_size,
    make_size_error,
    to_gray_or_rgb,
)
from solune.formats.provenance import OutputKind, format_mark

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".webp"}
)

_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "F")  # these and the integer modes need no conversion by Pillow
_16_BIT_PNG_LAYOUTS = ("RGB;16B", "RGBA;16B", "LA;16B")
_JPEG_END = b"\xff\xd9"
_HEADER_BYTES = 65536
# Valid formats that Pillow cannot open, and that appear under supported suffixes.
_UNSUPPORTED_SIGNATURES = {
    "HEIF": re.compile(rb"....ftyp(hei|hev|mif1)", re.DOTALL),
    "JPEG with more than 8 bits": re.compile(rb"\xff\xd8.*?\xff[\xc1\xc3]\x00[\x0b\x11][\x09-\x10]", re.DOTALL),
}


def read_image(path: PathLike) -> np.ndarray:
    """Read a file that contains one image.

    Args:
        path: An image, TIFF, DICOM, OpenEXR or .npy file.

    Returns:
        H×W gray or H×W×3 RGB pixels in the file's data type and display orientation, with alpha composited. An image
        with no-data pixels is an `np.ma.MaskedArray`.

    Raises:
        SoluneError: If the file is missing, damaged, unsupported or contains several images.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_image(f"{directory}/frame.png", np.full((4, 6), 4095, np.uint16))
    ...     pixels = read_image(f"{directory}/frame.png")
    >>> pixels.shape, int(pixels.max())
    ((4, 6), 4095)
    """
    path = Path(path)
    with translate_read_errors(path, "an image"):
        check_supported(path)
        if path.suffix.lower() in arrays.SUFFIXES:
            return arrays.read_array(path)
        if dicom.is_dicom(path):  # before TIFF, whose header a DICOM file may carry as well
            return dicom.read_dicom(path)
        if tiff.is_tiff(path):
            return tiff.read_tiff(path)
        if exr.is_exr(path):
            return exr.read_exr_image(path)
        return _read_with_pillow(path)


def convert_pillow_image(image: Image.Image, name: PathLike) -> np.ndarray:
    """Convert a Pillow image to the layout that `read_image` returns.

    Args:
        image: An image of any mode.
        name: The name of `image` in error messages.

    >>> convert_pillow_image(Image.new("CMYK", (6, 4)), "page").shape
    (4, 6, 3)
    """
    check_size(image.height, image.width, name)
    image.load()
    orientation = _get_orientation(image)
    if image.mode not in _PLAIN_MODES and not image.mode.startswith("I"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return apply_orientation(to_gray_or_rgb(np.array(image)), orientation)


def read_image_aspect(path: Path) -> float:
    """Read a displayed pixel's width divided by its height, from the ratio of the resolutions.

    Args:
        path: A file that Pillow opens.
    """
    with open_image(path) as image:
        x, y = image.info.get("dpi") or image.info.get("aspect") or image.info.get("jfif_density") or (1, 1)
        if _get_orientation(image) >= FIRST_TRANSPOSED_ORIENTATION:
            x, y = y, x
    return float(y / x) if x else 1.0


def is_animated(path: Path) -> bool:
    """Return whether an image file contains several frames.

    Args:
        path: A GIF, PNG, WebP or AVIF file.
    """
    with translate_read_errors(path, "an image"), open_image(path) as image:
        return _has_multiple_frames(image)


def open_image(path: Path) -> Image.Image:
    """Open a file with Pillow, without decoding it. Call this within `translate_read_errors`.

    Args:
        path: The image file.
    """
    try:
        return Image.open(path)
    except Image.DecompressionBombError as error:  # Pillow's limit is above MAX_PIXELS
        raise make_size_error(path, "the frame") from error
    except UnidentifiedImageError as error:
        raise _make_unidentified_error(path) from error


def write_image(path: PathLike, pixels: np.ndarray, kind: OutputKind = "result") -> None:
    """Write an image atomically, with the provenance mark.

    Args:
        path: The file. Its suffix selects the format.
        pixels: uint8 H×W or H×W×3 pixels. PNG and TIFF also accept uint16 H×W, and TIFF float32 H×W.
        kind: The kind of output that the mark records.

    Raises:
        SoluneError: If the suffix is unknown or the file cannot be written.
    """
    image_format = Image.registered_extensions().get(Path(path).suffix.lower())
    if image_format not in Image.SAVE:
        raise SoluneError("the suffix names no image format (use .png, .jpg or .tif)", path)
    with write_atomically(path) as partial:
        # Encode in memory: Pillow does not report a short final write to a file.
        partial.write_bytes(_encode_image(Image.fromarray(pixels), image_format, format_mark(kind), partial.name))


def _encode_image(image: Image.Image, image_format: str, text: str, name: str) -> bytes:
    """Encode `image` in `image_format`, with `text` in its metadata."""
    options = _get_metadata_options(image_format, text)
    buffer = io.BytesIO()
    buffer.name = name  # JPEG 2000 has two forms, which Pillow selects by the suffix
    image.save(buffer, image_format, **options)
    content = buffer.getvalue()
    if options:
        return content
    if image_format == "PPM":
        magic, _, remainder = content.partition(b"\n")
        return b"%b\n# %b\n%b" % (magic, text.encode(), remainder)
    # Formats without metadata, such as BMP, record their size, so readers ignore trailing bytes.
    return content + text.encode()


def _get_metadata_options(image_format: str, text: str) -> dict[str, Any]:
    """Return the options of Pillow's `save` that store `text`, or none if `image_format` has no such option."""
    match image_format:
        case "PNG":
            chunks = PngImagePlugin.PngInfo()
            chunks.add_text("Software", text)
            return {"pnginfo": chunks}
        case "JPEG" | "MPO" | "JPEG2000" | "GIF":
            return {"comment": text}
        case "WEBP" | "AVIF":
            exif = Image.Exif()
            exif[ExifTags.Base.Software] = text
            return {"exif": exif}
        case "TIFF":
            return {"software": text}
        case "TGA":
            return {"id_section": text.encode()}
        case "PDF":
            return {"title": None, "creator": text.encode()}
    return {}


def _read_with_pillow(path: Path) -> np.ndarray:
    with open_image(path) as image:
        if _has_multiple_frames(image):
            raise SoluneError("is an animation, where one image was expected", path)
        check_size(image.height, image.width, path)
        if image.format in ("JPEG", "MPO") and not _has_jpeg_end_marker(image, path):
            raise SoluneError("is truncated (the JPEG has no end marker)", path)
        pixels = _decode_16_bit_pixels(image, path)
        if pixels is None:
            return convert_pillow_image(image, path)
        return apply_orientation(to_gray_or_rgb(pixels), _get_orientation(image))


def _make_unidentified_error(path: Path) -> SoluneError:
    header = read_first_bytes(path, _HEADER_BYTES)
    for name, signature in _UNSUPPORTED_SIGNATURES.items():
        if signature.match(header):
            return make_unsupported_error(path, name, IMAGE_CONVERSION_HINT)
    if path.suffix.lower() in SUFFIXES | tiff.SUFFIXES | exr.SUFFIXES:
        return SoluneError("is not an image, or its header is damaged", path)
    return SoluneError(
        f"is not an image, or its format is unsupported; {IMAGE_CONVERSION_HINT}, or a video to MP4", path
    )


def _has_multiple_frames(image: Image.Image) -> bool:
    # The additional images in a phone's JPEG (MPO) are previews and gain maps, not frames.
    return image.format != "MPO" and getattr(image, "is_animated", False)


def _has_jpeg_end_marker(image: Any, path: Path) -> bool:
    # The decoder accepts the trailing zeros of an interrupted copy.
    # The search starts past the header, where a thumbnail has its own marker.
    return path.read_bytes().rfind(_JPEG_END, image.fp.tell()) >= 0


def _get_orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _decode_16_bit_pixels(image: Any, path: Path) -> np.ndarray | None:
    """Decode the 16-bit PNG and PPM files that Pillow would reduce to 8 bits or rescale; None for any other."""
    if image.format not in ("PNG", "PPM"):
        return None
    codec, _, offset, layout = image.tile[0]
    if layout in _16_BIT_PNG_LAYOUTS:
        import imagecodecs

        return imagecodecs.png_decode(path.read_bytes())
    if codec == "ppm" and layout[-1] > 255:  # the largest value that the header allows
        count = image.height * image.width * len(image.getbands())
        return np.frombuffer(path.read_bytes(), ">u2", count, offset).reshape(image.height, image.width, -1)
    return None
