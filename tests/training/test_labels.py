"""Frozen teachers, their pseudo-labels, and runs that use them."""

import os
import pickle
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import solune
from solune import SoluneError
from solune.data.samples import SampleGenerator
from solune.data.sources import open_source
from solune.formats.flow import read_flow
from solune.losses.labels import LabelSettings
from solune.networks import ARCHITECTURES, FlowNetwork
from solune.training import RunOptions, label_cache, read_recipe, train
from solune.training.preparation import build_initial_network
from solune.training.pseudo_labels import compute_three_frame_label, compute_two_frame_labels, fit_flow_inversion
from solune.training.step import TrainingPasses
from solune.weights import read_weights
from tests import layouts
from tests.training import tiny

LABELS_ONLY = {"photometric": {"measure": "none"}, "smoothness": {"weight": 0}, "self_supervision": {"weight": 0}}


@pytest.fixture(scope="module")
def lite():
    return solune.load("lite", "cpu", "fp32")


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """Two sequences of four frames."""
    root = layouts.write_sintel(tmp_path_factory.mktemp("data"), split="test", frames=4)
    return {"footage": str(root / "test/clean")}


def make_label_stage(**labels):
    data = {"sources": {"footage": 1}, "crop": {"size": (32, 32)}}
    labels = {"weight": 1, "frames": 3, "teacher": "lite", "fit_steps": 2} | labels
    return tiny.make_stage(2, batch=1, data=data, loss=LABELS_ONLY | {"labels": labels})


def test_two_frame_labels_are_bidirectional_and_invalid_where_data_is_missing(lite):
    first, second = (frame / np.float32(255) for frame in layouts.make_translating_frames(2, (48, 64), 0))
    first[10:20, 10:20] = np.nan
    forward, backward = compute_two_frame_labels(lite.predictor, (first, second), LabelSettings(size=(64, 96)))
    assert np.isnan(forward[10:20, 10:20]).all() and np.isnan(backward[10:18, 13:21]).all()
    assert np.isnan(forward[:, -1]).all()  # out of bounds
    for label, sign in ((forward, 1), (backward, -1)):
        assert np.nanmedian(sign * label, axis=(0, 1)) == pytest.approx(layouts.MOTION, abs=0.3)


def test_flow_inversion_fits_only_masked_pixels():
    previous = torch.tensor([-3.0, 1.0]).view(1, 2, 1, 1).repeat(1, 1, 16, 16)
    mask = torch.rand(1, 1, 16, 16, generator=torch.Generator().manual_seed(0)) < 0.3
    inverted = fit_flow_inversion(previous, torch.where(mask, -1.5 * previous, 50), mask, steps=200)
    assert (inverted + 1.5 * previous).norm(dim=1).median() < 0.1


def test_three_frame_label_corrects_the_teacher_where_the_next_frame_occludes_a_pixel():
    """A bar of 12 px moves right by 4 px per frame, over a static background."""

    def match(source, target, iterations):
        """Return the true flow, except that the pixels which the bar occludes get the bar's motion."""
        flow, left, shift = torch.zeros(1, 2, 16, 48), 12 + 4 * source, 4 * (target - source)
        flow[:, 0, :, left + min(shift, 0) : left + 12 + max(shift, 0)] = shift
        return flow

    frame_indices = iter(range(3))
    teacher = SimpleNamespace(device="cpu", encode=lambda image: next(frame_indices), match=match)
    label = compute_three_frame_label(teacher, np.zeros((3, 16, 48), np.uint8), LabelSettings(fit_steps=200))
    bar, occluded = np.s_[:, 16:28, 0], np.s_[:, 28:32, 0]
    assert (label[bar] == 4).all() and np.abs(label[occluded]).mean() < 2  # the teacher has an error of 4 there


