"""OpenEXR: images in linear light, and motion vectors."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from solune.errors import SoluneError
from solune.formats.decoding import make_unsupported_error, read_first_bytes, translate_read_errors
from solune.formats.pixels import check_size, to_gray_or_rgb
from solune.formats.provenance import format_mark

SUFFIXES = frozenset({".exr"})

_SIGNATURE = b"\x76\x2f\x31\x01"
_CONVERSION_HINT = "save the image as flat RGB in OpenEXR or TIFF"
# asinh(value / scale) is linear below this value, about three stops under middle gray, and logarithmic above it.
_ASINH_SCALE = 0.02
_LIGHT_CHANNELS = ("R", "Y")
_MAIN_LAYERS = ("", "rgba", "combined", "beauty", "image", "rgb", "color")  # renderers' names for the final image
# The motion to the next frame, in order of precedence: the channels of u and v, and the sign of each.
_FLOW_CONVENTIONS = (
    ("forward.u", "forward.v", 1, -1),  # compositing programs, in which y points up
    ("Vector.Z", "Vector.W", -1, 1),  # Blender, positive to the left and down
    ("Vector.B", "Vector.A", -1, 1),  # the same pass, saved through a color socket
)
_STEREO_VIEWS = ("left", "right")  # for files without the `multiView` attribute

_Channels = dict[str, np.ndarray]


def is_exr(path: Path) -> bool:
    """Return whether a file has the OpenEXR signature.

    Args:
        path: The file.
    """
    return read_first_bytes(path, len(_SIGNATURE)) == _SIGNATURE


def read_exr_image(path: Path) -> np.ndarray:
    """Read the main image. RGB and Y values become asinh(value / 0.02); a data channel such as Z is unchanged.

    On a linear scale, normalizing a frame with one bright light source would leave the rest of it black.

    Args:
        path: An OpenEXR file.

    Returns:
        float32 H×W or H×W×3 pixels.
    """
    channels = _read_channels(path)
    layer, names = _find_image_channels(channels, path)
    pixels = np.dstack([channels[name] for name in names]).astype(np.float32)
    if not names[0].endswith(_LIGHT_CHANNELS):
        return to_gray_or_rgb(pixels)
    if f"{layer}A" in channels:
        alpha = channels[f"{layer}A"].astype(np.float32).clip(0, 1)  # filters overshoot
        pixels = to_gray_or_rgb(np.dstack([pixels, alpha]), premultiplied=True)
    return to_gray_or_rgb(np.arcsinh(pixels / np.float32(_ASINH_SCALE)))


def read_exr_aspect(path: Path) -> float:
    """Read a pixel's width divided by its height.

    Args:
        path: An OpenEXR file.
    """
    import OpenEXR

    with path.open("rb") as file:
        return OpenEXR.File(file, header_only=True).header().get("pixelAspectRatio", 1.0)


def has_asinh_scale(path: Path) -> bool:
    """Return whether `read_image` applies the asinh scale to a file, which `to_linear` inverts.

    Args:
        path: A file of any format.
    """
    with translate_read_errors(path, "an image"):
        return is_exr(path) and _find_image_channels(_read_channels(path), path)[1][0].endswith(_LIGHT_CHANNELS)


def to_linear(pixels: np.ndarray) -> np.ndarray:
    """Invert the asinh scale of `read_exr_image`.

    Args:
        pixels: A frame of a file for which `has_asinh_scale` is true.

    Returns:
        The values in the file's linear scale.
    """
    return np.sinh(pixels) * np.float32(_ASINH_SCALE)


def read_exr_flow(path: Path) -> np.ndarray:
    """Read flow from a `forward` layer, from Blender's `Vector` pass, or else from R and G.

    Args:
        path: An OpenEXR file. Of several views, the default view is read.

    Returns:
        H×W×2 flow in pixels, u to the right and v down.

    Raises:
        SoluneError: If the file has no motion vectors, or has them in several layers.
    """
    channels = _read_channels(path)
    for u_name, v_name, u_sign, v_sign in _FLOW_CONVENTIONS:
        layers = [name.removesuffix(u_name) for name in channels if f".{name}".endswith(f".{u_name}")]
        layers = [layer for layer in layers if layer + v_name in channels]
        if len(layers) > 1 and "" not in layers:
            names = ", ".join(layer + u_name for layer in layers)
            raise SoluneError(f"has motion vectors in several layers ({names}); save one layer per file", path)
        if layers:
            layer = min(layers, key=len)
            u, v = (channels[layer + name].astype(np.float32) for name in (u_name, v_name))
            return np.dstack([u_sign * u, v_sign * v]) + 0.0  # adding 0 turns -0.0 into 0.0
    if "R" not in channels or "G" not in channels or np.any(channels.get("B", 0)):
        raise SoluneError("contains no motion vectors (a layer 'forward' or 'Vector', or R and G with B zero)", path)
    return np.dstack([channels["R"], channels["G"]])


def write_exr_flow(path: Path, flow: np.ndarray) -> None:
    """Write flow as the channels R and G, and again as the layer `forward`.

    Args:
        path: The output file.
        flow: float32 H×W×2 flow in pixels.
    """
    import OpenEXR

    u, v = flow[..., 0].copy(), flow[..., 1].copy()
    channels = {"R": u, "G": v, "B": np.zeros_like(u), "forward.u": u, "forward.v": 0 - v}
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage, "software": format_mark()}
    content = io.BytesIO()
    OpenEXR.File(header, channels).write(content)
    path.write_bytes(content.getbuffer())


def _find_image_channels(channels: _Channels, path: Path) -> tuple[str, list[str]]:
    """Return the prefix of the main image's layer in `channels`, and the names of its color channels."""
    layers = list(dict.fromkeys(name[: name.rfind(".") + 1] for name in channels))
    images: dict[str, list[str]] = {}
    for layer in layers:
        for letters in ("RGB", "Y"):
            if all(layer + letter in channels for letter in letters):
                images.setdefault(layer, [layer + letter for letter in letters])
    for main in _MAIN_LAYERS:
        for layer, names in images.items():
            if layer.rstrip(".").rpartition(".")[2].lower() == main:
                return layer, names
    if len(images) == 1:
        return images.popitem()
    if len(channels) == 1:
        return layers[0], list(channels)
    raise make_unsupported_error(
        path, f"a file with no main image among the channels {', '.join(channels)}", _CONVERSION_HINT
    )


