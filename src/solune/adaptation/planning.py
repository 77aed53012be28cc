"""Fitting the adaptation recipe to the network, the footage and the device."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from solune.adaptation.selection import Selection
from solune.errors import SoluneError
from solune.networks import FlowNetwork
from solune.training import Recipe, Stage, read_recipe
from solune.training.preparation import LOSS_SIZE_MULTIPLE, get_coarsest_loss_stride
from solune.training.recipe_files import apply_overrides, parse_override_key

CROP_MULTIPLE, MIN_CROP_SIDE = 32, 64  # px
MAX_CROP_ASPECT = 2  # crop side over the frame's shorter side; beyond it the coarsest loss level would be too narrow
SIDE_FACTOR_RANGE = (0.75, 1.25)  # how far a crop's side may deviate from a square's to follow the frame's aspect ratio
MOTION_FRACTION_RANGE = (0.055, 0.16)  # motion over crop side; with more, too many targets are out of bounds
GPU_SIDE_FACTOR, GPU_BATCH_FACTOR = 2, 4  # relative to the recipe
COLLAPSE_MOTION_FRACTION = 0.1  # limits `collapse.shortest_flow`, because slow footage has a small correct flow

# The recipe keys that `adapt` ignores, and their replacements.
IGNORED_SETTINGS = {
    "steps": "use `steps` or `minutes`",
    "start": "use `weights`",
    "architecture": "it is that of `weights`",
    "network": "it is that of `weights`",
}


def read_adaptation_recipe(network: FlowNetwork) -> Recipe:
    """Return the single-stage recipe that `network` names in its attribute `adaptation_recipe`."""
    path = Path(__file__).parent / network.adaptation_recipe
    recipe = read_recipe(path, [f'architecture="{network.architecture}"'])
    if len(recipe.stages) != 1:
        raise SoluneError(f"expected one stage in an adaptation recipe, got {len(recipe.stages)}", path)
    return recipe


def check_overrides(recipe: Recipe, overrides: Sequence[str]) -> None:
    """Raise `SoluneError` if one of `overrides` is invalid for `recipe`, or would be ignored by `adapt`."""
    (stage_name,) = recipe.stages
    for override in overrides:
        names = parse_override_key(override)
        if names[0] == "stages":
            if names[1:2] != [stage_name] or len(names) < 3:
                raise SoluneError(f"override {override}: adaptation has one stage; omit stages.NAME")
            names = names[2:]
        if names[0] in IGNORED_SETTINGS:
            raise SoluneError(f"override {names[0]}: has no effect on adaptation; {IGNORED_SETTINGS[names[0]]}")
    overridden = apply_overrides(recipe, ["group=process", *overrides])
    if set(overridden.source_names) - {"scenes"} != {"footage"}:
        raise SoluneError("override data.sources: adaptation trains on footage, with or without scenes")
    labels = overridden.stages[stage_name].loss.labels
    if labels.frames != 2 or labels.size:
        raise SoluneError(
            "override loss.labels: adaptation labels pairs at their own size, and takes no frames or size"
        )


def fit_recipe(
    recipe: Recipe, network: FlowNetwork, selection: Selection, overrides: Sequence[str], gpu: bool
) -> Recipe:
    """Choose a crop with about the frames' aspect ratio, and scale frames down if their motion is too large for it.

    Args:
        recipe: The result of `read_adaptation_recipe`.
        network: Constrains the crop size.
        selection: Provides the frame size and the motion.
        overrides: The user's `key=value` strings, which take precedence.
        gpu: Whether to use a larger crop and batch.
    """
    (stage,) = recipe.stages.values()
    side = stage.data.crop.size[0] * (GPU_SIDE_FACTOR if gpu else 1)
    pixels_per_step = stage.batch * side**2 * (GPU_BATCH_FACTOR if gpu else 1)
    frame_size = np.median([first.shape[:2] for first, _ in selection.training], axis=0)
    crop_size = _choose_crop_size(side, frame_size, network, stage)
    low, high = (min(0, math.log2(fraction * side / (selection.motion + 1e-6))) for fraction in MOTION_FRACTION_RANGE)
    use_zoom = low < 0 and not stage.loss.labels.weight  # labels come from whole frames, and are valid for any motion
    fitted = {
        "batch": max(1, round(pixels_per_step / math.prod(crop_size))),
        "group": "process",
        "data.crop.size": crop_size,
        "data.scenes.size": crop_size,
        "data.crop.zoom": f"{{chance = {int(use_zoom)}, scale = [{low}, {high}]}}",
        "collapse.grace": 0,  # trained weights need no grace period
        "collapse.shortest_flow": min(recipe.collapse.shortest_flow, COLLAPSE_MOTION_FRACTION * selection.motion),
    }
    return apply_overrides(recipe, [*(f"{key}={value}" for key, value in fitted.items()), *overrides])


def _choose_crop_size(side: int, frame_size: np.ndarray, network: FlowNetwork, stage: Stage) -> list[int]:
    """Return a height and a width with an area of about `side`², within `frame_size` if `network` allows that."""
    target = side * np.clip(frame_size / np.sqrt(frame_size.prod()), *SIDE_FACTOR_RANGE)
    target = np.minimum(target, frame_size).clip(max=MAX_CROP_ASPECT * max(frame_size.min(), MIN_CROP_SIDE))
    stride = get_coarsest_loss_stride(network, stage, target.astype(int).tolist())
    multiple = math.lcm(CROP_MULTIPLE, network.multiple, LOSS_SIZE_MULTIPLE * stride)
    counts = np.minimum((target / multiple).round(), frame_size // multiple)
    min_count = math.ceil(max(MIN_CROP_SIDE, network.smallest) / multiple)
    return [multiple * max(int(count), min_count) for count in counts]
