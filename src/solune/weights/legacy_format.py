"""State dicts in the format of PyTorch before 1.6, read without executing code from the file.

Such a file consists of five pickles followed by each storage's bytes. The pickles are decoded to tensor specs only.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

MAGIC = b"\x80\x02\x8a\x0a"
HEADER_PICKLE_COUNT = 3  # a magic number, a protocol version and system information
COUNT_BYTES = 8  # size of the element count that precedes each storage
STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
}


class _TensorSpec(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only `OrderedDict` and stateless stubs for tensor constructors, so no PyTorch function is reachable."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _TensorSpec(storage, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda spec, *_: spec
            case "torch", _ if name in STORAGE_DTYPES:
                return name
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a state dict")

    def persistent_load(self, persistent_id: Any) -> str:
        _, storage_type, storage, *_ = persistent_id
        self.dtypes[storage] = STORAGE_DTYPES[storage_type]
        return storage


def read_legacy_checkpoint(content: bytes) -> Any:
    """Decode a checkpoint in the legacy format.

    Args:
        content: The file's bytes.

    Returns:
        The stored dictionary with its tensors on the CPU. Any other object is returned with unresolved tensor specs.
    """
    file = io.BytesIO(content)  # Unlike a disk file, BytesIO does not preallocate for a corrupt length.
    for _ in range(HEADER_PICKLE_COUNT):
        _RestrictedUnpickler(file).load()
    unpickler = _RestrictedUnpickler(file)
    state = unpickler.load()
    storages = {name: _read_storage(file, unpickler.dtypes[name]) for name in _RestrictedUnpickler(file).load()}
    if not isinstance(state, dict):
        return state
    specs = {key: spec for key, spec in state.items() if isinstance(spec, _TensorSpec)}
    for key, spec in specs.items():
        state[key] = storages[spec.storage].as_strided(
            spec.shape, spec.strides, spec.offset
        )  # as_strided checks bounds
    return state


def _read_storage(file: BinaryIO, dtype: torch.dtype) -> Tensor:
    count = int.from_bytes(file.read(COUNT_BYTES), "little")
    content = file.read(count * dtype.itemsize)
    return torch.frombuffer(bytearray(content), dtype=dtype, count=count)
