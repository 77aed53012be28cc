"""Missing data: detection, user masks, and inpainting for a network's input."""

import cv2
import numpy as np

# Common no-data values of raster formats. In int16, -32768 may be a valid minimum.
FILL_VALUE = -9999
FLOAT_FILL_VALUE = -32768
MIN_HUGE_FILL_VALUE = np.float32(0.999999e20)  # 1e20 after rounding, and above, such as netCDF's 9.97e36
# These may be valid measurements, so they count as fill values only if they lie far below all other values.
AMBIGUOUS_FILL_VALUES = (-999, -999.9, -9999.9, -32767, -32768, -99999, -999999, -(2**31) + 1, -(2**31))
FILL_DISTANCE_RATIO = 4  # minimum distance to the other values, in multiples of their span


def missing_pixels(frame: np.ndarray) -> np.ndarray | None:
    """Return a bool H×W mask of the pixels without data, or None if there are none.

    A pixel is missing if any of its channels is masked (`np.ma`) or has a fill value. In floats these are NaN,
    infinity, −9999, −32768, and magnitudes from 1e20. In signed integers it is −9999, if no value is lower.
    In both, −999, −32768 and similar values count too, if they lie far below all others.

    Args:
        frame: An H×W or H×W×C frame.

    >>> missing_pixels(np.array([[0.5, np.nan, -9999]]))
    array([[False,  True,  True]])
    >>> missing_pixels(np.zeros((2, 2), np.uint8)) is None
    True
    """
    missing = np.asarray(np.ma.getmask(frame) | _find_fill_values(np.ma.getdata(frame)))
    if not missing.any():
        return None
    return np.asarray(missing.any(axis=2)) if missing.ndim == 3 else missing


def apply_mask(frame: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return a masked view of a frame, in which the masked pixels are missing too.

    Args:
        frame: An H×W or H×W×C frame.
        mask: bool H×W, or None to return `frame` unchanged.

    >>> missing_pixels(apply_mask(np.array([[0.5, 0.5, np.nan]]), np.array([[True, False, False]])))
    array([[ True, False,  True]])
    """
    if mask is None:
        return frame
    channel_mask = mask if frame.ndim == 2 else mask[..., None]
    return np.ma.MaskedArray(np.ma.getdata(frame), np.ma.getmaskarray(frame) | channel_mask)


def inpaint_missing(image: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Replace missing pixels by a smooth interpolation of the surrounding data.

    A constant would create a static edge, which biases the nearby flow towards zero. This is the pull-push method:
    average the valid pixels down a pyramid until no hole is left, then fill each level's holes from the coarser one.

    Args:
        image: float32 H×W or H×W×3.
        missing: bool H×W, true at the pixels to replace.
    """
    channel_mask = missing if image.ndim == 2 else missing[..., None]
    zero_filled = np.where(channel_mask, np.float32(0), image)
    if missing.all() or not missing.any():
        return zero_filled
    height, width = missing.shape
    half_size = ((width + 1) // 2, (height + 1) // 2)
    valid_fraction = cv2.resize((~missing).astype(np.float32), half_size, interpolation=cv2.INTER_AREA)
    total = cv2.resize(zero_filled, half_size, interpolation=cv2.INTER_AREA)
    empty = valid_fraction == 0
    valid_fraction[empty] = 1
    mean = total / (valid_fraction if image.ndim == 2 else valid_fraction[..., None])
    blurred = cv2.resize(inpaint_missing(mean, empty), (width, height), interpolation=cv2.INTER_LINEAR)
    return np.where(channel_mask, blurred, image)


def _find_fill_values(pixels: np.ndarray) -> np.ndarray | np.bool_:
    """Return where `pixels` has a fill value. The minimum and maximum rule that out cheaply for most frames."""
    if pixels.dtype.kind not in "if":
        return np.False_
    minimum = pixels.min()
    if pixels.dtype.kind == "i":
        return pixels == minimum if minimum == FILL_VALUE or _is_outlying_fill_value(minimum, pixels) else np.False_
    if minimum > max(AMBIGUOUS_FILL_VALUES) and pixels.max() < MIN_HUGE_FILL_VALUE:
        return np.False_
    is_fill = ~(np.abs(pixels) < MIN_HUGE_FILL_VALUE) | (pixels == FILL_VALUE) | (pixels == FLOAT_FILL_VALUE)
    values = pixels[~is_fill]
    if values.size and _is_outlying_fill_value(values.min(), values):
        is_fill |= pixels == values.min()
    return is_fill


def _is_outlying_fill_value(minimum: np.number, values: np.ndarray) -> bool:
    """Return whether the `minimum` of `values` is an ambiguous fill value that lies far below the others."""
    if not any(minimum.item() in (fill, float(np.float32(fill))) for fill in AMBIGUOUS_FILL_VALUES):
        return False
    others = values[values != minimum]
    if others.size == 0:
        return False
    valid_min, valid_max = float(others.min()), float(others.max())
    return 0 < FILL_DISTANCE_RATIO * (valid_max - valid_min) < valid_min - float(minimum)  # excludes binary images
