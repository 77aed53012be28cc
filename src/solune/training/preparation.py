"""Loading and validating a run's inputs before it starts: data sources, teachers, the network and the crop sizes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from solune.data.sources import StoredPairs, open_source
from solune.data.textures import get_texture_pyramids
from solune.distributed import get_world_size
from solune.errors import SoluneError
from solune.footage import Footage, load_mask
from solune.networks import FlowNetwork, build
from solune.networks.initialization import fork_init_rng
from solune.training.checkpoint import Checkpoint
from solune.training.model_growth import grow_network
from solune.training.provenance import build_weights_info
from solune.training.recipe import TERMS_WITH_TEACHER, Recipe, Stage
from solune.weights import WeightsInfo, read_weights
from solune.weights.restoring import restore_network

LOSS_SIZE_MULTIPLE, MIN_LOSS_SIZE = 4, 8  # px, for the sides of the coarsest pyramid level of the loss
UNKNOWN_ORIGIN = WeightsInfo(
    "", training_data="unknown starting weights", licence="that of the unknown starting weights", sha256="unknown"
)
# The network options in which a recipe may differ from its initial weights.
SIZE_OPTIONS = {"width", "depth", "coarse_iterations", "fine_iterations", "magnification", "magnified_iterations"}


class LoadedWeights(NamedTuple):
    """A network and its metadata."""

    network: FlowNetwork
    info: WeightsInfo


def open_sources(recipe: Recipe, data: Mapping[str, str | Footage], mask: Any = None) -> dict[str, StoredPairs]:
    """Open the stored sources of all stages, so that a missing one fails before the first stage.

    Args:
        recipe: Names the sources.
        data: The path of each source by name.
        mask: An H×W array or an image's path, nonzero where the source "footage" is ignored.

    Raises:
        SoluneError: If a source is missing or unsuitable, or if `recipe` does not use an entry of `data` or `mask`.
    """
    names = recipe.source_names
    if "scenes" in data:
        raise SoluneError("`data` scenes: scenes are generated, and have no path")
    if unused := sorted(data.keys() - set(names)):
        raise SoluneError(f"`data` {unused[0]}: the recipe trains on {', '.join(names)} only")
    if mask is not None and "footage" not in names:
        raise SoluneError(f"`mask`: applies to the source footage, but the recipe trains on {', '.join(names)} only")
    for stage in recipe.stages.values():
        if stage.scenes:
            get_texture_pyramids(stage.scenes.photographs)  # fails if an optional dependency is missing
    mask_array = None if mask is None else load_mask(mask)
    sources = {name: open_source(name, data, mask_array) for name in names if name != "scenes"}
    for stage in recipe.stages.values():
        for name, weight in stage.data.sources.items():
            if (
                weight
                and stage.loss.labels.weight
                and stage.loss.labels.frames == 3
                and not sources[name].indices_with_previous
            ):
                raise SoluneError(f"`data` {name}: has only pairs; loss.labels.frames=3 needs three consecutive frames")
    return sources


def read_teachers(recipe: Recipe) -> dict[str, LoadedWeights]:
    """Return the external teachers of `recipe` by stage, validated against each stage's crop size and iterations."""
    teachers = {}
    for name, stage in recipe.stages.items():
        for term in stage.teachers if stage.teacher else ():
            try:
                if name not in teachers:
                    teachers[name] = LoadedWeights(*read_weights(stage.teachers[term]))
                network = teachers[name].network
                network.resolve_iterations(getattr(stage.loss, term).iterations)
                if term == "slow_motion":  # labels are computed on whole frames
                    _check_crop("data.crop.size", stage, network.multiple, network.smallest)
            except SoluneError as error:
                raise SoluneError(f"stages.{name}.loss.{term}.teacher: {error}") from error
    return teachers


def build_initial_network(recipe: Recipe, teachers: Mapping[str, LoadedWeights] | None = None) -> LoadedWeights:
    """Return the network that a new run starts from, and the metadata of the run's weights.

    Args:
        recipe: The run's recipe.
        teachers: The result of `read_teachers`, if they are already loaded.

    Raises:
        SoluneError: If the recipe does not fit its initial weights or the network's constraints.
    """
    initial_info = None
    if recipe.start is None:
        network = _build_random_network(recipe, recipe.network)
    else:
        network, initial_info = read_weights(recipe.start)
        changed = {name for name, value in recipe.network.items() if network.options.get(name) != value}
        if network.architecture != recipe.architecture or not changed <= SIZE_OPTIONS:
            actual, expected = f"{network.architecture} {network.options}", f"{recipe.architecture} {recipe.network}"
            raise SoluneError(f"holds {actual}, but the recipe trains {expected}", recipe.start)
        if changed:
            source, network = network, _build_random_network(recipe, network.options | recipe.network)
            grow_network(source, network)
    check_stages(recipe, network)
    teachers = read_teachers(recipe) if teachers is None else teachers
    return LoadedWeights(network, build_weights_info(recipe, initial_info, get_teacher_infos(teachers)))


