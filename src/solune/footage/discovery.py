"""Finding the files that contain frames among the given files, directories and globs."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from solune.errors import SoluneError
from solune.formats import video_reader
from solune.formats.containers import SUFFIXES, contains_frames
from solune.formats.decoding import UNSUPPORTED_SUFFIXES, check_supported
from solune.formats.provenance import written_by_solune

MANIFEST_NAME = "solune.json"  # identifies a results directory, which a search skips

_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_GLOB_CHARACTER = re.compile(r"[*?[]")
# Label directories of flow datasets. The list is narrow, since a name such as "flow_cell_3" may be footage.
_LABEL_DIRECTORY = re.compile(
    r"(viz_)?flow(_(occ|noc|viz|[fb]w_\w+))?|disp_(occ|noc)(_\d)?|occlusions|invalid|obj_map|masks?", re.IGNORECASE
)
_LABEL_STEM = re.compile(r".*\d[_.-](flow|mask|occ|occlusion|confidence)|mask[_-]?\d+", re.IGNORECASE)
_ARRAY_SUFFIXES = (".npy", ".exr")  # used for flow and depth as often as for frames
_LABEL_SUFFIXES = (".png", *_ARRAY_SUFFIXES)

# Returns the context in which a file or directory is opened. It may suppress a `SoluneError` to skip that input.
ErrorHandler = Callable[[Path], AbstractContextManager[None]]


class FileSearch:
    """The unique frame files in some sources (`files`), and the files that were excluded.

    Args:
        sources: Files, directories and globs.
        error_handler: The context in which each source and subdirectory is read.
    """

    def __init__(self, sources: list[Path], error_handler: ErrorHandler) -> None:
        self.labels: list[Path] = []  # flow and masks
        self.results: list[Path] = []  # images, videos and flow that solune wrote
        self.unsupported: list[Path] = []  # footage in unsupported formats
        self._error_handler = error_handler
        paths_by_absolute: dict[str, Path] = {}
        for source in sources:
            with error_handler(source):
                # Path.is_file would raise on a name that is too long.
                is_file = os.path.isfile(source)  # noqa: PTH113
                files = self._filter_named_file(source, len(sources)) if is_file else self._search_source(source)
                for path in files:
                    paths_by_absolute.setdefault(os.path.abspath(path), path)  # noqa: PTH100 (does not resolve symlinks)
        self.files = list(paths_by_absolute.values())

    def _filter_named_file(self, path: Path, source_count: int) -> list[Path]:
        """Accept `path` if it is the only source or one of two images. More may be a glob, and are filtered."""
        if source_count == 1 or (source_count == 2 and not _is_video(path)):
            return [path]
        if written_by_solune(path):
            self.results.append(path)
            return []
        return [path] if self._is_frame_candidate(path) else []

    def _search_source(self, source: Path) -> list[Path]:
        unsupported_count = len(self.unsupported)
        base, files = self._expand_source(source)
        if not files and len(self.unsupported) > unsupported_count:
            check_supported(self.unsupported[unsupported_count])  # raises with a conversion hint
        results = set(filter(written_by_solune, files))
        labels = _find_labels([path for path in files if path not in results], base)
        frames = [path for path in files if path not in results and path not in labels]
        frames = frames or sorted(labels)  # labels count as frames if nothing else matches
        if not frames:
            hint = f" (solune wrote {files[0]} itself)" if files else ""
            raise SoluneError(f"no images, videos or TIFF stacks found{hint}", source)
        self.labels += sorted(labels.difference(frames))
        self.results += sorted(results)
        return frames

    def _expand_source(self, source: Path) -> tuple[Path, list[Path]]:
        """Return the longest existing prefix of `source`, and the matching files. The prefix is taken literally."""
        with _translate_os_errors(source):
            base = next(path for path in (source, *source.parents) if path.exists())
            pattern = str(source.relative_to(base))
            if base != source and not _GLOB_CHARACTER.search(pattern):
                raise SoluneError("no such file or directory", source)
            matches = [source] if base == source else sorted(base.glob(pattern))
            visible = [path for path in matches if not any(map(_is_ignored, _list_ancestors(base, path)))]
            visited: set[Path] = set()
            return base, [path for match in visible for path in self._walk(match, visited)]

    def _is_frame_candidate(self, path: Path) -> bool:
        if path.name.startswith("."):
            return False
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            self.unsupported.append(path)
            return False
        return contains_frames(path)

    def _walk(self, path: Path, visited: set[Path]) -> Iterator[Path]:
        if not path.is_dir():
            if self._is_frame_candidate(path):
                yield path
        elif path.resolve() not in visited:  # symlinks may form a cycle
            visited.add(path.resolve())
            entries = []
            with self._error_handler(path), _translate_os_errors(path):
                entries = sorted(path.iterdir(), key=lambda entry: entry.name)
            for entry in entries:
                if not _is_ignored(entry):
                    yield from self._walk(entry, visited)


def get_stem(path: Path) -> str:
    """Return a file name without its suffix. A numeric ending, as in a DICOM UID, is not a suffix.

    Args:
        path: The file.

    >>> get_stem(Path("snap_0.25.png")), get_stem(Path("1.2.840.17"))
    ('snap_0.25', '1.2.840.17')
    """
    suffix = path.suffix
    return path.name if suffix[1:].isdigit() and suffix not in SUFFIXES else path.stem


@contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SoluneError(f"cannot be read ({error.strerror})", error.filename or path) from error


def _list_ancestors(base: Path, path: Path) -> list[Path]:
    """`path` and its parents below `base`."""
    return [path, *path.parents][: len(path.parts) - len(base.parts)]


def _is_ignored(path: Path) -> bool:
    hidden = path.name.startswith(".") and path.name != ".."
    # Path.exists would raise in a directory without search permission.
    return hidden or path.name in _SYSTEM_DIRECTORIES or os.path.exists(f"{path}/{MANIFEST_NAME}")  # noqa: PTH110


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in video_reader.SUFFIXES


def _find_labels(files: list[Path], base: Path) -> set[Path]:
    """Return the flow and mask `files`, identified by their paths below `base`, and arrays with the stem of a frame."""
    labels: set[Path] = set()
    for suffix in _ARRAY_SUFFIXES:
        if arrays := {path for path in files if path.suffix.lower() == suffix}:
            frames = {path.with_suffix("") for path in set(files) - arrays - labels}
            labels |= {path for path in arrays if path.with_suffix("") in frames}
    for path in files:
        if path.suffix.lower() in _LABEL_SUFFIXES:
            directories = path.parts[len(base.parts) : -1]
            if _LABEL_STEM.fullmatch(path.stem) or any(map(_LABEL_DIRECTORY.fullmatch, directories)):
                labels.add(path)
    return labels
