"""Path arguments, and atomic file writes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from solune.errors import SoluneError

PathLike = str | os.PathLike[str]


def to_path_list(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    """Return `paths`, which is one path or a sequence of paths, as a list.

    >>> to_path_list("a.png"), to_path_list(("a.png", "b.png"))
    (['a.png'], ['a.png', 'b.png'])
    """
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


@contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` in the block into a `SoluneError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise SoluneError(f"cannot be written ({error.strerror or error})", path) from error


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file with the suffix of `path`, and rename it to `path` if the block raises no exception.

    Write it through Python's file objects, which report a full disk. Pillow and NumPy ignore a short final write.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with write_atomically(Path(directory, "notes.txt")) as temporary_path:
    ...         _ = temporary_path.write_text("complete")
    ...         print(Path(directory, "notes.txt").exists())
    ...     print(Path(directory, "notes.txt").read_text())
    False
    complete
    """
    path = Path(path)
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.touch()
            yield temporary_path
            temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()
