"""Decoding DICOM pixel data to display values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from solune.formats.dicom.header import (
    IMAGECODECS_DECODERS,
    Attributes,
    get_frame_attributes,
    get_frame_count,
    read_header,
)
from solune.formats.pixels import apply_nodata_mask, to_gray_or_rgb


def decode_frames(path: Path, indices: list[int]) -> Iterator[np.ndarray]:
    """Decode frames as gray or RGB, with padding masked.

    Args:
        path: A DICOM file.
        indices: Frame indices in storage order.
    """
    from pydicom.pixels import iter_pixels

    if not indices:  # pydicom would decode all frames
        return
    header = read_header(path)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in IMAGECODECS_DECODERS:
        frames = _decode_with_imagecodecs(path, header, indices)
    elif syntax.is_deflated or _is_nonconformant(header):
        frames = iter_pixels(header, indices=indices)
    else:
        frames = iter_pixels(path, indices=indices)  # given the path, it reads only these frames
    for index, stored in zip(indices, frames, strict=True):
        (rescale,) = get_frame_attributes(header, [index], ("RescaleSlope", "RescaleIntercept"))
        pixels = to_gray_or_rgb(_to_display_values(stored, header, rescale))
        yield apply_nodata_mask(_compute_padding_mask(stored, header), pixels)


def _is_nonconformant(header: Any) -> bool:
    """Return whether `header` lacks the preamble or contradicts its transfer syntax, which prevents streaming."""
    element = header.get_item("PixelData", keep_deferred=True)
    is_implicit = header.file_meta.TransferSyntaxUID.is_implicit_VR
    return header.preamble is None or getattr(element, "is_implicit_VR", is_implicit) != is_implicit


def _decode_with_imagecodecs(path: Path, header: Any, indices: list[int]) -> Iterator[np.ndarray]:
    import imagecodecs
    from pydicom.encaps import get_frame
    from pydicom.pixels import convert_color_space

    decoder_name = IMAGECODECS_DECODERS[header.file_meta.TransferSyntaxUID]
    # Disable the JPEG decoder's color conversion: the DICOM header defines the color model.
    is_color_jpeg = decoder_name == "jpeg8_decode" and header.SamplesPerPixel == 3
    options = {"colorspace": "RGB", "outcolorspace": "RGB"} if is_color_jpeg else {}
    with path.open("rb") as file:
        for index in indices:
            file.seek(header.get_item("PixelData", keep_deferred=True).value_tell)
            stored = getattr(imagecodecs, decoder_name)(
                get_frame(file, index, number_of_frames=get_frame_count(header)), **options
            )
            # Only PixelRepresentation determines whether the highest stored bit is a sign bit.
            unused_bits = max(0, 8 * stored.itemsize - header.BitsStored)
            kind = "i" if header.PixelRepresentation else "u"
            if stored.dtype.kind != kind:
                stored = (stored << unused_bits).view(f"{kind}{stored.itemsize}") >> unused_bits
            if header.PhotometricInterpretation.startswith("YBR_FULL"):
                stored = convert_color_space(stored, "YBR_FULL", "RGB")
            yield stored


def _to_display_values(stored: np.ndarray, header: Any, rescale: Attributes) -> np.ndarray:
    """Convert `stored` values to RGB, or to gray that increases with brightness and has `rescale` applied."""
    from pydicom.pixels import apply_color_lut

    model = header.PhotometricInterpretation
    if model == "PALETTE COLOR":
        colors = apply_color_lut(stored, header)
        return (colors >> 8 if colors.itemsize > 1 and _has_16_bit_palette(header) else colors).astype(np.uint8)
    if header.BitsAllocated == 1:
        stored = stored * np.uint8(255)
    if model == "MONOCHROME1":
        is_unsigned = stored.dtype.kind == "u"
        stored = (2**header.BitsStored - 1) - stored if is_unsigned else -1 - stored
    slope = rescale.get("RescaleSlope")
    if not slope or stored.dtype == np.uint8:
        return stored
    # The slope and intercept can differ in each frame, so stored values are not comparable.
    intercept = float(rescale.get("RescaleIntercept", 0))
    return stored.astype(np.float32) * float(slope) + (-intercept if model == "MONOCHROME1" else intercept)


def _has_16_bit_palette(header: Any) -> bool:
    _, _, bits = header.RedPaletteColorLookupTableDescriptor
    return bits > 8


def _compute_padding_mask(stored: np.ndarray, header: Any) -> np.ndarray:
    """Return an H×W mask of the `stored` values that are padding, such as outside a CT scanner's field of view."""
    for prefix in ("", "Float", "DoubleFloat"):
        value = header.get(f"{prefix}PixelPaddingValue")
        if value is not None and stored.ndim == 2:
            limit = header.get(f"{prefix}PixelPaddingRangeLimit")
            bounds = np.array([value, value if limit is None else limit])
            bounds = bounds.astype(
                stored.dtype
            )  # some scanners write a signed value as unsigned, and this wraps it back
            return (bounds.min() <= stored) & (stored <= bounds.max())
    return np.zeros(stored.shape[:2], bool)
