"""The frame layout of all readers: within the size limit, gray or RGB, in display orientation, no-data masked."""

import numpy as np

from solune.errors import SoluneError
from solune.files import PathLike

MAX_PIXELS = 8192 * 8192  # twice an 8K frame

FIRST_TRANSPOSED_ORIENTATION = 5  # EXIF orientations from 5 to 8 swap rows and columns

_MID_GRAY = 128
_MIN_MATTE_FRACTION = 0.25  # of a matte's pixels are fully transparent or at its maximum opacity
_MIN_CONTRAST = 48  # in 8-bit levels, between the foreground and the background


def make_size_error(name: PathLike, subject: str) -> SoluneError:
    """Create the error for a frame larger than `MAX_PIXELS`.

    Args:
        name: The file or argument.
        subject: A noun phrase for what is too large.
    """
    return _make_error(f"{subject} is over the limit of {MAX_PIXELS:,} pixels (8192×8192)", name)


def check_size(height: int, width: int, name: PathLike) -> None:
    """Validate a frame size before allocating it.

    Args:
        height: The number of rows.
        width: The number of columns.
        name: The file or argument, for the error message.

    Raises:
        SoluneError: If the frame is empty or larger than `MAX_PIXELS`.
    """
    if height < 1 or width < 1:
        raise _make_error(f"has no pixels (height {height}, width {width})", name)
    if int(height) * int(width) > MAX_PIXELS:
        raise make_size_error(name, f"a size of {height}×{width}")


def to_gray_or_rgb(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Convert pixels to gray or RGB. Alpha is composited over a uniform background, so a shape in alpha is visible.

    Args:
        pixels: H×W or H×W×C pixels, optionally masked. The last of two or four channels is alpha.
        premultiplied: Whether the colors are already multiplied by alpha.

    Returns:
        Contiguous H×W or H×W×3 pixels in native byte order, with the mask of `pixels`.

    >>> black_on_transparent = np.array([[[0, 255], [0, 0]]], np.uint8)
    >>> to_gray_or_rgb(black_on_transparent).tolist()
    [[0, 128]]
    """
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * np.uint8(255)
    if not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        pixels = _composite_over_background(pixels[..., :-1], np.ma.getdata(pixels[..., -1:]), premultiplied)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return _make_contiguous(pixels)


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate and mirror stored pixels to their display orientation.

    Args:
        pixels: H×W or H×W×C pixels.
        orientation: The EXIF or TIFF orientation, from 1 to 8.

    >>> apply_orientation(np.array([[1, 2], [3, 4]]), 6).tolist()  # a quarter turn clockwise
    [[3, 1], [4, 2]]
    """
    if orientation in range(FIRST_TRANSPOSED_ORIENTATION, 9):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return _make_contiguous(pixels)


def apply_nodata_mask(missing: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Mask the no-data pixels of a frame.

    Args:
        missing: Boolean H×W, true where there is no data.
        pixels: H×W or H×W×C pixels.

    Returns:
        A masked array, or `pixels` itself if `missing` is all false.

    >>> heights = np.array([[-9999, 12]])
    >>> apply_nodata_mask(heights == -9999, heights).tolist()
    [[None, 12]]
    """
    if not missing.any():
        return pixels
    if pixels.ndim == 3:
        missing = np.repeat(missing[..., None], pixels.shape[2], axis=2)
    return np.ma.MaskedArray(pixels, missing)


def _make_error(reason: str, name: PathLike) -> SoluneError:
    """Create an error about `name`, which is a path, or as a string the name of an argument."""
    return SoluneError(f"{name}: {reason}") if isinstance(name, str) else SoluneError(reason, name)


def _make_contiguous(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.flags.c_contiguous else pixels.copy(order="C")  # `np.ascontiguousarray` drops a mask


def _composite_over_background(color: np.ndarray, alpha: np.ndarray, premultiplied: bool) -> np.ndarray:
    """Composite H×W×C `color` with H×W×1 `alpha` over a uniform background."""
    if not _is_opacity(alpha, color):
        return color
    values = np.ma.getdata(color)
    # A 16-bit frame often uses only 12 bits, and then so does its alpha.
    full_scale = 255 if alpha.dtype == np.uint8 else 1 if alpha.dtype.kind == "f" else int(alpha.max())
    opacity = alpha.astype(np.result_type(alpha.dtype, np.float32)) / full_scale
    visible = color[opacity[..., 0] >= opacity.max() / 2]
    foreground = values if premultiplied else np.where(opacity > 0, values, 0) * opacity
    composite = foreground + _choose_background(visible, full_scale) * (1 - opacity)
    if color.dtype.kind != "f":
        composite = np.minimum(composite.round(), np.iinfo(color.dtype).max)
    composite = composite.astype(color.dtype)
    return apply_nodata_mask(np.asarray(np.ma.getmaskarray(color).any(axis=2)), composite)


def _is_opacity(channel: np.ndarray, color: np.ndarray) -> bool:
    """Return whether `channel` is alpha, and not the padding byte of a screenshot or data such as depth or infrared."""
    if channel.dtype.kind not in "uif":
        return False
    minimum, maximum = channel.min(), channel.max()
    if not 0 <= minimum < maximum or (channel.dtype.kind == "f" and maximum > 1):
        return False
    is_matte = np.mean((channel == 0) | (channel == maximum)) >= _MIN_MATTE_FRACTION
    values = np.ma.getdata(color)
    return bool(is_matte or (values == values[0, 0]).all())


def _choose_background(visible: np.ndarray, full_scale: float) -> float:
    """Return a level that contrasts with the N×C `visible` colors and is stable from frame to frame."""
    has_data = np.isfinite(np.ma.getdata(visible)) & ~np.ma.getmaskarray(visible)
    colors = np.ma.getdata(visible)[has_data.all(axis=1)]
    if colors.size == 0:
        return 0.0
    value_range = max(float(channel.max()) - float(channel.min()) for channel in colors.T)
    if colors.dtype == np.uint8:
        is_uniform_light_color = value_range < _MIN_CONTRAST and colors.max() >= _MID_GRAY - _MIN_CONTRAST
        return 0.0 if is_uniform_light_color else _MID_GRAY
    # Frames above 8 bits are normalized by their range, which the background must not extend.
    if value_range:
        return float(colors.mean(dtype=np.float64))
    return 0.0 if colors.any() else full_scale
