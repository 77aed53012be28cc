"""The provenance mark, by which a directory search skips solune's own results. It never permits overwriting.

The mark is plain text in a file's metadata. Every format stores that near the start or the end of the file, so
detection takes two short reads and no decoder.
"""

import os
from pathlib import Path
from typing import Literal

from solune.files import PathLike

OutputKind = Literal["result", "footage"]

_SEARCHED_BYTES = 4096  # at each end of a file


def format_mark(kind: OutputKind = "result") -> str:
    """Return the text that a writer stores in a file's metadata. It is a stored format and must not change.

    Args:
        kind: "result" for estimates and their visualizations, or "footage" for frames such as a registered stack.

    >>> format_mark("result")
    'solune result, mark 1'
    """
    return f"solune {kind}, mark 1"


def written_by_solune(path: PathLike, kind: OutputKind = "result") -> bool:
    """Return whether a file has solune's provenance mark.

    Args:
        path: The file. The result is False if it cannot be read.
        kind: The kind of output to test for.

    >>> import tempfile, numpy as np
    >>> from solune.formats.images import write_image
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_image(f"{directory}/flow.png", np.zeros((4, 6, 3), np.uint8))
    ...     written_by_solune(f"{directory}/flow.png"), written_by_solune(f"{directory}/flow.png", "footage")
    (True, False)
    """
    try:
        if not Path(path).is_file():  # opening a named pipe would block
            return False
        with Path(path).open("rb") as file:
            head = file.read(_SEARCHED_BYTES)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _SEARCHED_BYTES))
            tail = file.read()
    except OSError:
        return False
    text = format_mark(kind).encode()
    return text in head or text in tail
