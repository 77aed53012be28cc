"""Loading masks, including those saved with transparency, lossy compression or a colormap."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from solune.errors import SoluneError
from solune.footage.frames import load_frame, move_channels_last
from solune.formats.tiff import is_tiff

_LOSSY_FORMATS = {"JPEG", "MPO", "AVIF"}
_LOSSY_WEBP_CHUNK = b"VP8 "
_MIN_LOOKUP_TABLE_COLORS = 128  # a palette that was only optimized for a mask's colors has fewer
_COLORMAP_NAMES = ("VIRIDIS", "PLASMA", "INFERNO", "MAGMA", "CIVIDIS", "TURBO", "JET", "PARULA", "HOT")
_COLOR_TOLERANCE = 16  # 8-bit levels: covers compression error in flat regions, and variants of a colormap
_MIN_COLORMAP_FRACTION = 0.95  # of the pixels in flat regions
_MAX_COLORMAP_SAMPLES = 4096
_FLAT_WINDOW = np.ones((5, 5), np.uint8)
_RINGING_WINDOW = np.ones((17, 17), np.uint8)  # ringing extends across a JPEG block
_MAX_RINGING_FRACTION = 0.25  # of the height of the edge that causes it


def load_mask(source: Any) -> np.ndarray:
    """Return a bool H×W mask that is true where a pixel differs from the background.

    The background is transparency if the image has any, otherwise zero (black), otherwise the lowest color of a
    standard colormap. Lossy formats are thresholded, which removes their compression artifacts.

    Args:
        source: An array, a Pillow image or a path.

    Raises:
        SoluneError: If `source` cannot be read, or has no identifiable background.

    >>> load_mask([[0, 255]])
    array([[False,  True]])
    >>> load_mask(np.array([[[0, 0, 0, 255], [255, 255, 255, 0]]], np.uint8))  # opaque black, transparent white
    array([[ True, False]])
    >>> load_mask(np.array([[[68, 1, 84], [253, 231, 37]]], np.uint8))  # viridis
    array([[False,  True]])
    """
    path = source if isinstance(source, str | os.PathLike) else None
    pixels, is_lossy = _decode_mask(source)
    if pixels.shape[2] in (2, 4):
        pixels, is_opaque = pixels[..., :-1], pixels[..., -1] != 0
        # Varying colors with zero alpha everywhere mean that the fourth channel is unused.
        is_alpha_unused = not is_opaque.any() and (pixels != pixels[0, 0]).any()
        if not is_opaque.all() and not is_alpha_unused:
            return is_opaque
    mask = np.asarray((pixels != 0).any(axis=2))
    if (pixels == pixels[0, 0]).all() or not (is_lossy or mask.all()):
        return mask
    colors = _convert_to_uint8(pixels)
    background = _find_background_color(colors, is_lossy)
    if background is None:
        reason = "has no black or transparent background; save the mask as PNG, with black for unselected pixels"
        raise SoluneError(reason if path else f"mask: {reason}", path)
    distance = np.abs(colors - background.astype(np.int16)).max(axis=2).astype(np.uint8)
    if is_lossy and distance.max() <= _COLOR_TOLERANCE:
        reason = "is too faint to separate from JPEG or other lossy compression artifacts; save the mask as PNG"
        raise SoluneError(reason if path else f"mask: {reason}", path)
    return _threshold_lossy_mask(distance) if is_lossy else distance > 0


def check_mask(mask: np.ndarray, frame: np.ndarray) -> None:
    """Raise `SoluneError` if a mask's size differs from a frame's.

    Args:
        mask: bool H×W.
        frame: An H×W or H×W×C frame.
    """
    if mask.shape != frame.shape[:2]:
        raise SoluneError("mask: is {}×{} but the frames are {}×{}".format(*mask.shape, *frame.shape[:2]))


def _decode_mask(source: Any) -> tuple[np.ndarray, bool]:
    """Return `source` as upright H×W×C, with any alpha channel last, and whether it was compressed lossily."""
    pixels = np.atleast_3d(np.ma.getdata(load_frame(source, "mask")))
    is_path = isinstance(source, str | os.PathLike)
    if is_path and Path(source).suffix.lower() == ".npy":
        return _decode_mask(np.load(source))
    if not is_path and not isinstance(source, Image.Image):
        return np.atleast_3d(move_channels_last(np.asarray(source))), False
    if is_path and _has_inverted_display(Path(source)):
        pixels = ~pixels
    try:
        with Image.open(source) if is_path else nullcontext(source) as image:
            if image.has_transparency_data:
                pixels = np.array(ImageOps.exif_transpose(image).convert("RGBA"))
            elif _has_lookup_table(image):
                pixels = np.atleast_3d(ImageOps.exif_transpose(image))
            return pixels, _is_lossy(image)
    except OSError:  # a format that Pillow does not support
        return pixels, False


def _has_inverted_display(path: Path) -> bool:
    """Return whether ImageJ or tifffile wrote `path` with 0 displayed as white, which both do for binary masks."""
    import tifffile

    if not is_tiff(path):
        return False
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and page.bitspersample in (1, 8, 16)
        return is_inverted and page.sampleformat == tifffile.SAMPLEFORMAT.UINT and (file.is_imagej or file.is_shaped)


def _has_lookup_table(image: Image.Image) -> bool:
    """Return whether the palette of `image` is a colormap for label values, which are then the palette indices."""
    if image.mode != "P":
        return False
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    return len(np.unique(palette, axis=0)) >= max(_MIN_LOOKUP_TABLE_COLORS, 2 * len(image.getcolors() or []))


def _is_lossy(image: Image.Image) -> bool:
    if image.format == "WEBP" and (file_name := getattr(image, "filename", "")):
        return _LOSSY_WEBP_CHUNK in Path(file_name).read_bytes()
    return image.format in _LOSSY_FORMATS or "jpeg" in str(image.info.get("compression"))


def _convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale colors to 8 bits. Floats are taken to lie in [0, 1], as a colormap returns them."""
    full_scale = 1 if pixels.dtype.kind == "f" else 65535 if pixels.dtype == np.uint16 else 255
    return (np.nan_to_num(pixels * (255 / full_scale))).round().clip(0, 255).astype(np.uint8)


