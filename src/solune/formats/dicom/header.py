"""Reading and validating DICOM headers, and looking up the attributes of individual frames."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from solune.errors import SoluneError
from solune.formats.decoding import make_unsupported_error, translate_read_errors
from solune.formats.pixels import check_size

FORMAT_NAME = "a DICOM image"
CONVERSION_HINT = "export it as uncompressed DICOM or as a TIFF stack"

Attributes = dict[str, Any]  # the non-empty values of one frame, by DICOM keyword; multiple values are a tuple

_DEFERRED_BYTES = 4096  # longer elements, such as the pixels, are not loaded with the header
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_FRAGMENT_HEADER_BYTES = 8  # a compressed frame has at least one fragment
# pydicom needs extra packages for these transfer syntaxes, so imagecodecs decodes them.
IMAGECODECS_DECODERS = {
    "1.2.840.10008.1.2.4.51": "jpeg8_decode",  # JPEG with 12 bits
    "1.2.840.10008.1.2.4.57": "jpeg8_decode",  # lossless JPEG
    "1.2.840.10008.1.2.4.70": "jpeg8_decode",
    "1.2.840.10008.1.2.4.80": "jpegls_decode",
    "1.2.840.10008.1.2.4.81": "jpegls_decode",
    "1.2.840.10008.1.2.4.90": "jpeg2k_decode",
    "1.2.840.10008.1.2.4.91": "jpeg2k_decode",
    "1.2.840.10008.1.2.4.201": "jpeg2k_decode",  # high-throughput JPEG 2000
    "1.2.840.10008.1.2.4.202": "jpeg2k_decode",
    "1.2.840.10008.1.2.4.203": "jpeg2k_decode",
}


def read_header(path: Path) -> Any:
    """Read a file as a `pydicom.Dataset`, without loading its pixels.

    Args:
        path: The file, which may lack the preamble and the file meta information.
    """
    import pydicom

    header = pydicom.dcmread(path, defer_size=_DEFERRED_BYTES, force=True)
    if "TransferSyntaxUID" not in header.file_meta:
        if "Rows" not in header:
            raise SoluneError("is not a DICOM file, or its header is damaged", path)
        is_implicit, _ = header.original_encoding
        syntax = pydicom.uid.ImplicitVRLittleEndian if is_implicit else pydicom.uid.ExplicitVRLittleEndian
        header.file_meta.TransferSyntaxUID = syntax
    return header


def is_document(header: Any) -> bool:
    """Return whether a file's SOP class has no pixels. A truncated image also lacks them, but is not a document.

    Args:
        header: The result of `read_header`.
    """
    sop_class = header.file_meta.get("MediaStorageSOPClassUID")
    return "Rows" not in header and sop_class is not None and "Image" not in getattr(sop_class, "name", "")


def check_header(header: Any, path: Path) -> None:
    """Reject a file that is not an image, is too large, or is too short for the frames that it declares.

    Args:
        header: The result of `read_header`.
        path: The file.
    """
    from pydicom.pixels.utils import get_expected_length

    syntax = header.file_meta.TransferSyntaxUID
    if is_document(header):
        raise SoluneError("is a DICOM file without an image, such as a report or a directory", path)
    elements = [header.get_item(name, keep_deferred=True) for name in _PIXEL_ELEMENTS if name in header]
    if not elements:  # pydicom drops compressed pixels that have no end marker
        raise SoluneError("is truncated (its pixels are missing)", path)
    if not _can_decode(syntax):
        raise make_unsupported_error(path, f"its encoding ({syntax.name})", CONVERSION_HINT)
    check_size(header.Rows, header.Columns, path)
    count = get_frame_count(header)
    min_bytes = count * _FRAGMENT_HEADER_BYTES if syntax.is_compressed else get_expected_length(header)
    if min_bytes > (elements[0].length if syntax.is_deflated else path.stat().st_size - elements[0].value_tell):
        raise SoluneError(f"is truncated (it is too short for the {count:,} frames that its header declares)", path)


def get_frame_count(header: Any) -> int:
    """Return the number of frames that a file declares.

    Args:
        header: The result of `read_header`.
    """
    return max(1, int(header.get("NumberOfFrames") or 1))


def get_frame_attributes(header: Any, indices: Iterable[int], keywords: tuple[str, ...]) -> list[Attributes]:
    """Look up attributes of frames: in their own functional groups, the shared ones, and the top level.

    Args:
        header: The result of `read_header`.
        indices: Frame indices.
        keywords: DICOM keywords. For a top-level vector with one entry per frame, the frame's entry is returned.
    """
    common = _select_attributes([header, *_list_macros(header.get("SharedFunctionalGroupsSequence"))], keywords)
    vectors = {keyword: common.pop(keyword) for keyword in keywords if keyword.endswith("Vector") and keyword in common}
    count = get_frame_count(header)
    vectors = {keyword: value for keyword, value in vectors.items() if isinstance(value, tuple) and len(value) == count}
    groups = header.get("PerFrameFunctionalGroupsSequence") or []
    return [
        common
        | {keyword: values[index] for keyword, values in vectors.items()}
        | _select_attributes(_list_macros(groups[index : index + 1]), keywords)
        for index in indices
    ]


def read_file_attributes(path: Path, keywords: tuple[str, ...]) -> Attributes:
    """Read attributes of a single-frame file.

    Args:
        path: The file.
        keywords: DICOM keywords.
    """
    with translate_read_errors(path, FORMAT_NAME, CONVERSION_HINT):
        return get_frame_attributes(read_header(path), [0], keywords)[0]


def _can_decode(syntax: Any) -> bool:
    from pydicom.pixels import get_decoder

    try:
        return syntax in IMAGECODECS_DECODERS or get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _list_macros(groups: Sequence[Any] | None) -> list[Any]:
    """Return the dataset of each standard functional group macro in `groups`."""
    elements = (element for group in groups or [] for element in group)
    return [element.value[0] for element in elements if element.VR == "SQ" and element.value and not element.is_private]


def _select_attributes(datasets: list[Any], keywords: tuple[str, ...]) -> Attributes:
    """Return the non-empty values of `keywords`. Later `datasets` override earlier ones."""
    keyword_by_tag = _map_tags(keywords)
    attributes = {}
    for dataset in datasets:
        for tag in keyword_by_tag.keys() & map(int, dataset.keys()):
            element = dataset[tag]
            if not element.is_empty:
                attributes[keyword_by_tag[tag]] = tuple(element.value) if element.VM > 1 else element.value
    return attributes


@cache
def _map_tags(keywords: tuple[str, ...]) -> dict[int, str]:
    from pydicom.tag import Tag

    return {int(Tag(keyword)): keyword for keyword in keywords}
