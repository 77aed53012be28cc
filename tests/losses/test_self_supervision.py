"""The self-supervision masks, on constant flows with closed-form values."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from solune.losses.self_supervision import SelfSupervisionSettings, TeacherTarget, compute_self_supervision_term

HEIGHT, WIDTH = 30, 40
SIGMA = 0.03 * math.hypot(HEIGHT, WIDTH)  # of the student's consistency, in px


def compute_mean_mask(mask, forward_shifts):
    """Return the mean weight for a student whose two directions are consistent horizontal shifts."""
    student = torch.zeros(2 * len(forward_shifts), 2, HEIGHT, WIDTH)
    student[:, 0] = torch.tensor([*forward_shifts, *(-shift for shift in forward_shifts)]).view(-1, 1, 1)
    teacher = TeacherTarget(student + torch.tensor([0, 1]).view(1, 2, 1, 1), torch.ones_like(student[:, :1]))
    return compute_self_supervision_term([student], teacher, SelfSupervisionSettings(mask=mask)).item()


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=4))
def test_cross_pair_mask_compares_each_flow_with_the_next_pair_in_the_same_direction(shifts):
    in_bounds = [1 - abs(shift) / WIDTH for shift in shifts]
    sums = [shift + other for shift, other in zip(shifts, shifts[1:] + shifts[:1], strict=True)]
    consistencies = [
        fraction * math.exp(-((total / SIGMA) ** 2)) for fraction, total in zip(in_bounds, sums, strict=True)
    ]
    assert compute_mean_mask("cross-pair", shifts) == pytest.approx(1 - sum(consistencies) / len(shifts), abs=1e-4)
    assert compute_mean_mask("batch-mean", shifts) == pytest.approx(1 - sum(in_bounds) / len(shifts), abs=1e-4)
