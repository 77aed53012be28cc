"""Error handling for decoders: exceptions become one-line `SoluneError`s, and warnings are suppressed."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from solune.errors import SoluneError

IMAGE_CONVERSION_HINT = "convert it to TIFF or PNG"
STACK_CONVERSION_HINT = "convert it to a TIFF stack"
VIDEO_CONVERSION_HINT = "convert it to H.264 in MP4, or to a TIFF stack"

# Common unsupported formats, each with a conversion hint.
_CONVERSION_HINTS = {
    ".heic .heif .hif .jxl .svg .pdf": IMAGE_CONVERSION_HINT,
    ".arw .cr2 .cr3 .dng .nef .orf .raf .rw2": "develop the raw picture to a 16-bit TIFF",
    ".czi .dm3 .dm4 .ims .lif .mrc .nd2 .oib .oir .vsi .zvi": "convert it to OME-TIFF, for example with Fiji",
    ".b16 .dcimg .im7 .mraw .seq .sif .spe": "export it from the camera's program as 16-bit TIFF",
    ".ari .braw .crm .r3d": "export it as ProRes in QuickTime, or as TIFF or OpenEXR frames",
    ".grb .grib .grib2 .h5 .hdf .hdf5 .mat .mha .nc .nii .npz .nrrd": "save its frames as a T×H×W array in a .npy file",
}
UNSUPPORTED_SUFFIXES = {suffix: hint for suffixes, hint in _CONVERSION_HINTS.items() for suffix in suffixes.split()}

# Matches a decoder's message about a feature that it does not implement.
_MISSING_FEATURE_PATTERN = re.compile(r"unsupported(?! operand)|not supported|not (yet )?implemented", re.IGNORECASE)
# A warning is attributed either to the library or to the calling module.
_DECODING_MODULES = r"(PIL|av|h5py|imagecodecs|numpy|pydicom|tifffile|solune\.formats)(\.|$)"
_DECODING_LOGGERS = ("imagecodecs", "pydicom", "tifffile", "PIL.TiffImagePlugin")
_collected_errors: ContextVar[list[str] | None] = ContextVar("collected_errors", default=None)  # one for each thread


class UnsupportedError(SoluneError):
    """The file may be valid, but no reader supports its format."""


def make_unsupported_error(path: Path, feature: str, hint: str) -> UnsupportedError:
    """Create the error for an unsupported format or feature.

    Args:
        path: The file.
        feature: A noun phrase for what is unsupported.
        hint: How to convert the file.

    >>> print(make_unsupported_error(Path("cells.nd2"), "the .nd2 format", STACK_CONVERSION_HINT))
    cells.nd2: the .nd2 format is unsupported; convert it to a TIFF stack
    """
    return UnsupportedError(f"{feature} is unsupported; {hint}", path)


def check_supported(path: Path) -> None:
    """Reject a file by its suffix. A raw photograph would otherwise be read as a TIFF, giving its thumbnail.

    Args:
        path: The file, which need not exist.

    Raises:
        UnsupportedError: If the suffix is in `UNSUPPORTED_SUFFIXES`.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in UNSUPPORTED_SUFFIXES:
        raise make_unsupported_error(path, f"the {suffix} format", UNSUPPORTED_SUFFIXES[suffix])


def read_first_bytes(path: Path, count: int) -> bytes:
    """Read the start of a file.

    Args:
        path: The file.
        count: The maximum number of bytes.
    """
    with path.open("rb") as file:
        return file.read(count)


@contextmanager
def translate_read_errors(path: Path, format_name: str, hint: str = IMAGE_CONVERSION_HINT) -> Iterator[None]:
    """Convert decoder exceptions in the block to `SoluneError`, and suppress decoder warnings.

    Args:
        path: The file that is decoded.
        format_name: The expected format, such as "a TIFF".
        hint: How to convert the file if the decoder lacks a feature.

    Raises:
        SoluneError: If `path` is missing, empty, unreadable, damaged or unsupported.
    """
    try:
        if path.is_dir():
            raise SoluneError(f"is a directory, not {format_name}", path)
        if path.stat().st_size == 0:
            raise SoluneError("is empty", path)
        with warnings.catch_warnings(), capture_logged_errors():
            warnings.filterwarnings("ignore", module=_DECODING_MODULES)
            yield
    except (SoluneError, MemoryError, ImportError):
        raise
    except FileNotFoundError as error:
        raise SoluneError("no such file", path) from error
    except PermissionError as error:
        raise SoluneError(f"cannot be read ({error.strerror})", path) from error
    except Exception as error:  # on damaged bytes, decoders raise anything from IndexError to SyntaxError
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        if isinstance(error, NotImplementedError) or _MISSING_FEATURE_PATTERN.search(cause.replace(str(path), "")):
            raise make_unsupported_error(path, f"its encoding ({cause})", hint) from error
        raise SoluneError(f"is truncated, damaged or not {format_name} ({cause})", path) from error


def translate_iterator_errors[T](
    items: Iterator[T], path: Path, format_name: str, hint: str = IMAGE_CONVERSION_HINT
) -> Iterator[T]:
    """Apply `translate_read_errors` to each step of an iterator, but not to the consumer's code between steps.

    Args:
        items: An iterator that decodes `path`, and never yields None.
        path: The file that is decoded.
        format_name: The expected format, such as "a TIFF".
        hint: How to convert the file if the decoder lacks a feature.
    """
    while True:
        with translate_read_errors(path, format_name, hint):
            item = next(items, None)
        if item is None:
            return
        yield item


@contextmanager
def capture_logged_errors() -> Iterator[list[str]]:
    """Suppress the decoders' log records in the block, and yield a list that collects their error messages."""
    loggers = [logging.getLogger(name) for name in _DECODING_LOGGERS]
    original_levels = {logger: logger.level for logger in loggers if logger.getEffectiveLevel() > logging.ERROR}
    for logger in loggers:
        logger.addFilter(_filter_log_record)  # added once, and without effect outside these blocks
    for logger in original_levels:  # errors must reach the filter even if the application disabled the logger
        logger.setLevel(logging.ERROR)
    errors: list[str] = []
    token = _collected_errors.set(errors)
    try:
        yield errors
    finally:
        _collected_errors.reset(token)
        for logger, level in original_levels.items():
            logger.setLevel(level)


def _filter_log_record(record: logging.LogRecord) -> bool:
    errors = _collected_errors.get()
    if errors is not None and record.levelno >= logging.ERROR:
        errors.append(record.getMessage())
    return errors is None
