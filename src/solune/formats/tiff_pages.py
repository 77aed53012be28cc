"""Validation, decoding and color conversion of one TIFF page."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.formats.decoding import STACK_CONVERSION_HINT, capture_logged_errors, make_unsupported_error
from solune.formats.pixels import apply_nodata_mask, check_size, to_gray_or_rgb

_MAX_SAMPLES = 4  # RGB and alpha
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2  # values of the ExtraSamples tag; any other sample is data
_JPEG_COMPRESSIONS = ("OJPEG", "JPEG", "ALT_JPEG", "JPEG_LOSSY")
_BT601_WEIGHTS = (299, 1000, 587, 1000, 114, 1000)  # of red, green and blue, as the three fractions of a TIFF tag


def make_truncation_error(path: Path) -> SoluneError:
    """Create the error for a TIFF with missing data.

    Args:
        path: The file.
    """
    return SoluneError("is truncated (pages or pixels are missing)", path)


def check_layout(page: Any, path: Path) -> None:
    """Reject a page that is too large or cannot be decoded.

    Args:
        page: A `tifffile.TiffPage`.
        path: The file, for the error message.
    """
    import tifffile

    check_size(page.imagelength * page.imagedepth, page.imagewidth, path)
    if page.samplesperpixel > _MAX_SAMPLES:
        feature = f"a TIFF with {page.samplesperpixel} samples per pixel"
        raise make_unsupported_error(path, feature, "save one band, or three as RGB")
    if page.dtype is None:
        raise make_unsupported_error(
            path, f"its type of {page.bitspersample}-bit sample", "save it with 16-bit or float samples"
        )
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise make_unsupported_error(
            path, f"its compression ({name})", f"{STACK_CONVERSION_HINT} with Deflate or no compression"
        )


def is_complete(page: Any) -> bool:
    """Return whether all strips or tiles of a page are within the file.

    Args:
        page: A `tifffile.TiffPage` or `tifffile.TiffFrame`.
    """
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    # A GeoTIFF may omit no-data blocks. In any other file, an omitted block means an interrupted write.
    may_be_sparse = page.keyframe.is_geotiff or "GDAL_NODATA" in page.keyframe.tags
    if not may_be_sparse and not all(offset and count for offset, count in segments):
        return False
    return bool(segments) and max(offset + count for offset, count in segments) <= page.parent.filehandle.size


def decode_page(page: Any, path: Path) -> np.ndarray:
    """Decode a page's stored samples, in `page.shape`.

    Args:
        page: A `tifffile.TiffPage`.
        path: The file that contains `page`.
    """
    if _is_raw_ycbcr(page) and _is_subsampled(page):
        return _decode_with_libtiff(page, path)
    # From 2026.11 on, tifffile fills a strip that is too short with zeros, and only logs that.
    with capture_logged_errors() as errors:
        samples = page.asarray(maxworkers=1)
    if errors:
        raise make_truncation_error(path)
    return samples


def to_display_values(samples: np.ndarray, page: Any) -> np.ndarray:
    """Convert samples to gray or RGB, masked where they equal the page's no-data value.

    Args:
        samples: H×W or H×W×S stored samples.
        page: The `tifffile.TiffPage` that they came from.
    """
    alpha = _get_alpha_type(samples, page)
    colors = samples[..., :-1] if alpha else samples
    pixels = _convert_colors(colors, page)
    if alpha:
        pixels = np.dstack([pixels, samples[..., -1]])
    pixels = apply_nodata_mask(_compute_nodata_mask(colors, page), pixels)
    return to_gray_or_rgb(pixels, premultiplied=alpha == _PREMULTIPLIED_ALPHA)


def _get_alpha_type(samples: np.ndarray, page: Any) -> int | None:
    """Return the ExtraSamples value of the last sample of `page` if it is alpha, else None."""
    if samples.ndim == 3 and page.extrasamples and page.extrasamples[-1] in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA):
        return page.extrasamples[-1]
    return None


def _compute_nodata_mask(samples: np.ndarray, page: Any) -> np.ndarray:
    """Return an H×W mask of the `samples` that equal the GDAL_NODATA value of `page`."""
    try:
        value = float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))
    except ValueError:
        return np.zeros(samples.shape[:2], bool)
    if samples.dtype.kind != "f":
        equal = samples == value
    elif abs(value) > 1e38:  # the limits of float32, which many programs write with too few digits
        equal = np.isclose(samples, np.float64(value), rtol=1e-5)
    else:
        equal = np.isnan(samples) if np.isnan(value) else samples == samples.dtype.type(value)
    equal = np.atleast_3d(equal)
    # The 0 or 255 of an unsigned image is also a valid value of one band, as in pure red.
    return np.asarray(equal.all(axis=2) if samples.dtype.kind == "u" else equal.any(axis=2))


def _convert_colors(samples: np.ndarray, page: Any) -> np.ndarray:
    """Convert H×W or H×W×S `samples` without alpha to H×W, H×W×1 or H×W×3."""
    model = getattr(page.photometric, "name", "MINISBLACK")
    count = samples.shape[2] if samples.ndim == 3 else 1
    if model == "PALETTE" and not page.parent.is_imagej:  # ImageJ's palettes only color measured intensities
        return _apply_palette(np.atleast_3d(samples)[..., 0], page.colormap.T)
    if model == "SEPARATED" and count == 4:
        return _convert_cmyk(samples)
    if model in ("CIELAB", "ICCLAB") and count == 3:
        return _convert_lab(samples, signed=model == "CIELAB")
    if _is_raw_ycbcr(page) and count == 3 and not _is_subsampled(page):
        return _convert_ycbcr(samples, page)
    if model == "MINISWHITE":
        samples = _invert_samples(samples, page.bitspersample)
    if count == 2:
        return samples[..., [0, 1, 0]]  # two measured channels, shown as magenta and green
    return samples[..., :3] if count > 3 else samples


def _apply_palette(indices: np.ndarray, table: np.ndarray) -> np.ndarray:
    if table.max() > 255:  # the standard has 16-bit entries, and some programs write 8-bit ones
        table = table >> 8
    return table.astype(np.uint8)[indices.astype(np.intp)]


def _invert_samples(samples: np.ndarray, bits: int) -> np.ndarray:
    if samples.dtype.kind == "u":
        return (2**bits - 1) - samples
    return -samples if samples.dtype.kind == "f" else ~samples


def _convert_cmyk(cmyk: np.ndarray) -> np.ndarray:
    transmittance = ~cmyk
    black_transmittance = transmittance[..., 3:] / np.float32(np.iinfo(cmyk.dtype).max)
    return (transmittance[..., :3] * black_transmittance).round().astype(cmyk.dtype)


def _convert_lab(samples: np.ndarray, signed: bool) -> np.ndarray:
    """Convert L*a*b* `samples` to sRGB. Integer a* and b* are `signed`, or else offset by half the type's range."""
    import cv2

    if samples.dtype.kind == "f":
        return cv2.cvtColor(samples.astype(np.float32), cv2.COLOR_Lab2RGB)
    unsigned = samples.astype(f"u{samples.itemsize}")
    levels = 256**samples.itemsize
    lightness = unsigned[..., 0] * (100 / (levels - 1))
    chroma = unsigned[..., 1:].astype(f"i{samples.itemsize}") if signed else unsigned[..., 1:] - levels / 2
    lab = np.dstack([lightness, chroma * (256 / levels)]).astype(np.float32)
    rgb = cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)
    return (rgb.clip(0, 1) * (levels - 1)).round().astype(unsigned.dtype)


