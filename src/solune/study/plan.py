"""The runs of an ablation study."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from solune.errors import SoluneError
from solune.files import PathLike
from solune.networks import get_network_class
from solune.training import Recipe, read_recipe
from solune.training.recipe_files import apply_overrides

BASELINE = "baseline"
SMURF_MARGIN, PAPER_CROP_WIDTH = (100, 200), 448  # px
MARGIN_MULTIPLE = 4  # so that the margin is a whole number of pixels at the coarser scales


class StudyRun(NamedTuple):
    """One training run of a study."""

    ablation: str  # the name of what differs from the baseline
    recipe: Recipe

    @property
    def name(self) -> str:
        """The run's directory, relative to the study's."""
        return f"{self.ablation}/seed-{self.recipe.seed}"


def plan_runs(
    source: PathLike, overrides: Sequence[str] = (), steps: int | None = None, seeds: int = 2, only: Sequence[str] = ()
) -> list[StudyRun]:
    """Return the baseline's run and one run for each ablation, ordered by seed.

    An ablation that would not change the baseline is omitted.

    Args:
        source: The baseline: the name of a built-in recipe, or the path of a TOML file.
        overrides: `key=value` strings that apply to every run.
        steps: The total number of steps to which each run is rescaled.
        seeds: The number of runs of the baseline and of each ablation.
        only: The names of the ablations to run. The default is all.

    >>> [run.name for run in plan_runs("lite-paper", only=["fixed-student"])]
    ['baseline/seed-0', 'fixed-student/seed-0', 'baseline/seed-1', 'fixed-student/seed-1']
    """
    baseline = read_recipe(source, overrides, steps)
    ablations = _get_ablations(baseline)
    if unknown_names := [name for name in only if name not in ablations]:
        raise SoluneError(f"`only` {unknown_names[0]}: expected one of {', '.join(ablations)}")
    recipes = {BASELINE: baseline}
    for name, ablation_overrides in ablations.items():
        if name == BASELINE or (only and name not in only):
            continue
        recipe = apply_overrides(baseline, ablation_overrides)
        if recipe != baseline:
            recipes[name] = recipe
        elif only:
            raise SoluneError(f"`only` {name}: the recipe already has that setting")
    return [
        StudyRun(name, recipe.model_copy(update={"seed": baseline.seed + offset}))
        for offset in range(seeds)
        for name, recipe in recipes.items()
    ]


def _get_ablations(recipe: Recipe) -> dict[str, list[str]]:
    """Return the overrides of each ablation of `recipe`: those that its network declares, and those of the training."""
    network_ablations = {
        name: [f"network.{option}={json.dumps(value)}" for option, value in options.items()]
        for name, options in get_network_class(recipe.architecture).ablations.items()
    }
    has_several_pairs = all(stage.get_group_size(world_size=1) > 1 for stage in recipe.stages.values())
    return {
        BASELINE: [],
        **network_ablations,
        "no-self-supervision": ["loss.self_supervision.weight=0"],
        "smurf-weight-and-gamma": ["loss.self_supervision.weight=0.3", "loss.self_supervision.gamma=0.8"],
        "fixed-student": ["data.student.geometry=fixed"],
        "batch-mean-mask": ["loss.self_supervision.mask=batch-mean"],
        **({"cross-pair-mask": ["loss.self_supervision.mask=cross-pair"]} if has_several_pairs else {}),
        "full-image-warping": [f"data.crop.margin={_compute_warping_margin(recipe)}"],
    }


def _compute_warping_margin(recipe: Recipe) -> list[int]:
    """Return SMURF's margin, scaled down in proportion if a crop of `recipe` is narrower than the paper's."""
    scale = min(1, *(stage.data.crop.size[1] / PAPER_CROP_WIDTH for stage in recipe.stages.values()))
    return [MARGIN_MULTIPLE * round(margin * scale / MARGIN_MULTIPLE) for margin in SMURF_MARGIN]
