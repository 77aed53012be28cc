import pytest
import torch

from solune.losses.photometric import PhotometricLevel, SmoothnessSettings, compute_photometric_terms
from solune.losses.self_supervision import SelfSupervisionSettings, compute_self_supervision_term, make_teacher_target
from solune.losses.slow_motion import SlowMotionSettings, compute_slow_motion_term
from solune.networks import Prediction
from solune.ops.sampling import to_grayscale

SIZE = (24, 32)


def make_bidirectional_flow(u):
    return torch.tensor([[u, 0.0], [-u, 0.0]]).view(2, 2, 1, 1).repeat(1, 1, *SIZE)


def test_margin_targets_exclude_padding():
    window = torch.zeros(2, 1, SIZE[0], SIZE[1] + 16)
    bounds = torch.tensor([[0.0, 0, 42, 23]] * 2)  # the right margin of 8 px has 5 px of padding
    level = PhotometricLevel(torch.zeros(2, 3, *SIZE), window, bounds, None, SmoothnessSettings())
    rightwards, leftwards = level.find_targets_in_margin(make_bidirectional_flow(5))[:, 0, 0]
    assert rightwards.nonzero().flatten().tolist() == [27, 28, 29]
    assert leftwards.nonzero().flatten().tolist() == [0, 1, 2, 3, 4]


def compute_term(name, flow, missing):
    if name == "slow_motion":
        return compute_slow_motion_term(
            Prediction([flow], flow), make_bidirectional_flow(4), torch.ones(1), SlowMotionSettings(), 1, missing
        )
    if name in ("none", "teacher", "batch-mean"):
        settings = SelfSupervisionSettings(mask=name)
        return compute_self_supervision_term(
            [flow], make_teacher_target(make_bidirectional_flow(4), settings, missing), settings
        )
    frames = torch.rand(2, 3, *SIZE, generator=torch.Generator().manual_seed(0))
    level = PhotometricLevel(
        frames, to_grayscale(frames), torch.zeros(2, 4), missing, SmoothnessSettings(order=2, edge_sharpness=0)
    )
    return getattr(compute_photometric_terms([flow], level, "range-map", 1), name)


@pytest.mark.parametrize("name", ["photometric", "smoothness", "slow_motion", "none", "teacher", "batch-mean"])
def test_no_term_has_a_gradient_where_either_end_of_a_vector_is_missing(name):
    missing = torch.zeros(2, 1, *SIZE)
    missing[0, :, :, 8:24] = 1  # in the first frame only
    flow = make_bidirectional_flow(4) + 0.2 * torch.rand(2, 2, *SIZE, generator=torch.Generator().manual_seed(1))
    flow.requires_grad_()
    unmasked, masked = (torch.autograd.grad(compute_term(name, flow, mask), flow)[0].abs() for mask in (None, missing))
    radius = 3 if name == "photometric" else 0  # of the census window
    sources, targets = (0, ..., slice(8 + radius, 24 - radius)), (1, ..., slice(13 + radius, 27 - radius))
    for region in [sources] if name == "smoothness" else [sources, targets]:
        assert unmasked[region].max() > 1e-8 and masked[region].max() < 1e-4 * unmasked[region].max()
    assert masked.any() and compute_term(name, flow, 0 * missing) == compute_term(name, flow, None)