def _read_channels(path: Path) -> _Channels:
    """Read the channels of all parts of `path`, each at the size of the display window."""
    import OpenEXR

    with path.open("rb") as file:
        headers = [part.header for part in OpenEXR.File(file, header_only=True).parts]
        for header in headers:
            _check_header(header, path)
        file.seek(0)
        parts = OpenEXR.File(file, separate_channels=True).parts
        if not parts or len(parts) < len(headers):  # the library omits a part that it cannot read
            raise SoluneError("is truncated or damaged (pixels are missing)", path)
    channels: _Channels = {}
    for part in parts:
        for name, channel in part.channels.items():
            if (channel.xSampling, channel.ySampling) == (1, 1):  # skip subsampled chroma
                needs_part_name = name in channels or (name in ("u", "v") and part.name())
                channels[f"{part.name()}.{name}" if needs_part_name else name] = _to_display_window(
                    channel.pixels, part.header
                )
    return _select_default_view(channels, parts[0].header.get("multiView", []))


def _select_default_view(channels: _Channels, views: list[str]) -> _Channels:
    """Drop the `channels` of all `views` but the first, and remove its name, as in "forward.left.u"."""
    components = {name: name.split(".") for name in channels}
    present = {component for parts in components.values() for component in parts[:-1]}
    views = [view for view in views or _STEREO_VIEWS if view in present or view in views[:1]]
    selected: _Channels = {}
    for name, parts in components.items():
        if not set(parts[:-1]) & set(views[1:]):
            selected.setdefault(".".join(part for part in parts if part not in views[:1]), channels[name])
    return selected


def _check_header(header: dict[str, Any], path: Path) -> None:
    if "deep" in str(header.get("type")):
        raise make_unsupported_error(path, "deep OpenEXR", _CONVERSION_HINT)
    for window in ("dataWindow", "displayWindow"):
        _, _, height, width = _get_window(header, window)
        check_size(height, width, path)


def _get_window(header: dict[str, Any], name: str) -> tuple[int, int, int, int]:
    """Return the top, left, height and width of the window `name` in `header`."""
    (left, top), (right, bottom) = (corner.tolist() for corner in header[name])
    return top, left, bottom - top + 1, right - left + 1


def _to_display_window(pixels: np.ndarray, header: dict[str, Any]) -> np.ndarray:
    """Copy `pixels` from the data window into the display window. The data window can differ in each frame."""
    top, left, height, width = _get_window(header, "displayWindow")
    data_top, data_left, _, _ = _get_window(header, "dataWindow")
    row_offset, right = data_top - top, data_left - left
    frame = np.zeros((height, width), pixels.dtype)
    inside = pixels[max(0, -row_offset) :, max(0, -right) :]
    target = frame[max(0, row_offset) :, max(0, right) :]
    rows, columns = np.minimum(inside.shape, target.shape)
    target[:rows, :columns] = inside[:rows, :columns]
    return frame