def load_checkpoint_network(checkpoint: Checkpoint, path: Path, teachers: Mapping[str, LoadedWeights]) -> LoadedWeights:
    """Return the network in a checkpoint, and the metadata of the run's weights. The initial weights need not exist.

    Args:
        checkpoint: The run's checkpoint.
        path: Its file, for error messages.
        teachers: The result of `read_teachers`.
    """
    recipe = checkpoint.recipe
    if checkpoint.options is not None and checkpoint.info is not None:
        options, info = checkpoint.options, WeightsInfo(**checkpoint.info)
    else:  # format 1 stores neither, so take them from the initial weights if those still exist
        options, initial_info = dict(recipe.network), None
        if recipe.start is not None:
            initial_info = UNKNOWN_ORIGIN
            with suppress(SoluneError):
                initial_network, initial_info = read_weights(recipe.start)
                options = initial_network.options | options
        info = build_weights_info(recipe, initial_info, get_teacher_infos(teachers))
    network = restore_network(recipe.architecture, options, checkpoint.network, str(path))
    check_stages(recipe, network)
    return LoadedWeights(network, info)


def get_teacher_infos(teachers: Mapping[str, LoadedWeights]) -> dict[str, WeightsInfo]:
    """Return the metadata of `teachers` by stage."""
    return {name: teacher.info for name, teacher in teachers.items()}


def get_coarsest_loss_stride(network: FlowNetwork, stage: Stage, crop_size: Sequence[int]) -> int:
    """Return the stride of the coarsest estimate that the loss of `stage` gets from `network` at `crop_size`."""
    if stage.loss.size == "full":
        return 1
    return max(1, round(2 ** (network.scales(crop_size) - 1) / network.magnification))


def check_stages(recipe: Recipe, network: FlowNetwork) -> None:
    """Raise `SoluneError` if a stage of `recipe` does not fit `network`, or its batch does not fit the world size."""
    for name, stage in recipe.stages.items():
        key = f"stages.{name}"
        network.resolve_iterations(stage.iterations)
        if unknown := sorted(set(stage.frozen) - {module_name for module_name, _ in network.named_modules()}):
            choices = ", ".join(module_name for module_name, _ in network.named_children())
            raise SoluneError(f"{key}.frozen: unknown submodule {unknown[0]!r}; expected one of {choices}")
        for term in TERMS_WITH_TEACHER:
            settings = getattr(stage.loss, term)
            if settings.weight and not (stage.teacher and settings.teacher):
                network.resolve_iterations(settings.iterations)
        # Each level of the image pyramid must align with its estimate, and be larger than a census window.
        crop = stage.data.crop
        stride = get_coarsest_loss_stride(network, stage, crop.size)
        multiple = math.lcm(network.multiple, LOSS_SIZE_MULTIPLE * stride)
        min_size = max(network.smallest, MIN_LOSS_SIZE * max(stride, 2**stage.loss.smoothness.level))
        _check_crop(f"{key}.data.crop.size", stage, multiple, min_size)
        if any(side % stride for side in crop.margin):
            raise SoluneError(f"{key}.data.crop.margin: expected multiples of {stride}, got {crop.margin}")
        world_size = get_world_size()
        group_size = stage.get_group_size(world_size)
        if stage.batch % group_size or stage.batch // group_size < world_size:
            raise SoluneError(
                f"{key}: batch={stage.batch} in groups of {group_size} cannot be divided among {world_size} processes"
            )
        if group_size < 2 and stage.loss.self_supervision.weight and stage.loss.self_supervision.mask == "cross-pair":
            raise SoluneError(f"{key}.group: the cross-pair mask needs at least 2 pairs in a group, got {group_size}")


def _check_crop(key: str, stage: Stage, multiple: int, min_size: int) -> None:
    size = stage.data.crop.size
    if any(side % multiple or side < min_size for side in size):
        raise SoluneError(f"{key}: expected multiples of {multiple} from {min_size}, got {size}")


def _build_random_network(recipe: Recipe, options: Mapping[str, Any]) -> FlowNetwork:
    with fork_init_rng(recipe.seed):
        return build(recipe.architecture, **options)
