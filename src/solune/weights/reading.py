"""Resolving a name, file or URL to a network."""

import hashlib
from dataclasses import replace
from pathlib import Path

from solune.errors import SoluneError
from solune.files import PathLike, write_atomically
from solune.networks import FlowNetwork
from solune.weights import legacy_format
from solune.weights.importer import import_state_dict, read_checkpoint
from solune.weights.info import WeightsInfo
from solune.weights.releases import RELEASES, Release
from solune.weights.restoring import restore_network
from solune.weights.storage import read_safetensors, restore_from_metadata

BUNDLED_PATHS = {name: Path(__file__).with_name(f"{name}.safetensors") for name in ("lite", "pro")}
FAST_OPTIONS = {"magnification": 0.5, "coarse_iterations": 3, "fine_iterations": 2}  # `fast` is `lite` with these
WEIGHTS_NAMES = ("fast", *BUNDLED_PATHS, *RELEASES)


def read_weights(weights: PathLike) -> tuple[FlowNetwork, WeightsInfo]:
    """Load a network and its metadata.

    Args:
        weights: One of `WEIGHTS_NAMES`, an HTTP(S) URL or a file. A name takes precedence over a file of the same
            name; pass "./lite" or a `Path` for the file.

    Returns:
        The network in evaluation mode on the CPU, and its `WeightsInfo`.

    Raises:
        SoluneError: If the weights cannot be downloaded or read, or match no architecture.
    """
    if isinstance(weights, str):
        if weights == "fast":
            return _read_fast()
        if weights in BUNDLED_PATHS:
            return _read_file(BUNDLED_PATHS[weights], f"{weights} (bundled)")
        if weights in RELEASES:
            return _read_url(RELEASES[weights].url, RELEASES[weights])
        if weights.lower().startswith(("http://", "https://")):
            return _read_url(weights, None)
    return _read_file(Path(weights), str(weights), origin=Path(weights).name)


def _read_fast() -> tuple[FlowNetwork, WeightsInfo]:
    lite, info = _read_file(BUNDLED_PATHS["lite"], "fast (bundled)")
    network = restore_network(lite.architecture, lite.options | FAST_OPTIONS, lite.state_dict(), info.origin)
    # Stored results identify their weights by the hash, and must not mix the two.
    return network, replace(info, sha256=hashlib.sha256(f"{info.sha256} {FAST_OPTIONS}".encode()).hexdigest())


def _read_url(url: str, release: Release | None) -> tuple[FlowNetwork, WeightsInfo]:
    from solune.weights.download import download_file, get_cache_path, redact_url  # deferred: slow to import

    path, expected_hash = get_cache_path(url), release.sha256 if release else None
    if path.exists():
        try:
            network, info = _read_file(path, redact_url(url), expected_hash)
        except SoluneError as error:
            raise SoluneError(f"{error}; delete the cached copy, {path}, to download it again") from error
    else:
        # Loading before the rename keeps an error page or a corrupt file out of the cache.
        with write_atomically(path) as temporary_path:
            download_file(url, temporary_path, release.licence if release else "unknown: see where the file comes from")
            network, info = _read_file(temporary_path, redact_url(url), expected_hash)
    if release and not expected_hash:
        origin = f"{info.origin}, with no known hash to confirm it"
        info = replace(info, training_data=release.training_data, licence=release.licence, origin=origin)
    return network, info


def _read_file(
    path: Path, name: str, expected_hash: str | None = None, origin: str | None = None
) -> tuple[FlowNetwork, WeightsInfo]:
    """Load `path`. Errors begin with `name`. `origin` (default: `name`) is stored in outputs, so it is no path."""
    origin = origin or name
    try:
        with path.open("rb") as file:
            header = file.read(9)
            is_pickle = header.startswith((b"PK\x03\x04", legacy_format.MAGIC))  # torch.save's zip and older formats
            if not is_pickle and header[8:] != b"{":
                cause = "is not a weights file (safetensors or a PyTorch checkpoint)" if header else "is empty"
                raise SoluneError(f"{name}: {cause}")
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SoluneError(
            f"{name}: {error.strerror}; weights are a file, a URL or one of {', '.join(WEIGHTS_NAMES)}"
        ) from error
    if expected_hash not in (None, sha256):
        raise SoluneError(f"{name}: is not the released file: expected SHA-256 {expected_hash}, got {sha256}")
    state, metadata_json = (read_checkpoint(path, name), None) if is_pickle else read_safetensors(path, name)
    if metadata_json is not None:
        network, info = restore_from_metadata(state, metadata_json, name)
        return network, replace(info, origin=origin, sha256=sha256)
    network = import_state_dict(state, name)
    info = WeightsInfo(network.architecture, origin=f"imported from {origin}", sha256=sha256)
    # RAFT checkpoints have the same keys as Sun-RAFT, and file names are arbitrary: only the hash identifies a release.
    if release := next((release for release in RELEASES.values() if release.sha256 == sha256), None):
        origin = f"the authors' release {release.file_name}"
        info = replace(info, training_data=release.training_data, licence=release.licence, origin=origin)
    return network, info
