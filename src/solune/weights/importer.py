"""Importing third-party checkpoints. No other module depends on their key names."""

import io
import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from solune.errors import SoluneError
from solune.networks import FlowNetwork
from solune.weights import legacy_format
from solune.weights.restoring import restore_network

_WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")  # added to every key by DataParallel and torch.compile

# The (pattern, replacement) rules apply in order. torchvision's keys first become RAFT's, which the releases share.
_TORCHVISION_KEY_RULES = [
    (r"^feature_encoder\.", "fnet."),
    (r"^context_encoder\.", "cnet."),
    (r"net\.conv\.", "net.conv2."),
    (r"net\.convnormrelu\.", "net.convnormrelu1."),
    (r"\.convnormrelu(\d)\.0\.", r".conv\1."),
    (r"\.convnormrelu(\d)\.1\.", r".norm\1."),
    (r"\.motion_encoder\.conv(?:(c)orr|(f)low|)(\d?)\.0\.", r".encoder.conv\1\2\3."),
    (r"\.recurrent_block\.convgru(\d)\.conv(\w)\.", r".gru.conv\2\1."),
    (r"^mask_predictor\.convrelu\.", "update_block.mask."),
    (r"^mask_predictor\.conv\.", "update_block.mask.2."),
]
_RELEASED_KEY_RULES = [
    # Muun-RAFT's context encoder, which has no trunk
    (r"\.top_down_res_layer\.", ".down."),
    (r"\.consolidation_res\.", ".up."),
    (r"\.consolidation_conv\.", ".output."),
    (r"\.consolidation_conv_finest\.", ".finest_output."),
    # the other encoders
    (r"net\.(conv|norm)1\.", r"net.trunk.stem.\1."),
    (r"net\.conv2\.", "net.output."),
    *((rf"\.layer{index + 1}\.", f".trunk.stages.{index}.") for index in range(4)),
    *((rf"\.conv_after_{3 - index}\.", f".branches.{index}.") for index in range(3)),
    *((rf"\.up_layer{2 - index}\.", f".decoder.{index}.") for index in range(2)),
    (r"^fnet\.", "features."),
    (r"^cnet\.", "context."),
    # residual blocks
    (r"(\.\d)\.(conv|norm)1\.", r"\1.first.\2."),
    (r"(\.\d)\.(conv|norm)2\.", r"\1.second.\2."),
    (r"\.downsample\.0\.", ".shortcut.conv."),
    (r"\.(downsample\.1|norm3)\.", ".shortcut.norm."),  # one norm, stored under both names
    # heads
    (r"\.flow_head\.conv1\.", ".flow_head.hidden."),
    (r"\.flow_head\.conv2\.", ".flow_head.output."),
    (r"(\.mask|^contex2\.\d)\.0\.", r"\1.hidden."),
    (r"(\.mask|^contex2\.\d)\.2\.", r"\1.output."),
    (r"^update_block\.mask\.", "mask_head."),
    (r"^contex2\.", "guide_heads."),
    # the update
    *((rf"\.encoder\.convc{index + 1}\.", f".motion.lookup.{index}.") for index in range(2)),
    *((rf"\.encoder\.convf{index + 1}\.", f".motion.flow.{index}.") for index in range(2)),
    (r"\.encoder\.conv\.", ".motion.output."),
    *(
        (rf"\.gru\.conv{letter}{index + 1}\.", f".gru.{index}.{gate}.")
        for letter, gate in (("z", "update"), ("r", "reset"), ("q", "candidate"))
        for index in range(2)
    ),
    (r"^update_block\.", "update."),
]
_IDENTIFYING_KEYS = {  # checked in order: among the remaining architectures, only this one has the key
    "muun-raft": "context.down.0.first.conv.weight",
    "ms-raft": "features.decoder.0.0.first.conv.weight",
    "sun-raft": "context.trunk.stem.norm.running_mean",
}


def translate_key(key: str, architecture: str = "") -> str:
    """Return solune's name for a key of a released or torchvision checkpoint.

    Args:
        key: The key in the checkpoint's state dict.
        architecture: The checkpoint's architecture, if known. Only "muun-raft" changes the result.

    >>> translate_key("module.update_block.gru.convz1.weight")
    'update.gru.0.update.weight'
    """
    key = _WRAPPER_PREFIX.sub("", key)
    for pattern, replacement in _TORCHVISION_KEY_RULES + _RELEASED_KEY_RULES:
        key = re.sub(pattern, replacement, key)
    return key.replace("context.trunk.", "context.") if architecture == "muun-raft" else key


def import_state_dict(state: Any, name: str = "state dict") -> FlowNetwork:
    """Build the network for a state dict of Sun-RAFT, Muun-RAFT, MS-RAFT, RAFT or torchvision's `raft_large`.

    Args:
        state: The state dict. Its keys determine the architecture.
        name: The prefix of error messages.

    Returns:
        The network in evaluation mode.

    Raises:
        SoluneError: If the keys or shapes match no supported architecture, or a value is not finite.

    >>> import_state_dict({"conv1.weight": torch.zeros(64, 3, 7, 7)}, "resnet.pth")
    Traceback (most recent call last):
    solune.errors.SoluneError: resnet.pth: the keys are not those of Sun-RAFT, Muun-RAFT, MS-RAFT or RAFT (large)
    """
    if not _is_state_dict(state):
        raise SoluneError(
            f"{name}: expected weights (a mapping from names to tensors only), got {type(state).__name__}"
        )
    keys = set(map(translate_key, state))
    architecture = next(
        (architecture for architecture, identifying_key in _IDENTIFYING_KEYS.items() if identifying_key in keys), None
    )
    if architecture is None:
        raise SoluneError(f"{name}: the keys are not those of Sun-RAFT, Muun-RAFT, MS-RAFT or RAFT (large)")
    renamed = {translate_key(key, architecture): tensor for key, tensor in state.items()}
    return restore_network(architecture, {}, renamed, name)


def _is_state_dict(state: Any) -> bool:
    if not isinstance(state, Mapping):
        return False
    return all(isinstance(key, str) and isinstance(value, Tensor) for key, value in state.items())


def read_checkpoint(path: Path, name: str) -> Any:
    """Load a file in either format of `torch.save`, without executing code from it.

    Args:
        path: The checkpoint file.
        name: The prefix of error messages.

    Raises:
        SoluneError: If the file is corrupt or contains objects other than tensors.
    """
    try:
        content = path.read_bytes()
        if content.startswith(legacy_format.MAGIC):
            return legacy_format.read_legacy_checkpoint(content)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise SoluneError(
            f"{name}: is corrupt or contains objects other than tensors, which are never loaded"
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # A corrupt pickle can raise almost any exception type.
        raise SoluneError(f"{name}: the weights are corrupt or truncated") from error