def _find_background_color(colors: np.ndarray, is_lossy: bool) -> np.ndarray | None:
    """Return the color of value 0 in uint8 H×W×C `colors`: a colormap's first color, black if lossy, or None."""
    is_flat = _find_flat_pixels(colors)
    samples = colors[is_flat] if is_flat.any() else colors.reshape(-1, colors.shape[2])
    samples = samples[:: -(-len(samples) // _MAX_COLORMAP_SAMPLES)].astype(np.int16)
    if is_lossy and (samples.max(axis=1) <= _COLOR_TOLERANCE).any():
        return np.zeros(colors.shape[2])
    if colors.shape[2] != 3 or not np.ptp(colors, axis=2).any():
        return None
    for name in _COLORMAP_NAMES:
        colormap = cv2.applyColorMap(np.arange(256, dtype=np.uint8), getattr(cv2, f"COLORMAP_{name}"))
        errors = np.abs(samples[:, None] - colormap.reshape(1, 256, 3)[..., ::-1]).max(axis=2)
        is_on_colormap = errors.min(axis=1) <= _COLOR_TOLERANCE
        if errors[:, 0].min() <= _COLOR_TOLERANCE and is_on_colormap.mean() >= _MIN_COLORMAP_FRACTION:
            return samples[errors[:, 0].argmin()]
    return None


def _find_flat_pixels(image: np.ndarray) -> np.ndarray:
    """Return where uint8 `image` is nearly constant within `_FLAT_WINDOW`."""
    local_range = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _FLAT_WINDOW)
    return np.asarray(np.atleast_3d(local_range).max(axis=2) <= _COLOR_TOLERANCE)


def _threshold_lossy_mask(distance: np.ndarray) -> np.ndarray:
    """Return where the uint8 `distance` from the background exceeds half of the faintest label, and any ringing."""
    label_levels = distance[_find_flat_pixels(distance) & (distance > 2 * _COLOR_TOLERANCE)]
    min_label_level = np.percentile(label_levels, 1) if label_levels.size else distance.max()
    return np.asarray(
        distance > np.maximum(min_label_level / 2, _MAX_RINGING_FRACTION * cv2.dilate(distance, _RINGING_WINDOW))
    )
