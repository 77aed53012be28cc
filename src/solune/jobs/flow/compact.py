"""The compact format: a sequence's results in one HDF5 file, one chunk per pair. docs/bulk.md specifies it.

Vectors are quantized, and differenced along both image axes. The residuals of smooth flow are mostly -1, 0 and 1,
which HDF5's standard filters compress to about two bits.
"""

import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from solune.errors import SoluneError
from solune.files import write_atomically
from solune.formats.decoding import translate_read_errors
from solune.formats.pixels import check_size
from solune.jobs.manifest import Manifest, format_manifest, parse_manifest
from solune.jobs.migrations import COMPACT_VERSION, check_version

SUFFIX = ".h5"
FORMAT = "solune compact results"

# The quantization steps. The error is at most half a step.
STEPS = {"flow": 1 / 32, "backward": 1 / 32, "confidence": 1 / 256, "uncertainty": 1 / 512}
OFFSET = 128  # added to the differences, so that a small value of either sign has three zero bytes
_DIFFERENCE_DTYPE = np.dtype("<i4")
_MAX_QUANTIZED_VALUE = 2**28  # a second difference of four such values still fits 32 bits


def encode(values: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Quantize H×W×C `values` by `step`. Return their int32 C×H×W differences, and a bool H×W mask of NaN.

    >>> differences, missing = encode(np.full((2, 3, 1), 1.51), step=1 / 32)
    >>> (differences - OFFSET).tolist()
    [[[48, 0, 0], [0, 0, 0]]]
    >>> decode(differences, missing, step=1 / 32)[..., 0].tolist()
    [[1.5, 1.5, 1.5], [1.5, 1.5, 1.5]]
    """
    missing = ~np.isfinite(values).all(axis=-1)
    steps = np.rint(np.where(missing, 0, np.moveaxis(values, -1, 0)) / step)
    if np.abs(steps).max() > _MAX_QUANTIZED_VALUE:
        raise SoluneError(f"the compact format holds values up to {_MAX_QUANTIZED_VALUE * step:,.0f}; use `format=flo`")
    row_differences = np.diff(steps.astype(_DIFFERENCE_DTYPE), axis=1, prepend=0)
    return (np.diff(row_differences, axis=2, prepend=0) + OFFSET).astype(_DIFFERENCE_DTYPE), missing


def decode(differences: np.ndarray, missing: np.ndarray, step: float) -> np.ndarray:
    """Invert `encode`: return float32 H×W×C multiples of `step` from `differences`, with NaN where `missing`."""
    steps = (differences - OFFSET).cumsum(axis=1).cumsum(axis=2)
    values = np.moveaxis(steps * step, 0, -1).astype(np.float32, order="C")
    values[missing] = np.nan
    return values


def compress(*arrays: np.ndarray) -> bytes:
    """Byte-shuffle each of `arrays`, and deflate them into one stream.

    HDF5's shuffle and gzip filters decode this. HDF5 itself cannot select run-length coding, which compresses better.

    >>> list(zlib.decompress(compress(np.array([1, 2], "<u2"), np.array([True]))))
    [1, 2, 0, 0, 1]
    """
    byte_planes = (np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8).T for array in arrays)
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    return deflater.compress(b"".join(planes.tobytes() for planes in byte_planes)) + deflater.flush()


def write_pair(path: Path, fields: Mapping[str, np.ndarray]) -> None:
    """Write one pair's `fields` to `path`, with the same datasets as a sequence's file, for `merge_files`."""
    arrays = {}
    for name, values in fields.items():
        if name in STEPS:
            arrays[f"{name}/differences"], arrays[f"{name}/missing"] = encode(np.atleast_3d(values), STEPS[name])
        else:
            arrays[name] = values
    with _create_file(path) as file:
        file["done"] = [True]
        for name, array in arrays.items():
            _write_chunk(_create_dataset(file, name, 1, array.shape, array.dtype), 0, compress(array))


def merge_files(path: Path, sources: Mapping[int, tuple[Path, int]], manifest: Manifest, final_directory: Path) -> None:
    """Write the file of one sequence by copying its pairs' compressed chunks.

    Args:
        path: The file to write.
        sources: For each pair index, the file that holds the pair and its index there.
        manifest: The settings and the one sequence.
        final_directory: The directory in which the file will be, to which its footage paths are relative.
    """
    (entry,) = manifest.sequences
    with _create_file(path) as file:
        file["record"] = format_manifest(manifest, final_directory)
        file["frames"] = np.arange(*entry.frames)
        file["done"] = [index in sources for index in range(len(entry.pairs))]
        for index, (source_path, source_index) in sorted(sources.items()):
            for name, (shape, dtype, chunk) in _read_chunks(source_path, source_index).items():
                dataset = file[name] if name in file else _create_dataset(file, name, len(entry.pairs), shape, dtype)
                _write_chunk(dataset, index, chunk)


def read_pair(path: Path, index: int) -> dict[str, np.ndarray]:
    """Return the fields of the pair `index` of the file `path`, by their names in `Estimate`."""
    with _open_file(path) as file:
        _, height, width = file["flow/missing"].shape
        check_size(height, width, path)
        fields = {
            name: decode(file[name]["differences"][index], file[name]["missing"][index], file[name].attrs["step"])
            for name in STEPS
            if name in file
        }
        fields = {name: values[..., 0] if values.shape[2] == 1 else values for name, values in fields.items()}
        if "occlusion" in file:
            fields["occlusion"] = file["occlusion"][index]
        return fields


def read_done_flags(path: Path) -> list[bool]:
    """Return, for each pair of the sequence, whether the file `path` holds it."""
    with _open_file(path) as file:
        return file["done"][()].tolist()


def read_size(path: Path) -> tuple[int, int]:
    """Return the height and width of the frames in the file `path`."""
    with _open_file(path) as file:
        return file["flow/missing"].shape[1:]


def read_embedded_manifest(path: Path) -> Manifest:
    """Return the manifest of the file `path`, which has exactly one sequence."""
    with _open_file(path) as file:
        return parse_manifest(file["record"][()], path)


def _create_dataset(
    file: h5py.File, name: str, pair_count: int, shape: tuple[int, ...], dtype: np.dtype
) -> h5py.Dataset:
    field, _, part = name.partition("/")
    dataset = file.create_dataset(
        name,
        (pair_count, *shape),
        dtype,
        chunks=(1, *shape),
        shuffle=True,
        compression="gzip",
        fillvalue=True if part == "missing" else None,  # so a pair that was never written reads as unknown
    )
    if part == "differences":
        file[field].attrs["step"] = STEPS[field]
    return dataset


def _write_chunk(dataset: h5py.Dataset, index: int, chunk: bytes) -> None:
    dataset.id.write_direct_chunk(_get_chunk_offset(dataset, index), chunk)


def _read_chunks(path: Path, index: int) -> dict[str, tuple[tuple[int, ...], np.dtype, bytes]]:
    """Return the shape, dtype and compressed bytes of the pair `index`, for each field dataset in `path`."""
    names = [f"{field}/{part}" for field in STEPS for part in ("differences", "missing")] + ["occlusion"]
    chunks = {}
    with _open_file(path) as file:
        for name in names:
            if name in file:
                dataset = file[name]
                _, chunk = dataset.id.read_direct_chunk(_get_chunk_offset(dataset, index))
                chunks[name] = (dataset.shape[1:], dataset.dtype, chunk)
    return chunks


def _get_chunk_offset(dataset: h5py.Dataset, index: int) -> tuple[int, ...]:
    return (index,) + (0,) * (dataset.ndim - 1)


@contextmanager
def _open_file(path: Path) -> Iterator[h5py.File]:
    # The file is immutable after its rename, so it needs no lock, which many cluster file systems do not support.
    with translate_read_errors(path, "a compact results file"), h5py.File(path, locking=False) as file:
        if file.attrs.get("format") != FORMAT:
            raise SoluneError("is an HDF5 file, but not one of solune's results", path)
        check_version(file.attrs["version"], COMPACT_VERSION, path)
        yield file


@contextmanager
def _create_file(path: Path) -> Iterator[h5py.File]:
    with (
        write_atomically(path) as temporary_path,
        DeferredErrorFile(temporary_path, "r+") as raw_file,
        h5py.File(raw_file, "w") as file,
    ):
        file.attrs.update(format=FORMAT, version=COMPACT_VERSION)
        yield file


class DeferredErrorFile(io.FileIO):
    """Defers a write error until the file is closed, since HDF5 crashes the process on a full disk."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        content = memoryview(data).cast("B")
        offset = 0
        with self._defer_errors():
            while offset < len(content):
                offset += super().write(content[offset:])
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        with self._defer_errors():
            super().truncate(size)
        return size or 0

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        if self._error:
            raise self._error

    @contextmanager
    def _defer_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = error
