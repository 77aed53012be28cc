import cv2
import numpy as np
import pytest
import torch

from solune.data.samples import SampleGenerator
from solune.data.scenes import get_pixel_grid
from solune.data.surfaces import draw_speckles
from solune.losses.slow_motion import SlowMotionSettings, compute_slow_motion_term, extrapolate_teacher_flow
from solune.losses.teacher_refinement import refine_within_edges
from solune.networks import Prediction
from solune.ops.sampling import warp
from solune.training.motion_blur import apply_motion_blur
from solune.training.preparation import build_initial_network
from solune.training.step import TrainingPasses
from tests import layouts
from tests.training import tiny

SIZE = (48, 64)
SHORT_INTERVAL = torch.tensor([0.25])


def make_constant_flow(u, v, size=SIZE):
    return torch.tensor([u, v], dtype=torch.float32).view(1, 2, 1, 1).expand(2, 2, *size)


@pytest.fixture
def frames():
    return (
        torch.tensor(layouts.make_translating_frames(1, SIZE, 0)[0] / 255)
        .float()
        .permute(2, 0, 1)
        .expand(2, 3, *SIZE)
        .clone()
    )


def test_correct_teacher_flow_is_extrapolated_in_textureless_regions(frames):
    frames[..., 10:40, 10:50] = 0.7
    short_flow = torch.stack([make_constant_flow(2, 0)[0], make_constant_flow(-2, 0)[0]])
    actual = extrapolate_teacher_flow(frames, warp(frames, -short_flow), short_flow, SHORT_INTERVAL)
    torch.testing.assert_close(actual[..., 8:-8], 4 * short_flow[..., 8:-8])


def test_teacher_bias_is_removed_in_textureless_frames():
    black = torch.zeros(2, 3, *SIZE)
    assert not extrapolate_teacher_flow(black, black, make_constant_flow(-30, 9), SHORT_INTERVAL).any()


def test_teacher_flow_is_zeroed_if_zero_flow_has_lower_error(frames):
    assert not extrapolate_teacher_flow(frames, frames, make_constant_flow(0.3, 0), SHORT_INTERVAL).any()
    assert not extrapolate_teacher_flow(
        frames, warp(frames, make_constant_flow(-0.5, 0)), make_constant_flow(0, 9), SHORT_INTERVAL
    ).any()


def test_teacher_flow_is_zeroed_in_static_regions(frames):
    nearby = warp(frames, make_constant_flow(-2, 0))
    nearby[..., :16, :] = frames[..., :16, :]
    actual = extrapolate_teacher_flow(frames, nearby, make_constant_flow(2, 0), SHORT_INTERVAL)
    assert not actual[..., :11, :].any() and (actual[:, 0, 21:, :-8] == 8).all()


@pytest.mark.parametrize("seed", range(3))
def test_refinement_recovers_the_motion_and_boundaries_of_a_thin_object(seed):
    rng = np.random.default_rng(seed)
    grid, bar = get_pixel_grid(SIZE), np.s_[:, 28:36]
    first, second = draw_speckles(rng, 0, [grid + np.float32((1, 0)), grid])
    on_bar = draw_speckles(rng, 1, [grid + np.float32((0, 2)), grid])
    first[bar], second[bar] = (view[bar] for view in on_bar)
    ground_truth = np.tile(np.float32((1, 0)), (*SIZE, 1))
    ground_truth[bar] = (0, 2)
    estimate = cv2.GaussianBlur(ground_truth, (0, 0), 1.5) + np.float32(
        0.15
    )  # blurred and biased, like a network's flow
    first, second, estimate, ground_truth = (
        torch.tensor(image).permute(2, 0, 1)[None] for image in (first, second, estimate, ground_truth)
    )
    refined = refine_within_edges(first, second, estimate)
    assert (refined - ground_truth).norm(dim=1).mean() < 0.25 * (estimate - ground_truth).norm(dim=1).mean()


def test_refinement_preserves_affine_flow_without_inliers():
    first, second = torch.zeros(1, 3, *SIZE), torch.ones(1, 3, *SIZE)
    torch.testing.assert_close(
        refine_within_edges(first, second, make_constant_flow(3, -1)[:1]),
        make_constant_flow(3, -1)[:1],
        atol=1e-2,
        rtol=0,
    )


def test_slow_motion_term_uses_the_pixels_of_each_estimate():
    estimates = [make_constant_flow(4, 0, (24, 32)), make_constant_flow(8, 3)]
    term = compute_slow_motion_term(
        Prediction(estimates, estimates[0]), make_constant_flow(8, 0), SHORT_INTERVAL, SlowMotionSettings(), 0.5
    )
    tolerance = 0.1 / 0.25
    assert term.item() == pytest.approx(0.5 * tolerance + (3**2 + tolerance**2) ** 0.5)


def test_frozen_teacher_flow_is_independent_of_the_student():
    flows = []
    for seed in (0, 1):
        recipe = tiny.make_recipe(
            stages={"only": tiny.make_stage(loss={"slow_motion": {"weight": 1, "teacher": "lite"}})}
        )
        network, stage = build_initial_network(recipe.model_copy(update={"seed": seed}))[0], recipe.stages["only"]
        passes = TrainingPasses(network, stage, "fp32")
        batch = SampleGenerator(stage.data, {}, 0, 0).make_group(range(1), 1, True, True)
        flows.append(passes._compute_slow_motion_flow(batch))
    assert torch.equal(*flows) and flows[0].abs().mean() > 0.1


def test_motion_blur_length_matches_the_exposure():
    dot = torch.zeros(2, 3, *SIZE)
    dot[..., 24, 32] = 1
    blurred = apply_motion_blur(dot, make_constant_flow(54, 0), shutter=torch.tensor([0.5, 0]))
    assert blurred[0, 0, 24, 19:46].tolist() == pytest.approx([1 / 27] * 27, abs=1e-4)
    torch.testing.assert_close(blurred[1], dot[1])
