import hashlib
import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from solune.errors import SoluneError
from solune.networks import build
from solune.weights import WeightsInfo, read_weights, reading, save_weights
from solune.weights.storage import METADATA_KEY, read_safetensors

INFO = WeightsInfo("lite", recipe='{"seed": 1}', training_data="scènes [red] %d", licence="CC0")


@pytest.fixture
def weights_path(tmp_path):
    path = tmp_path / "weights.safetensors"
    save_weights(path, build("lite", width=16), INFO)
    return path


def get_load_error(path):
    with pytest.raises(SoluneError) as exception_info:
        read_weights(path)
    (line,) = str(exception_info.value).splitlines()
    assert line.startswith(f"{path}: ")
    return line


@pytest.mark.parametrize(("architecture", "options"), [("lite", {"upsampling": "bilinear"}), ("sun-raft", {})])
def test_round_trip(architecture, options, tmp_path):
    path, network = tmp_path / "any name", build(architecture, **options)
    save_weights(path, network, INFO)
    restored, info = read_weights(path)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    assert info == replace(INFO, architecture=architecture, origin=path.name, sha256=sha256)
    assert restored.options == network.options and not restored.training
    torch.testing.assert_close(restored.state_dict(), network.state_dict(), rtol=0, atol=0, check_stride=True)


def test_serialization_is_deterministic(weights_path):
    content = weights_path.read_bytes()
    for _ in range(3):
        save_weights(weights_path, *read_weights(weights_path))
        assert weights_path.read_bytes() == content


def test_reading_preserves_rng_state(weights_path):
    state = torch.get_rng_state()
    read_weights(weights_path)
    assert torch.equal(torch.get_rng_state(), state)


def test_bundled_name_takes_precedence_over_file(weights_path, tmp_path, monkeypatch):
    monkeypatch.setitem(reading.BUNDLED_PATHS, "lite", weights_path)
    monkeypatch.chdir(tmp_path)
    save_weights("lite", build("lite"), WeightsInfo("lite", licence="another"))
    assert [read_weights(name)[1].licence for name in ("lite", "./lite")] == ["CC0", "another"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": 2}, "upgrade solune"),
        ({"format_version": "one"}, "corrupt"),
        ({"licence": None}, "corrupt"),
        ({"architecture": "huge"}, "unknown architecture 'huge'"),
        ({"architecture": "sun-raft"}, "does not take the options"),
        ({"options": {"width": 32}}, "does not match lite"),
        ({"options": {"width": -1}}, "positive"),
    ],
)
def test_invalid_metadata_is_rejected(overrides, message, weights_path):
    tensors, record = read_safetensors(weights_path, "")
    modified_path = weights_path.with_name("changed")
    safetensors.torch.save_file(tensors, modified_path, {METADATA_KEY: json.dumps(json.loads(record) | overrides)})
    assert message in get_load_error(modified_path)


@given(position=st.floats(0, 1, exclude_max=True), truncate=st.booleans())
def test_truncation_and_bit_flips_are_detected(position, truncate, weights_path):
    content = bytearray(weights_path.read_bytes())
    if truncate:
        del content[int(position * len(content)) :]
    else:
        header_size = 8 + int.from_bytes(content[:8], "little")
        content[header_size + int(position * (len(content) - header_size))] ^= 1
    corrupt_path = weights_path.with_name("copy")
    corrupt_path.write_bytes(content)
    assert any(cause in get_load_error(corrupt_path) for cause in ("are corrupt", "is empty", "is not a weights file"))


def test_non_weights_file_is_rejected(tmp_path):
    (tmp_path / "page.pth").write_text("<!DOCTYPE html>")
    assert "is not a weights file" in get_load_error(tmp_path / "page.pth")
    assert "one of fast, lite, pro, muun-raft-sintel" in get_load_error(tmp_path / "missing")
    assert "directory" in get_load_error(tmp_path)


def test_nonfinite_weights_do_not_overwrite_file(weights_path):
    content, (network, info) = weights_path.read_bytes(), read_weights(weights_path)
    next(network.parameters()).data[0] = torch.nan
    with pytest.raises(SoluneError, match="not finite"):
        save_weights(weights_path, network, info)
    assert weights_path.read_bytes() == content
