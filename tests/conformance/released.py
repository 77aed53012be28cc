"""The checkpoints and frames from which the authors' implementations computed the reference outputs in `numbers/`."""

import json
import math
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch

from solune.formats.images import read_image
from solune.weights import import_state_dict, importer

REFERENCE_DIRECTORY = Path(__file__).with_name("numbers")
ARCHITECTURE_NAMES = ("sun-raft", "muun-raft", "ms-raft")
_SHARP_MASKS = ("mask.2.weight", *(f"contex2.{index}.2.weight" for index in range(3)))


@cache
def _make_tensor(key, shape):
    """Generate a tensor from a seed derived from `key`, so that no large file is needed."""
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    seed = zlib.crc32(key.replace("downsample.1", "norm3").encode())  # two names for one norm
    noise = np.random.RandomState(seed).standard_normal(shape)
    if len(shape) == 4:
        # Large logits make the masks far from uniform, so that a wrong channel order is detected.
        return torch.from_numpy(
            noise / math.sqrt(math.prod(shape[1:])) * (16 if key.endswith(_SHARP_MASKS) else 1)
        ).float()
    return torch.from_numpy(key.endswith(("weight", "running_var")) + 0.1 * noise).float()


def make_state_dict(name):
    """Return a checkpoint with the released keys and untrained values. Its tensors are shared: do not change them."""
    shapes = json.loads((REFERENCE_DIRECTORY / f"{name}.keys.json").read_text())
    return {key: _make_tensor(key, tuple(shape)) for key, shape in shapes.items()}


def build_network(name):
    """Return a new network, in evaluation mode, imported from `make_state_dict(name)`."""
    return import_state_dict(make_state_dict(name))


def convert_key(key, name="muun-raft"):
    """Return the name in `build_network(name)` of a released key."""
    return importer.translate_key(key, name)


def read_frames():
    """Return the two frames, each 1×3×144×176 in [0, 1]."""
    return tuple(
        torch.tensor(read_image(REFERENCE_DIRECTORY / f"frame{n}.png")).permute(2, 0, 1)[None] / 255 for n in (1, 2)
    )


def read_arrays(name):
    """Return the tensors of `numbers/<name>.npz`."""
    with np.load(REFERENCE_DIRECTORY / f"{name}.npz") as file:
        return {key: torch.from_numpy(array) for key, array in file.items()}


def compute_relative_error(actual, expected):
    assert actual.shape == expected.shape
    return ((actual - expected).norm() / expected.norm()).item()


def compute_end_point_error(actual, expected):
    assert actual.shape == expected.shape
    return (actual - expected).norm(dim=-3).mean().item()
