"""Creating and saving Matplotlib figures, without a window or pyplot's global state."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from solune.errors import SoluneError, require_extra
from solune.files import write_atomically
from solune.formats.images import write_image
from solune.formats.provenance import format_mark

RASTER_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
VECTOR_SUFFIXES = (".pdf", ".svg")
DOTS_PER_INCH = 150


def check_figure_path(path: Path) -> None:
    """Check that a figure can be saved.

    Args:
        path: The output file.

    Raises:
        SoluneError: The suffix of `path` is unsupported, or Matplotlib is not installed.
    """
    if path.suffix.lower() not in RASTER_SUFFIXES + VECTOR_SUFFIXES:
        raise SoluneError(f"{path}: a figure's name must end in one of {' '.join(RASTER_SUFFIXES + VECTOR_SUFFIXES)}")
    with require_extra("measure"):
        import matplotlib  # noqa: F401


def create_figure(width: float, height: float) -> Any:
    """Return an empty figure.

    Args:
        width: In inches.
        height: In inches.
    """
    with require_extra("measure"):
        from matplotlib.figure import Figure

    return Figure((width, height), DOTS_PER_INCH, layout="compressed")


def save_figure(path: Path, figure: Any) -> None:
    """Write a figure, with solune's provenance mark.

    Args:
        path: The output file, whose suffix selects the format.
        figure: A Matplotlib figure.
    """
    tight_options = {"bbox_inches": "tight", "pad_inches": 0.1}
    if path.suffix.lower() in VECTOR_SUFFIXES:
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, metadata={"Creator": format_mark()}, **tight_options)
    else:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="tiff", **tight_options)
        write_image(path, np.asarray(Image.open(buffer).convert("RGB")))
