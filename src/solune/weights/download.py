"""Downloading weights into the user's cache."""

import hashlib
import os
import re
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import platformdirs
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from solune.errors import SoluneError

TIMEOUT = 30  # s without data from the server
MEGABYTE = 2**20
MAX_DOWNLOAD_BYTES = 1024 * MEGABYTE  # the largest network takes 54 MB
CHUNK_BYTES = 2**16
HASH_DIGITS = 12  # of the URL's SHA-256, in a cached file's name
MAX_NAME_LENGTH = 80  # characters of the URL's last segment, in a cached file's name


def get_cache_path(url: str) -> Path:
    """Return the cache file of a URL. URLs with the same last segment get different files.

    Args:
        url: An HTTP(S) URL.

    >>> get_cache_path("https://example.org/v1/my weights.pth").name.endswith("-my_weights.pth")
    True
    """
    cache_directory = Path(os.environ.get("SOLUNE_CACHE") or platformdirs.user_cache_dir("solune")).expanduser()
    digest = hashlib.sha256(os.fsencode(url)).hexdigest()[:HASH_DIGITS]
    file_name = redact_url(url).rpartition("/")[2]
    safe_name = re.sub(r"[^\w.-]", "_", file_name, flags=re.ASCII)[-MAX_NAME_LENGTH:]
    return cache_directory / f"{digest}-{safe_name}"


def redact_url(url: str) -> str:
    """Return a URL without credentials, query or fragment, for messages and stored metadata.

    Args:
        url: An HTTP(S) URL.

    >>> redact_url("https://me:secret@example.org/weights.pth?signature=1234")
    'https://example.org/weights.pth'
    """
    without_query = re.split(r"[?#]", url)[0]
    return re.sub(r"//[^/]*@", "//", without_query, count=1)


def download_file(url: str, path: Path, license_text: str) -> None:
    """Download a file, and print its license and a progress bar to stderr.

    Args:
        url: An HTTP(S) URL without credentials.
        path: The destination file.
        license_text: The license to print.

    Raises:
        SoluneError: If the request fails or times out, or the response is truncated or too large.
    """
    try:
        if urlsplit(url).username is not None:
            raise ValueError("a user name in the URL is not supported")
        print(f"Downloading {redact_url(url)}\nLicence: {license_text}", file=sys.stderr)
        with urlopen(url, timeout=TIMEOUT) as response, path.open("wb") as file, _create_progress_bar() as bar:
            total_bytes = response.length
            task = bar.add_task("", total=total_bytes)
            while chunk := response.read(CHUNK_BYTES):
                bar.advance(task, file.write(chunk))
                if max(file.tell(), total_bytes or 0) > MAX_DOWNLOAD_BYTES:
                    raise ValueError(f"over {MAX_DOWNLOAD_BYTES // MEGABYTE:,} MB, too large to be weights")
            if total_bytes is not None and file.tell() < total_bytes:
                raise ValueError(f"truncated after {file.tell():,} of {total_bytes:,} bytes")
    except (OSError, HTTPException, ValueError) as error:
        raise SoluneError(f"{redact_url(url)}: the download failed ({error})") from error


def _create_progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = BarColumn(), DownloadColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
