"""The terms of UFlow, DDFlow and multi-frame SMURF, against closed-form values."""

import pytest
import torch
import torch.nn.functional as F

from solune.losses.labels import LabelSettings, compute_label_loss
from solune.losses.masks import forward_backward_visibility
from solune.losses.photometric import (
    PhotometricLevel,
    PhotometricSettings,
    SmoothnessSettings,
    compute_photometric_terms,
)
from solune.losses.pyramid import downsample_estimates
from solune.losses.terms import smoothness_loss
from solune.networks import Prediction
from solune.ops.sampling import to_grayscale


def make_constant_flow(*vectors, size=(8, 8)):
    return torch.tensor(vectors, dtype=torch.float32)[..., None, None].repeat(1, 1, *size)


def make_level(frames, **smoothness):
    return PhotometricLevel(
        frames, to_grayscale(frames), torch.zeros(len(frames), 4), None, SmoothnessSettings(**smoothness)
    )


def compute_penalty(distance):
    return (distance + 0.01) ** 0.4


def test_brightness_loss_has_no_mask_and_zero_padding():
    settings = PhotometricSettings(measure="brightness", outside="zeros", only_inside=False)
    terms = compute_photometric_terms(
        [make_constant_flow((2, 0), (0, 0))], make_level(torch.full((2, 3, 8, 8), 0.5)), "none", 1, settings
    )
    forward, backward = 6 / 8 * compute_penalty(0) + 2 / 8 * compute_penalty(0.5), compute_penalty(0)
    assert terms.photometric.item() == pytest.approx(forward + backward, rel=1e-4) and terms.visible.all()


def test_only_short_vectors_are_visible_out_of_bounds_without_only_inside():
    for length, visible in ((0.5, 1), (2, 0)):
        flow = make_constant_flow((length, 0))
        assert forward_backward_visibility(flow, -flow, only_inside=False)[0, 0, 0, -1] == visible
        assert forward_backward_visibility(flow, -flow)[0, 0, 0, -1] == 0


def test_level_2_smoothness_uses_the_native_flow_and_pooled_frames():
    generator = torch.Generator().manual_seed(0)
    frames, native = 0.1 * torch.rand(2, 3, 16, 16, generator=generator), torch.randn(2, 2, 4, 4, generator=generator)
    prediction = Prediction([torch.zeros(2, 2, 16, 16)], native, before_upsampling=native)
    coarse = downsample_estimates(2, prediction, frames)
    terms = compute_photometric_terms(
        prediction.estimates, make_level(frames, level=2), "range-map", 1, smoothness_estimates=coarse
    )
    torch.testing.assert_close(terms.smoothness, 2 * smoothness_loss(F.avg_pool2d(frames, 4), native, order=1))


def test_l1_is_a_mean_over_all_pixels_without_invalid_and_very_long_labels():
    labels = make_constant_flow((3, -1, 1), (5, 5, 0), (400, 0, 1))
    estimates = [torch.zeros(3, 2, 4, 4), torch.zeros(3, 2, 8, 8)]
    assert compute_label_loss(estimates[1:], labels, LabelSettings()).item() == pytest.approx((3 + 1) / 6)
    assert compute_label_loss(estimates, labels[:2], LabelSettings()).item() == pytest.approx(0.8 * 0.5 + 1)


def test_distillation_applies_where_the_label_is_valid_and_the_student_is_occluded():
    student = make_constant_flow((2, 0), (-2, 0))  # consistent, so only the two out-of-bounds columns are occluded
    labels = make_constant_flow((3, 0, 1), (-2, 4, 1))
    labels[0, 0, :, :6] = 99  # visible for the student
    labels[1, :, :4] = torch.tensor([99, 99, 0]).view(3, 1, 1)  # invalid labels
    term = compute_label_loss([student], labels, LabelSettings(form="distillation"))
    assert term.item() == pytest.approx(
        (compute_penalty(1) + compute_penalty(0) + compute_penalty(0) + compute_penalty(4)) / 2, rel=1e-4
    )