def _is_raw_ycbcr(page: Any) -> bool:
    """Return whether `page` is YCbCr that its codec does not convert to RGB."""
    converted = page.compression.name in _JPEG_COMPRESSIONS and page.axes.endswith("S")
    return getattr(page.photometric, "name", "") == "YCBCR" and not converted


def _is_subsampled(page: Any) -> bool:
    return page.subsampling not in (None, (1, 1))


def _convert_ycbcr(samples: np.ndarray, page: Any) -> np.ndarray:
    maximum = np.iinfo(samples.dtype).max
    middle = (maximum + 1) // 2
    red, green, blue = _parse_rationals(page.tags.valueof("YCbCrCoefficients", _BT601_WEIGHTS))
    full_range = (0, 1, maximum, 1, middle, 1, maximum, 1, middle, 1, maximum, 1)
    zero, peak = _parse_rationals(page.tags.valueof("ReferenceBlackWhite", full_range)).reshape(3, 2).T
    spans = np.array([maximum, middle - 1, middle - 1])
    luma, blue_difference, red_difference = np.moveaxis((samples - zero) * (spans / (peak - zero)), -1, 0)
    r = luma + (2 - 2 * red) * red_difference
    b = luma + (2 - 2 * blue) * blue_difference
    g = (luma - red * r - blue * b) / green
    return np.dstack([r, g, b]).round().clip(0, maximum).astype(samples.dtype)


def _parse_rationals(numbers: tuple[int, ...]) -> np.ndarray:
    """Return the values of a rational tag, whose `numbers` alternate between numerator and denominator."""
    return np.divide(numbers[::2], numbers[1::2])


def _decode_with_libtiff(page: Any, path: Path) -> np.ndarray:
    """Decode a YCbCr `page` with subsampled chroma to RGB, which tifffile does not support."""
    import imagecodecs

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        rgb = imagecodecs.tiff_decode(content, index=page.index, asrgb=True)[..., :3]
    return rgb if page.axes.endswith("S") else np.moveaxis(rgb, -1, 0)
