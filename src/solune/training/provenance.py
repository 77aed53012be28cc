"""The metadata that trained weights carry: their recipe, the credits for their training data, and their license."""

from collections.abc import Mapping

from solune.data.textures import CREDIT
from solune.training.recipe import Recipe
from solune.weights import WeightsInfo

CREDITS = {
    "scenes": "generated scenes",
    "footage": "the user's footage",
    "chairs": "FlyingChairs, training split (Dosovitskiy et al. 2015)",
    "sintel-test": "MPI Sintel, test split (Butler et al. 2012; film © Blender Foundation, CC BY 3.0)",
    "sintel-training": "MPI Sintel, training split (Butler et al. 2012; film © Blender Foundation, CC BY 3.0)",
    "kitti-multiview-stereo": "KITTI 2015 multi-view, both splits (Menze and Geiger 2015; CC BY-NC-SA 3.0)",
    "kitti-multiview": "KITTI 2015 multi-view, testing split (Menze and Geiger 2015; CC BY-NC-SA 3.0)",
}


def build_weights_info(recipe: Recipe, initial: WeightsInfo | None, teachers: Mapping[str, WeightsInfo]) -> WeightsInfo:
    """Return the metadata of a run's weights, which inherit the credits and licenses of all weights that it used.

    Args:
        recipe: The run's recipe.
        initial: The metadata of its initial weights, or None if they are random.
        teachers: The metadata of its external teachers by stage.
    """
    credits = [CREDITS[name] for name in recipe.source_names]
    if any(stage.scenes and stage.scenes.photographs for stage in recipe.stages.values()):
        credits[credits.index(CREDITS["scenes"])] = CREDIT
    ancestors = [*([initial] if initial else []), *teachers.values()]
    training_data = _join_unique([*(info.training_data for info in ancestors), *credits])
    licenses = _join_unique([*(info.licence for info in ancestors), recipe.licence])
    # Replace paths with hashes, so that a shared weights file does not leak its author's directories.
    hashes = {recipe.stages[name].teacher: info.sha256 for name, info in teachers.items()}
    redacted = recipe.rename_teachers(lambda path: f"sha256:{hashes[path]}")
    redacted = redacted.model_copy(update={"start": initial and f"sha256:{initial.sha256}"})
    return WeightsInfo(recipe.architecture, redacted.model_dump_json(), training_data, licenses)


def _join_unique(texts: list[str]) -> str:
    """Join `texts` of the form "a; b" into one, without duplicates."""
    entries = [entry for text in texts for entry in text.split("; ") if entry]
    return "; ".join(dict.fromkeys(entries))
