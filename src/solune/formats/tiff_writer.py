"""Streaming output of TIFF stacks, with the calibration of the source footage."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from solune.files import write_atomically
from solune.formats import tiff
from solune.formats.calibration import read_calibration
from solune.formats.calibration.base import is_uniform
from solune.formats.clips import Clip
from solune.formats.decoding import translate_read_errors
from solune.formats.ome import read_ome_file
from solune.formats.pixels import FIRST_TRANSPOSED_ORIENTATION
from solune.formats.provenance import OutputKind, format_mark

SUFFIXES = (".tif", ".tiff")

_MICROMETER = 1e-6  # m
_MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**25  # bytes of pixels that leave room for tags in a TIFF with 32-bit offsets
_NODATA_TAG = 42113  # GDAL_NODATA
_IMAGEJ_AXES = re.compile("T?Z?C?")
_IMAGEJ_TYPES = ("uint8", "uint16", "float32")
_OME_TYPES = (*_IMAGEJ_TYPES, "int8", "int16", "int32", "uint32", "float64")
# The ImageJ keys that remain valid after warping: spatial and temporal scales, and value calibration and display.
_IMAGEJ_SCALES = re.compile(r"[xyzt]?unit|[xyz]origin|spacing")
_IMAGEJ_VALUES = re.compile(r"vunit|cf|c\d|mode|min|max|Ranges|LUTs|Info")


@dataclass
class StackMetadata:
    """The calibration of a stack, in both ImageJ and OME form."""

    imagej: dict[str, Any] = field(default_factory=dict)
    ome: dict[str, Any] = field(default_factory=dict)
    resolution: tuple[Any, Any] | None = None  # pixels per unit, along x and y
    resolution_unit: int | None = None  # the value of the ResolutionUnit tag
    extra_tags: list[tuple[int, str, int, Any, bool]] = field(default_factory=list)  # as tifffile's `extratags`
    prefers_ome: bool = False


def build_stack_metadata(
    source: Clip | list[Path], indices: range, values_kept: bool = True, reference_index: int | None = None
) -> StackMetadata:
    """Build the metadata for a stack that is derived from some frames of a source.

    Args:
        source: A clip or a list of images.
        indices: The indices in `source` of the stack's frames.
        values_kept: Whether the stack has the source's pixel values, so that its display settings apply.
        reference_index: The index in `source` of the image that supplies the georeference. If None, all images must
            have the same one.
    """
    import tifffile

    calibration = read_calibration(source, reference_index).select_frames(indices)
    metadata = StackMetadata()
    if calibration.georeference:
        metadata.extra_tags = calibration.georeference.to_tiff_tags()
    elif calibration.pixel_size:
        width, height = (side / _MICROMETER for side in calibration.pixel_size)
        metadata.resolution = (1 / width, 1 / height)
        metadata.imagej["unit"] = "um"
        metadata.ome |= {"PhysicalSizeX": width, "PhysicalSizeY": height}
    elif calibration.aspect != 1:
        metadata.resolution = (1, calibration.aspect)
    if calibration.times is not None:
        metadata.ome["Plane"] = {"DeltaT": calibration.times.tolist()}
        metadata.prefers_ome = not is_uniform(calibration.times)  # ImageJ stores only one interval
        if not metadata.prefers_ome:
            metadata.imagej["finterval"] = metadata.ome["TimeIncrement"] = float(np.median(np.diff(calibration.times)))
    path = source[0] if isinstance(source, list) else source.path
    if tiff.is_tiff(path):
        with translate_read_errors(path, "a TIFF"), tifffile.TiffFile(path) as file:
            ome_file = read_ome_file(file, path)
            page_index = source.frames[0].plane.page_index if isinstance(source, tiff.Stack) else 0
            if ome_file and page_index in ome_file.planes:
                _copy_ome(ome_file.planes[page_index].image.pixels, metadata)
            else:
                _copy_imagej(file, indices.step, values_kept, metadata)
    return metadata


def _copy_ome(pixels: Element, metadata: StackMetadata) -> None:
    """Copy the depth spacing and the channel names from the OME element `pixels` to `metadata`."""
    metadata.prefers_ome = True
    metadata.ome |= {name: value for name, value in pixels.items() if name.startswith("PhysicalSizeZ")}
    names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    if names and all(names):
        metadata.ome["Channel"] = {"Name": names}


def _copy_imagej(file: Any, stride: int, values_kept: bool, metadata: StackMetadata) -> None:
    """Copy the ImageJ keys and resolution tags of `file` to `metadata`, scaling its intervals by `stride`."""
    imagej, tags = file.imagej_metadata or {}, file.pages.first.tags
    if "finterval" in imagej:
        metadata.imagej["finterval"] = imagej["finterval"] * stride
    if "fps" in imagej:
        metadata.imagej["fps"] = imagej["fps"] / stride
    for name, value in imagej.items():
        if _IMAGEJ_SCALES.fullmatch(name) or (values_kept and _IMAGEJ_VALUES.fullmatch(name)):
            metadata.imagej[name] = _escape_non_ascii(value) if name.endswith("unit") else value
    x, y = tags.valueof("XResolution", (0, 0)), tags.valueof("YResolution", (0, 0))
    if all(x) and all(y):
        metadata.resolution = (y, x) if tags.valueof("Orientation", 1) >= FIRST_TRANSPOSED_ORIENTATION else (x, y)
        metadata.resolution_unit = tags.valueof("ResolutionUnit")


def _escape_non_ascii(unit: object) -> str:
    return "".join(character if character.isascii() else f"\\u{ord(character):04X}" for character in str(unit))


def write_stack(
    path: Path,
    planes: Iterable[np.ndarray],
    axes: dict[str, int],
    metadata: StackMetadata | None = None,
    kind: OutputKind = "result",
) -> None:
    """Write a TIFF stack atomically, one plane at a time.

    The file is an ImageJ hyperstack if that format supports the data type, the axes and the frame times. It is OME-TIFF
    if not, if `metadata` came from OME, or if `path` ends in .ome.tif; and plain TIFF if OME lacks the data type.

    Args:
        path: The output file.
        planes: H×W or H×W×3 planes of one data type. Masked integers are stored as the type's minimum, which is
            declared as the no-data value unless an unmasked pixel has it too.
        axes: The length of each axis, such as {"T": 40, "C": 2}. The last axis varies fastest in `planes`.
        metadata: The result of `build_stack_metadata`.
        kind: The kind of output that the provenance mark records.

    >>> import tempfile, tifffile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_stack(Path(directory, "cells.tif"), np.zeros((6, 8, 8), np.uint16), {"T": 3, "C": 2})
    ...     tifffile.imread(Path(directory, "cells.tif")).shape
    (3, 2, 8, 8)
    """
    import tifffile

    metadata = metadata or StackMetadata()
    planes = iter(planes)
    first = next(planes)
    is_rgb = first.ndim == 3
    letters = "".join(axes)
    fits_imagej = _IMAGEJ_AXES.fullmatch(letters) and first.dtype.name in (("uint8",) if is_rgb else _IMAGEJ_TYPES)
    is_imagej = bool(fits_imagej) and not metadata.prefers_ome and not path.stem.lower().endswith(".ome")
    is_ome = not is_imagej and first.dtype.name in _OME_TYPES
    is_large = math.prod(axes.values()) * first.nbytes > _MAX_CLASSIC_TIFF_BYTES
    description = metadata.imagej if is_imagej else _expand_ome_planes(metadata.ome, axes)
    nodata = _NodataEncoder(first)
    with write_atomically(path) as partial:
        with (
            partial.open("wb") as file,
            tifffile.TiffWriter(file, bigtiff=is_large and not is_imagej, imagej=is_imagej, ome=is_ome) as writer,
        ):
            writer.write(
                map(nodata.fill_masked, chain([first], planes)),
                shape=(*axes.values(), *first.shape),
                dtype=first.dtype,
                photometric="rgb" if is_rgb else "minisblack",
                truncate=is_large and is_imagej,  # above 4 GB, ImageJ lists only the first page
                resolution=metadata.resolution,
                resolutionunit=metadata.resolution_unit or "none",
                software=format_mark(kind),
                metadata=description | {"axes": letters + ("YXS" if is_rgb else "YX")},
                extratags=[*nodata.get_tags(), *metadata.extra_tags],
            )
        nodata.disable_tag_on_collision(partial)


class _NodataEncoder:
    """Replaces masked pixels with a no-data value that depends on the data type of the `first` plane."""

    def __init__(self, first: np.ndarray) -> None:
        is_masked_integer = np.ma.isMaskedArray(first) and first.dtype.kind in "iu"
        self.value = np.iinfo(first.dtype).min if is_masked_integer else None
        self.collides_with_data = False

    def get_tags(self) -> list[tuple[int, str, int, str, bool]]:
        return [] if self.value is None else [(_NODATA_TAG, "s", 0, str(self.value), False)]

    def fill_masked(self, plane: np.ndarray) -> np.ndarray:
        if self.value is None:
            return np.ma.filled(plane, np.nan) if plane.dtype.kind == "f" else plane
        is_minimum = np.ma.filled(plane == self.value, False)
        self.collides_with_data |= bool(np.atleast_3d(is_minimum).all(axis=2).any())
        return np.ma.filled(plane, self.value)

    def disable_tag_on_collision(self, path: Path) -> None:
        """Disable the no-data tag in `path` if valid pixels have its value. It was written before they were known."""
        import tifffile

        if self.collides_with_data:
            with tifffile.TiffFile(path, mode="r+") as file:
                for page in file.pages:
                    page.aspage().tags[_NODATA_TAG].overwrite("nan")  # which no integer equals


def _expand_ome_planes(ome: dict[str, Any], axes: dict[str, int]) -> dict[str, Any]:
    """Repeat each frame's time in `ome` for all its planes, and drop channel names that do not match `axes`."""
    ome = dict(ome)
    if "Plane" in ome:
        ome["Plane"] = {"DeltaT": np.repeat(ome["Plane"]["DeltaT"], math.prod([*axes.values()][1:])).tolist()}
    if "Channel" in ome and len(ome["Channel"]["Name"]) != axes.get("C", 1):
        del ome["Channel"]
    return ome
