"""The exception for errors that the user can correct."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class SoluneError(ValueError):
    """Invalid input or an invalid option. The message is one line that names the file or option, and the cause.

    Args:
        reason: The cause. It names a keyword argument in backticks, which the command line prints as its option.
        path: The file or directory at fault, if any. It prefixes the message, and is kept as the attribute `path`.

    >>> error = SoluneError("is truncated", "clip.mp4")
    >>> str(error), error.path.name, error.reason
    ('clip.mp4: is truncated', 'clip.mp4', 'is truncated')
    """

    def __init__(self, reason: str, path: str | os.PathLike[str] | None = None) -> None:
        super().__init__(reason if path is None else f"{path}: {reason}")
        self.reason = reason
        self.path = None if path is None else Path(path)


def check_positive(name: str, value: float | None) -> None:
    """Raise `SoluneError` unless `value`, of the keyword argument `name`, is None or a finite positive number."""
    if value is not None and not 0 < value < math.inf:
        raise SoluneError(f"`{name}`: expected a positive number, got {value}")


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import of an optional dependency into a `SoluneError` that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SoluneError(
            f"{error.name} is not installed: it comes with the '{extra}' extra (pip install '.[{extra}]' in a clone)"
        ) from error