def test_interrupted_labeling_resumes_and_gives_identical_weights(footage, tmp_path, monkeypatch):
    recipe, calls = tiny.make_recipe(stages={"only": make_label_stage()}), []
    uninterrupted = train(recipe, tmp_path / "uninterrupted", RunOptions(footage))

    def count_calls(*arguments):
        calls.append(1)
        if len(calls) == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return compute_three_frame_label(*arguments)

    monkeypatch.setattr(label_cache, "compute_three_frame_label", count_calls)
    run, messages = tmp_path / "run", []
    with pytest.raises(KeyboardInterrupt):
        train(recipe, run, RunOptions(footage, on_message=messages.append))
    assert "stopped after 3 of 4 labels" in messages[-1]
    with pytest.raises(SoluneError, match="labels that differ in their fit_steps"):
        train(tiny.make_recipe(stages={"only": make_label_stage(fit_steps=3)}), run, RunOptions(footage))
    assert train(recipe, run, RunOptions(footage)).read_bytes() == uninterrupted.read_bytes() and len(calls) == 4
    files = sorted(run.glob("labels/stage-1/footage/*.png"))
    assert [file.name for file in files] == [f"00000{pair}_forward.png" for pair in (1, 2, 4, 5)]  # not across scenes
    assert np.nanmedian(read_flow(files[0]), axis=(0, 1)) == pytest.approx(layouts.MOTION, abs=0.3)


def test_labeled_pairs_survive_pickling(footage, lite, tmp_path):
    source = open_source("footage", footage)
    cache = label_cache.LabelCache(tmp_path, source, LabelSettings(frames=3, fit_steps=1))
    cache.write_missing_labels(lite.predictor, "hash", on_message=lambda text: None, is_stop_requested=lambda: False)
    labeled = pickle.loads(pickle.dumps(cache.get_labeled_pairs()))
    assert labeled.count == 4 and np.array_equal(labeled[2], source[4])
    np.testing.assert_array_equal(labeled.labels(2), [read_flow(tmp_path / "000004_forward.png")])


def test_earlier_stage_teacher_survives_resuming(footage, tmp_path):
    slow = tiny.make_stage(2, batch=1, loss={"slow_motion": {"weight": 1, "teacher": "stage:first"}})
    stages = {"first": tiny.make_stage(1, batch=1), "second": make_label_stage(teacher=None, frames=2), "third": slow}
    recipe = tiny.make_recipe(stages=stages)
    uninterrupted = train(recipe, tmp_path / "uninterrupted", RunOptions(footage))
    tiny.train_until_crash(recipe, tmp_path / "run", 4, RunOptions(footage, checkpoint_every=1))
    assert train(recipe, tmp_path / "run", RunOptions(footage)).read_bytes() == uninterrupted.read_bytes()
    (frozen,) = (tmp_path / "run/teachers").iterdir()
    first = train(tiny.make_recipe(stages={"first": stages["first"]}), tmp_path / "first")
    torch.testing.assert_close(*(read_weights(path)[0].state_dict() for path in (frozen, first)), rtol=0, atol=0)


class DropoutNetwork(FlowNetwork):
    architecture = "dropout"

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.5), nn.Conv2d(6, 2, 3, padding=1))

    def estimate(self, frame1, frame2):
        return self.layers(torch.cat([frame1, frame2], dim=1))


def test_dropout_resumes_bit_for_bit(tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "dropout", DropoutNetwork)
    recipe = tiny.make_recipe("dropout")
    uninterrupted = train(recipe, tmp_path / "uninterrupted")
    torch.rand(1)
    tiny.train_until_crash(recipe, tmp_path / "run", 2)
    assert train(recipe, tmp_path / "run").read_bytes() == uninterrupted.read_bytes()


def test_uflow_masks_no_occlusion_in_its_first_thousand_steps():
    overrides = ["data.sources={scenes=1}", "data.scenes.size=[32,32]", "data.crop.size=[32,32]", "data.student.cut=4"]
    stage = read_recipe("uflow-chairs", overrides).stages["uflow"]
    passes = TrainingPasses(build_initial_network(tiny.make_recipe())[0], stage, "fp32")
    batch = SampleGenerator(stage.data, {}, 0, 0).make_group(range(1), 1, student=False)
    assert passes.set_progress(0) == passes.set_progress(999 / stage.steps) != passes.set_progress(1000 / stage.steps)
    before, after = (passes(batch, step / stage.steps)[0]["visible"] for step in (999, 1000))
    assert after < before
