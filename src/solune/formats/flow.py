"""Flow files: Middlebury's .flo, KITTI's .png, .pfm, Spring's .flo5, .npy and .exr. In memory, unknown is NaN."""

import io
import re
import struct
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from solune.errors import SoluneError
from solune.files import PathLike, write_atomically
from solune.formats import exr
from solune.formats.decoding import read_first_bytes, translate_read_errors
from solune.formats.pixels import check_size
from solune.formats.provenance import format_mark

_HEADER_BYTES = 128  # longer than any of the headers below

_FLO_HEADER = struct.Struct("<4sii")  # signature, width, height
_FLO_SIGNATURE = b"PIEH"
_FLO_UNKNOWN, _FLO_MAX_KNOWN = 1e10, 1e9

_PNG_HEADER = struct.Struct(">8s8xIIBB")  # signature, width, height, bits per sample, color type
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_RGB = 2
_PNG_HEADER_END = 33  # bytes in the signature and the IHDR chunk
_KITTI_ZERO, _KITTI_STEPS = 32768, 64  # a stored value is 32768 + 64 × pixels

# A capital F means three channels, and a negative scale little-endian values.
_PFM_HEADER = re.compile(rb"P(?P<kind>[Ff])\s+(?P<width>\d+)\s+(?P<height>\d+)\s+(?P<minus>-?)[\d.eE+-]+ *\r?\n")


def read_flow(path: PathLike) -> np.ndarray:
    """Read a flow file.

    Args:
        path: The file. Its suffix selects the format: .flo, .png (KITTI), .pfm, .flo5, .npy or .exr.

    Returns:
        float32 H×W×2 flow in pixels, u to the right and v down, with NaN where it is unknown.

    Raises:
        SoluneError: If the file is missing, damaged or not a flow file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_flow(f"{directory}/a.flo", [[[1.5, -2], [np.nan, 0]]])
    ...     read_flow(f"{directory}/a.flo").tolist()
    [[[1.5, -2.0], [nan, nan]]]
    """
    path = Path(path)
    with translate_read_errors(path, "a flow file", "convert it to .flo"):
        return to_flow_array(_get_format(path).read(path), path)


def write_flow(path: PathLike, flow: Any) -> None:
    """Write a flow file atomically.

    Args:
        path: The file. Its suffix selects the format; .png is KITTI's 16-bit format, not a color image.
        flow: Flow in pixels: an H×W×2 array, or a tensor of 2×H×W, 1×2×H×W or H×W×2 on any device. Masked and
            non-finite pixels are stored as unknown.

    Raises:
        SoluneError: If `flow` has another shape or exceeds the format's range, or the file cannot be written.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_flow(f"{directory}/a.png", np.full((4, 6, 2), 0.26))
    ...     read_flow(f"{directory}/a.png")[0, 0].tolist()  # KITTI's steps are 1/64 px
    [0.265625, 0.265625]
    """
    path = Path(path)
    write = _get_format(path).write
    flow = to_flow_array(flow, path)
    if write is _write_kitti:
        _check_kitti_range(flow, path)
    with write_atomically(path) as partial:
        write(partial, flow)


def to_flow_array(values: Any, name: object = "flow") -> np.ndarray:
    """Validate flow and convert it to an array.

    Args:
        values: Flow in any layout that `write_flow` accepts.
        name: The name of `values` in error messages.

    Returns:
        A float32 H×W×2 copy, with NaN in both components where either is unknown.

    >>> to_flow_array([[[1, np.inf], [2, 3]]]).tolist()
    [[[nan, nan], [2.0, 3.0]]]
    """
    torch = sys.modules.get("torch")  # if `values` is a tensor, torch is already imported
    if torch is not None and isinstance(values, torch.Tensor):
        values = _convert_tensor(values, name)
    values = np.asanyarray(values)
    _check_layout(values.shape, values.dtype, name)
    flow = np.array(values, np.float32, order="C")
    known = np.isfinite(flow) & ~np.ma.getmask(values)
    flow[~(known[..., 0] & known[..., 1])] = np.nan
    return flow


