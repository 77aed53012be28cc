import hashlib
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from solune.errors import SoluneError
from solune.weights import import_state_dict, read_weights
from solune.weights.importer import translate_key
from solune.weights.releases import RELEASES
from tests.conformance import released

WRITERS = {
    "zip": torch.save,
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "no prefix": lambda state, path: torch.save({k.removeprefix("module."): v for k, v in state.items()}, path),
    "safetensors": safetensors.torch.save_file,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_architecture_is_detected_from_keys(writer, tmp_path):
    path = tmp_path / "Sun-RAFT_sintel-test.pth"
    WRITERS[writer](released.make_state_dict("muun-raft"), path)
    network, info = read_weights(path)
    assert (info.architecture, info.origin, info.licence) == ("muun-raft", f"imported from {path.name}", "")
    torch.testing.assert_close(network.state_dict(), released.build_network("muun-raft").state_dict(), rtol=0, atol=0)


def test_release_is_identified_by_hash(tmp_path, monkeypatch):
    release = RELEASES["sun-raft-kitti"]
    path = tmp_path / release.file_name
    torch.save(released.make_state_dict("sun-raft"), path)
    assert read_weights(path)[1].origin == f"imported from {path.name}"
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(RELEASES, "sun-raft-kitti", release._replace(sha256=sha256))
    info = read_weights(path.rename(tmp_path / "renamed"))[1]
    assert (info.origin, info.licence) == ("the authors' release Sun-RAFT_kitti-test.pth", release.licence)


def test_torchvision_keys_are_translated():
    shapes = json.loads(Path(__file__).with_name("torchvision.keys.json").read_text())
    assert import_state_dict({key: torch.ones(shape) for key, shape in shapes.items()}).architecture == "sun-raft"
    # Layers with equal shapes can be distinguished only by name.
    for torchvision_key, expected_key in {
        "feature_encoder.layer1.1.convnormrelu2.0": "features.trunk.stages.0.1.second.conv",
        "context_encoder.layer3.0.convnormrelu1.1": "context.trunk.stages.2.0.first.norm",
        "context_encoder.layer2.0.downsample.1": "context.trunk.stages.1.0.shortcut.norm",
        "update_block.recurrent_block.convgru1.convz": "update.gru.0.update",
        "update_block.recurrent_block.convgru2.convr": "update.gru.1.reset",
        "mask_predictor.convrelu.0": "mask_head.hidden",
    }.items():
        assert (
            f"{torchvision_key}.bias" in shapes and translate_key(f"{torchvision_key}.bias") == f"{expected_key}.bias"
        )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("module.fnet.conv2.bias", None, r"does not match sun-raft.*expected \(256,\), got nothing"),
        ("module.fnet.conv2.bias", torch.zeros(128), r"expected \(256,\), got \(128,\)"),
        ("module.attention.weight", torch.zeros(1), "'attention.weight' expected nothing"),
        ("module.fnet.conv2.bias", torch.full([256], torch.inf), "not finite"),
        ("module.cnet.norm1.running_mean", None, "the keys are not those of"),
        ("epoch", 3, "expected weights"),
    ],
)
def test_mismatched_state_dict_is_rejected(key, value, message):
    state = {k: v for k, v in (released.make_state_dict("sun-raft") | {key: value}).items() if v is not None}
    with pytest.raises(SoluneError, match=f"^external.pth: .*{message}"):
        import_state_dict(state, "external.pth")


@pytest.mark.parametrize("writer", ["zip", "legacy"])
def test_checkpoint_code_is_not_executed(writer, tmp_path):
    class FileCreatingPayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    WRITERS[writer]({"weight": FileCreatingPayload()}, tmp_path / "weights.pth")
    with pytest.raises(SoluneError, match="never loaded"):
        read_weights(tmp_path / "weights.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("writer", ["zip", "legacy"])
@pytest.mark.parametrize("length", [20, 200, 3000, -1])
def test_truncated_checkpoint_is_rejected(writer, length, tmp_path):
    path = tmp_path / "weights.pth"
    WRITERS[writer]({"weight": torch.zeros(1000)}, path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(SoluneError, match=r"weights\.pth: .*corrupt"):
        read_weights(path)
