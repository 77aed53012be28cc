"""solune's weights format: safetensors with one JSON record in the metadata."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from solune.errors import SoluneError
from solune.files import PathLike, write_atomically
from solune.networks import FlowNetwork
from solune.weights.info import WeightsInfo
from solune.weights.restoring import check_finite, restore_network

FORMAT_VERSION = 1
METADATA_KEY = "solune"  # A single key, because safetensors writes several in nondeterministic order.
_TEXT_FIELDS = ("recipe", "training_data", "licence")


def save_weights(path: PathLike, network: FlowNetwork, info: WeightsInfo) -> None:
    """Write a network's weights. The same weights and info always give the same bytes.

    Args:
        path: The output file. An existing one is replaced.
        network: The network, on any device.
        info: The metadata; `recipe`, `training_data` and `licence` are stored.

    Raises:
        SoluneError: If a weight is not finite, or the file cannot be written.

    >>> from tempfile import TemporaryDirectory
    >>> from solune.networks import build
    >>> from solune.weights import read_weights
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "narrow.safetensors")
    ...     save_weights(path, build("lite", width=16), WeightsInfo("lite", licence="CC0"))
    ...     network, info = read_weights(path)
    >>> network.options["width"], info.licence
    (16, 'CC0')
    """
    tensors = {key: tensor.cpu().contiguous() for key, tensor in network.state_dict().items()}
    check_finite(tensors, f"{path}: not written")
    record = {
        "format_version": FORMAT_VERSION,
        "architecture": network.architecture,
        "options": network.options,
        "crc32": _compute_checksum(tensors),
        **{field: getattr(info, field) for field in _TEXT_FIELDS},
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(record, sort_keys=True)}))


def read_safetensors(path: Path, name: str) -> tuple[dict[str, Tensor], str | None]:
    """Return the tensors of a safetensors file, and its JSON record if solune wrote it.

    Args:
        path: The file.
        name: The prefix of error messages.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            keys = file.keys()
            tensors = {key: file.get_tensor(key) for key in keys}
            metadata = file.metadata() or {}
            return tensors, metadata.get(METADATA_KEY)
    except safetensors.SafetensorError as error:
        raise SoluneError(f"{name}: the weights are corrupt or truncated ({error})") from error


def restore_from_metadata(
    tensors: Mapping[str, Tensor], metadata_json: str, name: str
) -> tuple[FlowNetwork, WeightsInfo]:
    """Rebuild the network and the info that `save_weights` stored.

    Args:
        tensors: The stored state dict.
        metadata_json: The stored JSON record.
        name: The prefix of error messages.

    Raises:
        SoluneError: If the format version is unsupported, or the record or checksum is invalid.
    """
    record = _parse_metadata(metadata_json, name)
    if record["crc32"] != _compute_checksum(tensors):
        raise SoluneError(f"{name}: the weights are corrupt (checksum mismatch)")
    network = restore_network(record["architecture"], record["options"], tensors, name)
    return network, WeightsInfo(network.architecture, **{field: record[field] for field in _TEXT_FIELDS})


def _parse_metadata(metadata_json: str, name: str) -> dict[str, Any]:
    """Parse `metadata_json`, and check its format version and fields."""
    try:
        record = json.loads(metadata_json)
    except ValueError:
        record = None
    match record:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise SoluneError(
                f"{name}: unsupported format version {version}; supported: {FORMAT_VERSION}; upgrade solune"
            )
        case {"format_version": 1, "architecture": str(), "options": dict(), "crc32": int()} if all(
            isinstance(record.get(field), str) for field in _TEXT_FIELDS
        ):
            return record
    raise SoluneError(f"{name}: the weights are corrupt (invalid metadata)")


def _compute_checksum(tensors: Mapping[str, Tensor]) -> int:
    """Return the CRC-32 of `tensors` in key order. Safetensors has no checksum, so corruption would go undetected."""
    checksum = 0
    for key in sorted(tensors):
        byte_view = tensors[key].reshape(-1).view(torch.uint8)
        checksum = zlib.crc32(byte_view.numpy().data, checksum)
    return checksum