def _convert_tensor(tensor: Any, name: object) -> np.ndarray:
    """Convert `tensor` to H×W×2. The ambiguous shape 2×H×2 is channels-last, and 1×2×H×2 is channels-first."""
    if tensor.ndim == 4 and len(tensor) == 1:
        channels_first = tensor.shape[1] == 2
        tensor = tensor[0]
    else:
        channels_first = tensor.ndim == 3 and tensor.shape[2] != 2
    if tensor.ndim != 3 or tensor.shape[0 if channels_first else 2] != 2:
        raise SoluneError(f"{name}: expected one flow of 2×H×W, 1×2×H×W or H×W×2, got {tuple(tensor.shape)}")
    if channels_first:
        tensor = tensor.permute(1, 2, 0)
    if tensor.is_floating_point():
        tensor = tensor.float()  # NumPy has no bfloat16
    return tensor.numpy(force=True)


def _check_layout(shape: tuple[int, ...], dtype: np.dtype, name: object) -> None:
    if len(shape) != 3 or shape[2] != 2 or 0 in shape or dtype.kind not in "fiu":
        raise SoluneError(f"{name}: expected H×W×2 numbers, got {dtype} of shape {shape}")
    check_size(shape[0], shape[1], str(name))


def _read_floats(path: Path, offset: int, shape: tuple[int, int, int], dtype: str) -> np.ndarray:
    """Read an array of `shape` at `offset`, checking the file size before allocating it."""
    height, width, channels = shape
    expected_size, actual_size = offset + 4 * height * width * channels, path.stat().st_size
    if min(shape) < 1 or expected_size != actual_size:
        raise SoluneError(
            f"damaged or truncated: the header claims {height}×{width} pixels in {actual_size:,} bytes", path
        )
    check_size(height, width, path)
    return np.fromfile(path, dtype, offset=offset).reshape(shape)


def _read_flo(path: Path) -> np.ndarray:
    signature, width, height = _FLO_HEADER.unpack_from(read_first_bytes(path, _HEADER_BYTES))
    if signature != _FLO_SIGNATURE:
        raise SoluneError("not a .flo file (it does not start with PIEH)", path)
    flow = _read_floats(path, _FLO_HEADER.size, (height, width, 2), "<f4")
    flow[np.abs(flow) > _FLO_MAX_KNOWN] = np.nan
    return flow


