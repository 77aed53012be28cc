import io
import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from solune import SoluneError
from solune.weights import read_weights
from solune.weights.legacy_format import STORAGE_DTYPES, read_legacy_checkpoint


def serialize_legacy(state):
    file = io.BytesIO()
    torch.save(state, file, _use_new_zipfile_serialization=False)
    return file.getvalue()


@given(st.sampled_from(list(STORAGE_DTYPES.values())), st.integers(1, 5), st.integers(2, 5))
def test_views_of_shared_storage_round_trip(dtype, row_count, column_count):
    tensor = torch.arange(row_count * column_count).view(row_count, column_count).to(dtype)
    state = {"tensor": tensor, "transposed": tensor.T, "slice": tensor[:, 1:], "scalar": tensor[-1, -1]}
    state["parameter"] = torch.nn.Parameter(torch.rand(row_count))
    torch.testing.assert_close(read_legacy_checkpoint(serialize_legacy(state)), state, rtol=0, atol=0)


def test_checkpoint_code_is_not_executed(tmp_path):
    class DirectoryCreatingPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    (tmp_path / "w.pth").write_bytes(serialize_legacy({"weight": DirectoryCreatingPayload()}))
    with pytest.raises(SoluneError, match="objects other than tensors"):
        read_weights(tmp_path / "w.pth")
    assert not (tmp_path / "created").exists()


@given(st.integers(1, 400))
def test_truncated_file_is_rejected(tmp_path, truncated_bytes):
    (tmp_path / "w.pth").write_bytes(
        serialize_legacy({"weight": torch.ones(30), "bias": torch.ones(3)})[:-truncated_bytes]
    )
    with pytest.raises(SoluneError, match="corrupt"):
        read_weights(tmp_path / "w.pth")
