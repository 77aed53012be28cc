"""The masks and loss terms against the outputs of the authors' implementation."""

import torch

from solune import losses
from tests.conformance import released


def test_outputs_match_the_reference(both_backends):
    expected = released.read_arrays("losses")
    frame1, frame2, forward, backward = (expected.pop(key)[None] for key in ("frame1", "frame2", "forward", "backward"))
    forward.requires_grad_()
    masks = {
        "visible_range_map": losses.range_map_visibility(forward, backward),
        "visible_forward_backward": losses.forward_backward_visibility(forward, backward),
        "consistency_0.003": losses.consistency(forward, backward, 0.003),
        "consistency_0.03": losses.consistency(forward, backward, 0.03),
    }
    terms = {
        "census": losses.census_loss(frame1, frame2, forward, masks["visible_range_map"]),
        "smoothness_1": losses.smoothness_loss(frame1, forward, 1),
        "smoothness_2": losses.smoothness_loss(frame1, forward, 2),
    }
    gradients = {f"{key}_gradient": torch.autograd.grad(term, forward)[0][0] for key, term in terms.items()}
    actual = {key: mask[0, 0] for key, mask in masks.items()} | terms | gradients

    assert actual.keys() == expected.keys()
    for key in expected:
        assert released.compute_relative_error(actual[key], expected[key]) < 1e-3, key
