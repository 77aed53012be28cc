"""Grouping of TIFF pages into arrays with labeled axes.

tifffile interprets microscope metadata. Plain pages are grouped here, because its grouping takes quadratic time,
treats appended pages as separate images, and drops the last page of a classic ScanImage stack.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from solune.formats.decoding import STACK_CONVERSION_HINT, make_unsupported_error
from solune.formats.ome import AXES, OmeImage, OmePlane, Position, read_ome_file
from solune.formats.tiff_pages import check_layout, is_complete, make_truncation_error

# tifffile's flags for the formats whose metadata defines the page layout.
_MICROSCOPE_FORMATS = ("ome", "imagej", "lsm", "stk", "fluoview", "sis", "micromanager")
# The default OME image name of tifffile and Bio-Formats. Any other name denotes a scene or a stage position.
_DEFAULT_NAME = re.compile(r"(Image:?\d*)?")
# PCO's programs save the two exposures of a double-shutter camera as one image, the first above the second.
_DOUBLE_SHUTTER_SOFTWARE = re.compile(r"pco[ ._-]|camware", re.IGNORECASE)


class Plane(NamedTuple):
    """The file offsets of one page, for random access."""

    page_index: int
    header_offset: int  # of its tags, or of an equivalent page's: a large ImageJ stack lists only its first page
    data_offset: int  # of its first strip or tile


@dataclass(frozen=True)
class Series:
    """An array in a TIFF. Its leading axes index `planes`, and the remaining axes are within a page."""

    axes: str  # tifffile's letters: T time, Z depth, C channel, S sample, Y, X, and I or Q if unlabeled
    shape: tuple[int, ...]
    planes: list[Plane]
    page_shape: tuple[int, ...]
    double_exposure: bool = False
    scene: str | None = None  # series of different scenes never continue each other


def find_series(file: Any, path: Path) -> list[Series]:
    """Find the arrays in a TIFF.

    Args:
        file: An open `tifffile.TiffFile`.
        path: Its path, for error messages.

    Returns:
        The arrays in storage order, without thumbnails and masks.
    """
    ome_file = read_ome_file(file, path) if len(file.pages) > 1 else None
    if ome_file and not ome_file.is_self_contained:
        return _find_ome_set_series(ome_file.planes, file, path)
    file.is_ome = ome_file is not None  # else tifffile would look for the other files of a set
    description = file.pages.first.description
    is_new_scanimage = file.is_bigtiff and file.pages.first.is_scanimage
    if not file.is_shaped and (is_new_scanimage or any(getattr(file, f"is_{kind}") for kind in _MICROSCOPE_FORMATS)):
        described = _find_described_series(file, path)
        return described if file.is_lsm or len(described) > 1 else _add_appended_pages(described[0], file, path)
    all_series = _remove_previews(list(_walk_pages(file, path)))
    if file.pages.first.is_scanimage and len({series.shape for series in all_series}) == 1:
        return [_make_scanimage_series(all_series, description)]
    return all_series


def _make_series(page: Any, axes: str, shape: tuple[int, ...], planes: list[Plane], scene: str | None = None) -> Series:
    double_exposure = bool(_DOUBLE_SHUTTER_SOFTWARE.match(page.software)) and page.imagelength % 2 == 0
    return Series(axes, tuple(shape), planes, page.shape, double_exposure, scene)


def _find_described_series(file: Any, path: Path) -> list[Series]:
    """Return the series that tifffile derives from the microscope metadata of `file`."""
    parts = [part for part in file.series if not part.keyframe.is_reduced] or file.series[:1]
    if not parts:
        raise make_truncation_error(path)
    all_series = []
    for number, part in enumerate(parts):
        page = part.keyframe
        check_layout(page, path)
        if part.is_multifile:
            raise make_unsupported_error(path, "a stack in several files", "save the stack as one file")
        count = part.size // page.size
        # For a truncated ImageJ stack that lists one page, tifffile returns just that page.
        image_count = file.imagej_metadata.get("images", 1) if file.is_imagej else 1
        if part.size < image_count * page.imagelength * page.imagewidth:
            raise make_truncation_error(path)
        if part.dataoffset is not None:
            planes = _locate_contiguous_planes(page, part.dataoffset, count, path)
        else:
            planes = [_locate_plane(part_page, path) for part_page in part]
        if len(planes) < count:
            raise make_truncation_error(path)
        # An OME file that was written page by page has one Image element per page.
        is_unnamed_page = count == 1 and _DEFAULT_NAME.fullmatch(part.name or "")
        all_series.append(_make_series(page, part.axes, part.shape, planes, None if is_unnamed_page else str(number)))
    return all_series


def _find_ome_set_series(planes: dict[int, OmePlane], file: Any, path: Path) -> list[Series]:
    """Return a series for the part of each OME image that `file`, a member of a set, has in `planes`."""
    pages_by_image: dict[OmeImage, dict[Position, int]] = {}
    for page_index, plane in planes.items():
        pages_by_image.setdefault(plane.image, {})[plane.position] = page_index
    all_series: list[Series] = []
    for image, page_indices in pages_by_image.items():
        shape = tuple(len(set(indices)) for indices in zip(*page_indices, strict=True))
        if math.prod(shape) != len(page_indices) or shape[0] == 1 < image.sizes["T"]:
            feature = "an OME stack whose time points are split among multi-page files"
            raise make_unsupported_error(path, feature, "save it as one file, or as one file per channel or plane")
        pages = [file.pages.get(page_indices[position]) for position in sorted(page_indices)]
        check_layout(pages[0], path)
        located = [_locate_plane(page, path) for page in pages]
        scene = str(len(all_series))
        all_series.append(_make_series(pages[0], AXES + pages[0].axes, shape + pages[0].shape, located, scene))
    return all_series


def _add_appended_pages(series: Series, file: Any, path: Path) -> list[Series]:
    """Extend `series` in time with the pages of the same shape that follow those in its description."""
    trailing_pages = (file.pages.get(number) for number in range(len(series.planes), len(file.pages)))
    described = {plane.data_offset for plane in series.planes}
    matching = [
        _locate_plane(page, path) for page in trailing_pages if page.shape == series.page_shape and not page.is_reduced
    ]
    appended = [plane for plane in matching if plane.data_offset not in described]
    if not appended:
        return [series]
    if len(series.planes) == 1:
        return [replace(series, planes=[plane]) for plane in series.planes + appended]
    slowest = next(axis for axis, length in enumerate(series.shape) if length > 1)
    time_point_count, remainder = divmod(len(appended), len(series.planes) // series.shape[slowest])
    if remainder:
        raise make_unsupported_error(path, "a stack with undescribed extra pages", "save it again as one stack")
    shape = list(series.shape)
    shape[slowest] += time_point_count
    return [replace(series, shape=tuple(shape), planes=series.planes + appended)]


def _walk_pages(file: Any, path: Path) -> Iterator[Series]:
    """Yield a series for each plain page of `file`, and each block of pages that tifffile wrote from an array."""
    pages = file.pages
    number = 0
    while number < len(pages):
        pages.useframes = False
        page = pages[number]
        if number and (page.is_reduced or page.is_mask):
            number += 1
            continue
        check_layout(page, path)
        axes, shape, metadata = _parse_shaped_description(page, path)
        count = math.prod(shape) // page.size
        if count == 1:
            planes = [_locate_plane(page, path)]
        elif metadata.get("truncated") or (number == len(pages) - 1 and page.is_final):  # only one page is listed
            planes = _locate_contiguous_planes(page, page.dataoffsets[0], count, path)
            count = 1
        elif number + count > len(pages):
            raise make_truncation_error(path)
        else:
            pages.set_keyframe(number)
            pages.useframes = True  # parse only the offsets of the block's other pages
            planes = [_locate_plane(pages[other], path) for other in range(number, number + count)]
        if not (page.is_reduced and len(pages) > count):
            yield _make_series(page, axes, shape, planes, metadata.get("name") if len(planes) > 1 else None)
        number += count


def _parse_shaped_description(page: Any, path: Path) -> tuple[str, tuple[int, ...], dict[str, Any]]:
    """Return the axes, shape and tifffile metadata of the array that begins on `page`."""
    description = page.shaped_description or "{}"
    try:
        if description.startswith("shape="):  # before 2015
            metadata = {"shape": [int(length) for length in re.findall(r"\d+", description)]}
        else:
            metadata = json.loads(description)
        shape = tuple(metadata.get("shape", ()))
    except (ValueError, TypeError):
        metadata, shape = {}, ()
    long_axes = [length for length in shape if length != 1]
    page_axes = [length for length in page.shape if length != 1]
    leading = long_axes[: len(long_axes) - len(page_axes)]
    if not shape or leading + page_axes != long_axes:  # no description, or a stale one after cropping
        return page.axes, page.shape, {}
    axes = str(metadata.get("axes", "")).upper()
    if len(axes) != len(shape) or "Y" not in axes or "X" not in axes:
        return "Q" * len(leading) + page.axes, (*leading, *page.shape), metadata
    if math.prod(shape[axes.index("Y") :]) > page.size:
        raise make_unsupported_error(
            path, f"a stack of axes {axes} with one page per row", f"{STACK_CONVERSION_HINT} whose last axes are YX"
        )
    return axes, shape, metadata


def _locate_plane(page: Any, path: Path) -> Plane:
    if page is None or not is_complete(page):
        raise make_truncation_error(path)
    return Plane(page.index, page.offset or page.keyframe.offset, page.dataoffsets[0])


def _locate_contiguous_planes(page: Any, start: int, count: int, path: Path) -> list[Plane]:
    """Locate `count` uncompressed planes of the size of `page`, stored contiguously from the offset `start`."""
    if not start or start + count * page.nbytes > page.parent.filehandle.size:
        raise make_truncation_error(path)
    return [Plane(page.index + index, page.offset, start + index * page.nbytes) for index in range(count)]


def _remove_previews(all_series: list[Series]) -> list[Series]:
    """Remove unmarked thumbnails and pyramid levels from `all_series`: single pages of at most half the size."""

    def get_size(series: Series) -> tuple[int, int]:
        return series.shape[series.axes.index("Y")], series.shape[series.axes.index("X")]

    height, width = max(map(get_size, all_series), default=(0, 0))
    retained = []
    for (run_height, run_width), group in groupby(all_series, get_size):
        run = list(group)
        is_small = run_height <= (height + 1) // 2 and run_width <= (width + 1) // 2 and run_width < width
        if not (is_small and len(run) == 1 and len(run[0].planes) == 1):
            retained += run
    return retained


def _make_scanimage_series(pages: list[Series], settings: str) -> Series:
    """Arrange the `pages` of ScanImage 3 to 2015, whose channels are interleaved, according to `settings`."""

    def parse_setting(names: str) -> list[int]:
        match = re.search(rf"\.(?:{names})\s*=(.*)", settings.replace("\r", "\n"))
        return [int(number) for number in re.findall(r"\d+", match[1].replace("true", "1"))] if match else []

    planes = [plane for page in pages for plane in page.planes]
    channel_count = max(1, *parse_setting("numberOfChannelsSave"), len(parse_setting("channelsSave|channelSave")))
    depth_count = max([1, *parse_setting("numberOfZSlices|stackNumSlices|numSlices")])
    if len(planes) % (
        channel_count * depth_count
    ):  # interrupted, or a single-plane recording with stale stack settings
        depth_count = 1
    frame_count = len(planes) // (channel_count * depth_count)
    if frame_count == 0:
        return replace(pages[0], axes="C" + pages[0].axes, shape=(len(planes), *pages[0].shape), planes=planes)
    if any(parse_setting(r"fastZEnable|hFastZ\.enable")):  # volume after volume
        axes, shape = "TZC", (frame_count, depth_count, channel_count)
    else:
        axes, shape = "ZTC", (depth_count, frame_count, channel_count)
    return replace(pages[0], axes=axes + pages[0].axes, shape=shape + pages[0].shape, planes=planes[: math.prod(shape)])
