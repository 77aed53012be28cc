"""Ablation studies: the effect of each of the paper's design choices, relative to the variation over seeds."""

from solune.study.plan import StudyRun, plan_runs
from solune.study.runs import StudyResult, check_runs, run_study
from solune.study.table import tables

__all__ = ["StudyResult", "StudyRun", "check_runs", "plan_runs", "run_study", "tables"]
