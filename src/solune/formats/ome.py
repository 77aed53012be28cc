"""OME-XML: which plane of which image each page of an OME-TIFF contains.

A set of files shares one document. Every file embeds it, or refers to a companion file that does.
"""

import io
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from solune.errors import SoluneError
from solune.formats.decoding import translate_read_errors
from solune.formats.tiff_pages import make_truncation_error
from solune.formats.units import convert_unit

Position = tuple[int, ...]  # a plane's index along each of `AXES`
AXES = "TZC"
COMPANION_SUFFIX = ".ome"


@dataclass(eq=False)
class OmeImage:
    """One recording: an `Image` element and its `Pixels` child."""

    element: Element
    pixels: Element

    @cached_property
    def identity(self) -> tuple[str | None, ...]:
        """A value that is equal in each file's copy of the document, and differs between recordings."""
        return self.element.get("ID"), self.pixels.findtext("{*}TiffData/{*}UUID")

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The number of planes along each axis, from the fastest-varying axis to the slowest."""
        order = self.pixels.get("DimensionOrder", "XYZCT")
        sizes = {axis: int(self.pixels.get(f"Size{axis}", 1)) for axis in order if axis in AXES}
        channel = self.pixels.find("{*}Channel")
        if channel is not None:  # SizeC counts the samples of an RGB plane separately
            sizes["C"] = max(1, sizes["C"] // int(channel.get("SamplesPerPixel", 1)))
        return sizes

    @property
    def plane_count(self) -> int:
        """The number of planes in all files."""
        return math.prod(self.sizes.values())

    @cached_property
    def pixel_size(self) -> tuple[float | None, ...]:
        """The width and height of a pixel in meters."""
        return tuple(_parse_quantity(self.pixels, f"PhysicalSize{axis}", "µm", "m") for axis in "XY")

    @property
    def time_increment(self) -> float | None:
        """The nominal interval between time points in seconds."""
        return _parse_quantity(self.pixels, "TimeIncrement", "s", "s")

    @cached_property
    def plane_times(self) -> dict[Position, float | None]:
        """The measured time of each plane that has one, in seconds."""
        return {
            tuple(int(plane.get(f"The{axis}", 0)) for axis in AXES): _parse_quantity(plane, "DeltaT", "s", "s")
            for plane in self.pixels.iterfind("{*}Plane")
        }


@dataclass(frozen=True)
class OmePlane:
    """The content of one TIFF page."""

    image: OmeImage
    position: Position


class OmeDocument:
    """Parsed OME-XML, indexed by the files that it refers to.

    Args:
        xml: The document.
    """

    def __init__(self, xml: str | bytes) -> None:
        self.root = ElementTree.fromstring(xml)
        self.images = [
            OmeImage(element, pixels)
            for element in self.root.iterfind("{*}Image")
            for pixels in element.iterfind("{*}Pixels")
            if pixels.find("{*}MetadataOnly") is None
        ]
        # The TiffData elements of each file, by its UUID and name. Both are empty for the file that embeds the XML.
        self.files: dict[tuple[str, str], list[tuple[OmeImage, Element]]] = defaultdict(list)
        for image in self.images:
            for tiff_data in image.pixels.findall("{*}TiffData") or [Element("TiffData")] * (len(self.images) == 1):
                reference = tiff_data.find("{*}UUID")
                key = (
                    ("", "") if reference is None else (_normalize_uuid(reference.text), reference.get("FileName", ""))
                )
                self.files[key].append((image, tiff_data))

    def find_file(self, uuid: str, name: str, is_embedded: bool) -> tuple[str, str] | None:
        """Return a file's key in `files`, or None if the document does not describe it.

        Args:
            uuid: The UUID of the file's own `OME` element, which identifies it after renaming; empty if it has none.
            name: The file's name.
            is_embedded: Whether the file contains this document. Else a matching name does not override another UUID.
        """
        if (uuid, name) in self.files:
            return uuid, name
        candidates = [[key for key in self.files if uuid and key[0] == uuid]]
        if is_embedded or not uuid:
            candidates.append([key for key in self.files if key[1] == name])
        if is_embedded:
            candidates += [[key for key in self.files if not any(key)], list(self.files)]
        return next((keys[0] for keys in candidates if len(keys) == 1), None)


@dataclass(frozen=True)
class OmeFile:
    """The part of an OME document that describes one TIFF.

    Attributes:
        planes: The content of each page, by page index.
        is_self_contained: Whether the file embeds the document, and the document describes no other file.
    """

    planes: dict[int, OmePlane]
    is_self_contained: bool


def read_ome_file(file: Any, path: Path) -> OmeFile | None:
    """Map the pages of a TIFF to OME planes, without opening the other image files of its set.

    Args:
        file: An open `tifffile.TiffFile`.
        path: Its path.

    Returns:
        None if no valid OME-XML describes the file.

    Raises:
        SoluneError: If the XML declares more planes than the file has, or a multi-page file's companion is missing.
    """
    if not file.pages.first.is_ome:
        return None
    xml, page_count = file.pages.first.description, len(file.pages)
    try:
        _, root = next(ElementTree.iterparse(io.StringIO(xml), ["start"]))
        uuid = root.get("UUID", "")
        # The documents of a set differ only in their own UUID. Without it, they are parsed once and not once per file.
        document = _parse_document(xml.replace(uuid, "", 1))
        pointer = document.root.find("{*}BinaryOnly")
        if pointer is not None:
            companion = path.parent / pointer.get("MetadataFile", "")
            if page_count > 1 and not companion.is_file():
                raise SoluneError(f"its axes are defined in the OME companion {companion}, which is missing", path)
            if not companion.is_file():
                return None
            document = _parse_document(_read_companion(companion))
    except ElementTree.ParseError:
        return None
    key = document.find_file(_normalize_uuid(uuid), path.name, is_embedded=pointer is None)
    if key is None and pointer is not None and page_count > 1:
        raise SoluneError(f"its axes are unknown, because the OME companion {companion} describes other files", path)
    is_own_key = key is None or key[0] in ("", _normalize_uuid(uuid)) or (not uuid and key[1] == path.name)
    is_self_contained = pointer is None and len(document.files) <= 1 and is_own_key
    declared_count = sum(image.plane_count for image in document.images) if is_self_contained else 0
    if declared_count > page_count > 1:  # checked here, because tifffile allocates a list of the declared length
        raise make_truncation_error(path)
    if key is None:
        return None
    planes: dict[int, OmePlane] = {}
    for image, tiff_data in document.files[key]:
        planes |= _map_pages(image, tiff_data, page_count, path)
    return OmeFile(planes, is_self_contained)


def find_plane_series(paths: list[Path]) -> list[list[Path]]:
    """Group the single-page files of OME sets into time series, by image, depth and channel.

    Args:
        paths: Single-page TIFFs.

    Returns:
        The files of each series in temporal order, or none unless each is a distinct plane of a set with a time axis.
    """
    import tifffile

    series: dict[object, dict[int, Path]] = defaultdict(dict)
    for path in paths:
        with translate_read_errors(path, "a TIFF"), tifffile.TiffFile(path) as file:
            ome_file = read_ome_file(file, path)
        plane = ome_file.planes.get(0) if ome_file and not ome_file.is_self_contained else None
        if plane is None:
            return []
        time_index, *other_indices = plane.position
        series[plane.image.identity, *other_indices][time_index] = path
    if len(series) == len(paths) or sum(map(len, series.values())) < len(paths):
        return []
    return [[files[time_index] for time_index in sorted(files)] for files in series.values()]


def _map_pages(image: OmeImage, tiff_data: Element, page_count: int, path: Path) -> dict[int, OmePlane]:
    """Return the planes of `image` that one `tiff_data` element assigns to pages."""
    first_page = int(tiff_data.get("IFD", 0))
    first_plane = 0
    for axis, size in reversed(image.sizes.items()):
        first_plane = first_plane * size + int(tiff_data.get(f"First{axis}", 0))
    count = int(tiff_data.get("PlaneCount", tiff_data.get("NumPlanes", "IFD" in tiff_data.attrib)))
    if first_page + count > page_count > 1:
        raise make_truncation_error(path)
    planes = {}
    for offset in range(min(count or page_count, page_count - first_page, image.plane_count - first_plane)):
        remainder, indices = first_plane + offset, {}
        for axis, size in image.sizes.items():
            remainder, indices[axis] = divmod(remainder, size)
        planes[first_page + offset] = OmePlane(image, tuple(indices[axis] for axis in AXES))
    return planes


_parse_document = lru_cache(maxsize=4)(OmeDocument)


def _read_companion(path: Path) -> str | bytes:
    """Return the XML in `path`, which is a text file or the master TIFF of a set."""
    import tifffile

    if path.suffix.lower() in (COMPANION_SUFFIX, ".xml"):
        return path.read_bytes()
    with tifffile.TiffFile(path) as file:
        return file.pages.first.description


def _normalize_uuid(uuid: str | None) -> str:
    return (uuid or "").strip().lower()


def _parse_quantity(element: Element, name: str, default_unit: str, base: str) -> float | None:
    """Return the attribute `name` of `element` in the unit `base`, or None if it is missing or not convertible."""
    value, factor = element.get(name), _get_unit_factor(element.get(f"{name}Unit", default_unit), base)
    return float(f"{float(value) * factor:.15g}") if value and factor else None


@lru_cache
def _get_unit_factor(unit: str, base: str) -> float | None:
    return convert_unit(1, unit, base)
