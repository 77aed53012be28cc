import pytest

from solune import SoluneError
from solune.study import check_runs, plan_runs
from solune.training.recipe_files import diff_recipes

CHANGED_KEYS = {
    "baseline": [],
    "bilinear-upsampling": ["upsampling"],
    "no-self-supervision": ["weight"],
    "smurf-weight-and-gamma": ["weight", "gamma"],
    "fixed-student": ["geometry"],
    "batch-mean-mask": ["mask"],
    "cross-pair-mask": ["mask"],
    "full-image-warping": ["margin"],
}


@pytest.mark.parametrize("recipe", ["lite-paper", "muun-raft-chairs"])
def test_each_run_differs_from_its_baseline_in_one_ablation(recipe):
    runs = plan_runs(recipe, steps=50)
    assert [run.name for run in runs] == [f"{ablation}/seed-{seed}" for seed in (0, 1) for ablation in CHANGED_KEYS]
    for run in runs:
        actual = diff_recipes(runs[len(CHANGED_KEYS) * run.recipe.seed].recipe, run.recipe)
        assert [text.split()[0].split(".")[-1] for text in actual] == CHANGED_KEYS[run.ablation]
        assert run.recipe.steps == 50


def test_ablation_applies_to_every_stage():
    _, run = plan_runs("muun-raft-kitti", seeds=1, only=["full-image-warping"])
    assert [stage.data.crop.margin for stage in run.recipe.stages.values()] == [(100, 200)] * 2


def test_ablation_without_effect_is_omitted():
    runs = plan_runs("sun-raft-chairs", ["loss.self_supervision.mask=batch-mean"])
    assert CHANGED_KEYS.keys() - {run.ablation for run in runs} == {"bilinear-upsampling", "batch-mean-mask"}


def test_cross_pair_mask_is_omitted_for_groups_of_one_pair():
    assert "cross-pair-mask" not in {run.ablation for run in plan_runs("uflow-chairs")}


def test_unknown_ablation_is_rejected_with_the_valid_names():
    with pytest.raises(SoluneError, match="expected one of baseline, bilinear-upsampling"):
        plan_runs("lite-paper", only=["bilinear"])


def test_study_without_evaluation_data_is_rejected():
    with pytest.raises(SoluneError, match="--evaluate"):
        check_runs(plan_runs("sun-raft-chairs", seeds=1, only=["baseline"]), [])
