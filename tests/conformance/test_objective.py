"""The totals over all estimates, and whole training steps, against the authors' implementation."""

import json

import pytest
import torch

from solune.data.samples import Batch
from solune.losses.photometric import PhotometricLevel, SmoothnessSettings, compute_photometric_terms
from solune.losses.self_supervision import SelfSupervisionSettings, TeacherTarget, compute_self_supervision_term
from solune.ops.sampling import to_grayscale
from solune.training import read_recipe
from solune.training.step import TrainingPasses
from solune.weights import import_state_dict
from tests.conformance import released


def make_unaugmented_batch(frame1, frame2):
    frames = torch.stack([frame1, frame2])
    window = to_grayscale(frames.flatten(0, 1)).unflatten(0, (2, -1))
    return Batch(frames, frames, window, torch.zeros(len(frame1), 4), torch.empty(0), *[torch.empty(0)] * 5)


def test_sequence_totals(both_backends):
    expected = released.read_arrays("sequence")
    estimates = list(expected.pop("estimates"))
    frames = torch.cat([expected.pop("frames1"), expected.pop("frames2")])
    level = PhotometricLevel(frames, to_grayscale(frames), torch.zeros(len(frames), 4), None, SmoothnessSettings())
    teacher = TeacherTarget(expected.pop("teacher"), expected.pop("teacher_mask"))
    census, smoothness, _ = compute_photometric_terms(estimates, level, "range-map", gamma=0.8)
    actual = {"census": census, "smoothness": smoothness}
    for key, mask in (("self_supervision", "own"), ("self_supervision_batch_mean", "batch-mean")):
        actual[key] = compute_self_supervision_term(estimates, teacher, SelfSupervisionSettings(mask=mask))

    assert actual.keys() == expected.keys()
    for key in expected:
        assert actual[key].item() == pytest.approx(expected[key].item(), rel=1e-4), key


def assert_step_matches(network, stage, batch, progress, expected):
    metrics, _ = TrainingPasses(network.train(), stage, "fp32")(batch, progress)
    actual = {"total": metrics["loss"].item(), "photometric": metrics["census"].item()}
    for name, weight in stage.loss.get_weights(progress).items():
        if weight:
            actual[f"weighted_{name}"] = weight * metrics[name].item()
    expected_norms = expected.pop("gradient_norms")
    assert actual == pytest.approx(expected, rel=1e-3)
    norms = {name: weight.grad.norm().item() for name, weight in network.named_parameters() if weight.ndim == 4}
    expected_norms = {released.convert_key(key, network.architecture): norm for key, norm in expected_norms.items()}
    assert norms == pytest.approx(expected_norms, rel=0.05)


def read_reference_step(architecture):
    return json.loads((released.REFERENCE_DIRECTORY / f"{architecture}.step.json").read_text())


@pytest.mark.parametrize("architecture", ["muun-raft", "sun-raft"])
def test_chairs_step_matches_the_reference(architecture):
    expected, stage = read_reference_step(architecture), read_recipe(f"{architecture}-chairs").stages["chairs"]
    batch = make_unaugmented_batch(*released.read_frames())
    assert_step_matches(released.build_network(architecture), stage, batch, 0, expected.get("chairs", expected))


def test_sun_raft_kitti_step_matches_the_reference():
    """The reference is from one GPU, where the release's mask is "batch-mean"."""
    stage = read_recipe("sun-raft-kitti", ["loss.self_supervision.mask=batch-mean"]).stages["kitti"]
    state = released.make_state_dict("sun-raft")
    # A smaller flow, because the untrained one is so inconsistent that every pixel would be masked.
    state |= {key: 0.005 * tensor for key, tensor in state.items() if "flow_head.conv2" in key}
    frame1, frame2 = released.read_frames()
    student, zoom = torch.stack([frame1, frame2, frame2, frame1]), torch.full((1, 2), 2.0)
    batch = make_unaugmented_batch(frame1, frame2)._replace(student=student, zoom=zoom)
    assert_step_matches(import_state_dict(state), stage, batch, 1, read_reference_step("sun-raft")["kitti"])