def _write_flo(path: Path, flow: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(_FLO_HEADER.pack(_FLO_SIGNATURE, flow.shape[1], flow.shape[0]))
        file.write(np.where(np.isnan(flow), _FLO_UNKNOWN, flow).astype("<f4", copy=False).data)


def _read_kitti(path: Path) -> np.ndarray:
    import imagecodecs

    signature, width, height, bits, color_type = _PNG_HEADER.unpack_from(read_first_bytes(path, _HEADER_BYTES))
    if signature != _PNG_SIGNATURE or bits != 16 or color_type != _PNG_RGB:
        raise SoluneError("not KITTI flow, which is a 16-bit RGB PNG (a color image contains no vectors)", path)
    check_size(height, width, path)
    values = imagecodecs.png_decode(path.read_bytes())
    valid = values[..., 2] > 0
    if (values[..., 2][valid] != values[..., 2].max()).any():
        raise SoluneError("a 16-bit image, not KITTI flow (its third channel is no validity mask)", path)
    flow = (values[..., :2].astype(np.float32) - _KITTI_ZERO) / _KITTI_STEPS
    flow[~valid] = np.nan
    return flow


def _check_kitti_range(flow: np.ndarray, path: Path) -> None:
    steps = np.rint(flow * _KITTI_STEPS)
    outside = flow[(steps < -_KITTI_ZERO) | (steps >= _KITTI_ZERO)]
    if outside.size:
        extreme = outside[np.abs(outside).argmax()]
        raise SoluneError(
            f"KITTI's format stores -512 to 511.98 px, but the flow reaches {extreme:.2f}; use .flo", path
        )


def _write_kitti(path: Path, flow: np.ndarray) -> None:
    import imagecodecs

    values = np.dstack([np.rint(flow * _KITTI_STEPS) + _KITTI_ZERO, ~np.isnan(flow[..., 0])])
    png = imagecodecs.png_encode(np.nan_to_num(values).astype(np.uint16), level=3)
    path.write_bytes(_insert_png_mark(bytes(png)))


def _insert_png_mark(png: bytes) -> bytes:
    """Insert a text chunk with the provenance mark after the header of `png`."""
    text = b"Software\0" + format_mark().encode()
    chunk = b"tEXt" + text
    chunk_with_crc = len(text).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    return png[:_PNG_HEADER_END] + chunk_with_crc + png[_PNG_HEADER_END:]


def _read_pfm(path: Path) -> np.ndarray:
    header = _PFM_HEADER.match(read_first_bytes(path, _HEADER_BYTES))
    if header is None:
        raise SoluneError("not a PFM file (its header is not 'PF', a size and a scale)", path)
    if header["kind"] == b"f":
        raise SoluneError("a PFM with one channel, such as a disparity or a mask, is not flow", path)
    shape = (int(header["height"]), int(header["width"]), 3)
    values = _read_floats(path, header.end(), shape, "<f4" if header["minus"] else ">f4")
    return values[::-1, :, :2]  # PFM stores the bottom row first


def _write_pfm(path: Path, flow: np.ndarray) -> None:
    header = f"PF\n{flow.shape[1]} {flow.shape[0]}\n-1.0\n".encode()
    three_channels = np.pad(flow[::-1], ((0, 0), (0, 0), (0, 1)))
    path.write_bytes(header + three_channels.astype("<f4").tobytes())


def _read_flo5(path: Path) -> np.ndarray:
    import h5py

    with h5py.File(path) as file:
        dataset = file.get("flow")
        if not isinstance(dataset, h5py.Dataset):
            raise SoluneError("this HDF5 file has no dataset called 'flow'", path)
        _check_layout(dataset.shape or (), dataset.dtype, path)
        return dataset[()]


def _write_flo5(path: Path, flow: np.ndarray) -> None:
    import h5py

    content = io.BytesIO()  # HDF5 crashes the process if it writes to a full disk
    with h5py.File(content, "w") as file:
        file.create_dataset("flow", data=flow, compression="gzip", compression_opts=5)
    path.write_bytes(content.getbuffer())


def _read_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")  # mapped, so that a false header allocates nothing


def _write_npy(path: Path, flow: np.ndarray) -> None:
    content = io.BytesIO()  # `np.save` to a file does not report a short final write
    np.save(content, flow)
    path.write_bytes(content.getbuffer())


class _FlowFormat(NamedTuple):
    read: Callable[[Path], np.ndarray]
    write: Callable[[Path, np.ndarray], None]


_FORMATS = {
    ".flo": _FlowFormat(_read_flo, _write_flo),
    ".png": _FlowFormat(_read_kitti, _write_kitti),
    ".pfm": _FlowFormat(_read_pfm, _write_pfm),
    ".flo5": _FlowFormat(_read_flo5, _write_flo5),
    ".npy": _FlowFormat(_read_npy, _write_npy),
    ".exr": _FlowFormat(exr.read_exr_flow, exr.write_exr_flow),
}
SUFFIXES = tuple(_FORMATS)


def _get_format(path: Path) -> _FlowFormat:
    if path.suffix.lower() not in _FORMATS:
        raise SoluneError(f"unknown flow file suffix; expected one of {', '.join(SUFFIXES)}", path)
    return _FORMATS[path.suffix.lower()]
