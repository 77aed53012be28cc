import os
import signal

import cv2
import numpy as np
import pytest
import tifffile
import torch

import solune
from solune.adaptation.pseudo_labels import PseudoLabeler
from solune.adaptation.selection import HoldoutPair
from solune.adaptation.validation import Comparison, HoldoutPrediction, compare_predictions, predict_holdout
from solune.cli import main
from solune.networks import build
from solune.training.watchdog import CollapseError
from solune.weights import WeightsInfo, read_weights, save_weights
from tests import layouts

FAST_OVERRIDES = ["batch=2", "optimizer.learning_rate=5e-4"]  # so that a few steps have an effect


@pytest.fixture
def frames(tmp_path):
    for index, frame in enumerate(layouts.make_translating_frames(3, (64, 96), 0)):
        layouts.write_array(tmp_path / f"frames/{index}.png", frame)
    return tmp_path / "frames"


@pytest.fixture
def biased(tmp_path):
    """The bundled weights, with a bias that adaptation can remove."""
    network, _ = read_weights("lite")
    network.update.head.bias.data[-3:-1] += 0.3
    save_weights(tmp_path / "biased.safetensors", network, WeightsInfo("lite", training_data="old", licence="CC BY-NC"))
    return tmp_path / "biased.safetensors"


def compute_true_error(weights, frames):
    flow = solune.load(weights)(frames / "0.png", frames / "1.png").flow
    return np.linalg.norm(flow - layouts.MOTION, axis=-1).mean()


def test_adaptation_lowers_the_true_error_and_inherits_the_license(frames, biased, tmp_path):
    result = solune.adapt(frames, tmp_path / "mine.safetensors", steps=30, weights=biased, overrides=FAST_OVERRIDES)
    assert result.improved and result.verdict.score < 1 and cv2.imread(str(result.picture)).any()
    assert compute_true_error(result.weights, frames) < 0.7 * compute_true_error(biased, frames)
    info = read_weights(result.weights)[1]
    teacher = read_weights("pro")[1]
    assert info.licence == f"CC BY-NC; {teacher.licence}" and str(tmp_path) not in info.recipe
    assert info.training_data == f"old; {teacher.training_data}; the user's footage"
    assert result.verdict.distance[1] < 0.7 * result.verdict.distance[0]


def test_teacher_is_rejected_if_worse_than_the_initial_weights(frames, tmp_path):
    network, info = read_weights("lite")
    network.update.head.bias.data[-3:-1] += 5
    save_weights(tmp_path / "poor.safetensors", network, info)
    pair = tuple(cv2.imread(str(frames / f"{n}.png")) for n in range(2))
    holdout = [HoldoutPair(*pair, np.s_[:, :])]
    student = predict_holdout(solune.load(), holdout)
    assert PseudoLabeler(solune.load(tmp_path / "poor.safetensors"), [pair]).evaluate_teacher(holdout, student) is None
    assert PseudoLabeler(solune.load("pro"), [pair]).evaluate_teacher(holdout, student) is not None


def test_unlabeled_pairs_get_nan_labels():
    pair = tuple(layouts.make_translating_frames(2, (48, 64), 0))
    labeler = PseudoLabeler(solune.load(), [pair, pair])
    labeler.label_pairs(max_count=2, should_stop=lambda: bool(labeler.labels))
    medians = np.median(labeler.get_labels(0), axis=(1, 2))
    np.testing.assert_allclose(medians, [layouts.MOTION, np.negative(layouts.MOTION)], atol=0.1)
    assert np.isnan(labeler.get_labels(1)).all() and np.shape(labeler.get_labels(1)) == (2, 48, 64, 2)


def test_larger_teacher_distance_is_never_an_improvement():
    lower_errors = {"census": (1, 0.9), "difference": (1, 0.9), "full_frame_difference": (1, 0.9)}
    assert (
        Comparison(**lower_errors).is_improvement and not Comparison(**lower_errors, distance=(1, 1.01)).is_improvement
    )
    equal_errors = dict.fromkeys(lower_errors, (1, 1))
    assert (
        Comparison(**equal_errors, distance=(1, 0.9)).is_improvement
        and not Comparison(**equal_errors, distance=(1, 0.99)).is_improvement
    )


@pytest.mark.parametrize("weights", ["fast", "lite", "pro"])
def test_bundled_weights_adapt_and_keep_their_options(weights, tmp_path):
    clip = layouts.make_translating_frames(2, (64, 96), 0)
    result = solune.adapt(clip, tmp_path / "m.safetensors", steps=1, weights=weights, overrides=["batch=1"])
    assert result.verdict.score != 1 and read_weights(result.weights)[0].options == read_weights(weights)[0].options


def test_scenes_can_be_mixed_with_labeled_footage(frames, tmp_path):
    overrides = ["batch=4", "data.sources={footage=1, scenes=1}"]
    result = solune.adapt(frames, tmp_path / "m.safetensors", steps=1, overrides=overrides)
    assert result.verdict.score != 1


def test_comparison_ranks_weights_like_the_true_error(frames, biased):
    holdout = [HoldoutPair(*(cv2.imread(str(frames / f"{n}.png")) for n in range(2)), np.s_[:, :])]
    lite_predictions, biased_predictions = (
        predict_holdout(solune.load(weights), holdout) for weights in ("lite", biased)
    )
    assert (
        compute_true_error("lite", frames) < compute_true_error(biased, frames)
        and compare_predictions(biased_predictions, lite_predictions, holdout).is_improvement
    )
    assert (
        not compare_predictions(lite_predictions, biased_predictions, holdout).is_improvement
        and not compare_predictions(lite_predictions, lite_predictions, holdout).is_improvement
    )


def test_initial_weights_are_written_if_nothing_improves(frames, tmp_path, capsys):
    output = tmp_path / "mine.safetensors"
    settings = [f"--set={setting}" for setting in (*FAST_OVERRIDES, "optimizer.learning_rate=1e-9")]
    assert main(["adapt", str(frames), "-o", str(output), "--steps", "1", *settings]) == 0
    assert "did not help" in capsys.readouterr().out
    torch.testing.assert_close(*(read_weights(weights)[0].state_dict() for weights in (output, "lite")), rtol=0, atol=0)


@pytest.mark.parametrize("steps", [1, 3])
def test_collapse_raises_and_writes_nothing(steps, frames, tmp_path):
    with pytest.raises(CollapseError, match="no weights were written"):
        solune.adapt(
            frames, tmp_path / "m.safetensors", steps=steps, overrides=[*FAST_OVERRIDES, "optimizer.learning_rate=100"]
        )
    assert list(tmp_path.iterdir()) == [frames]


def test_out_of_bounds_flow_has_no_comparison():
    errors = np.ones((2, 10, 10), np.float32)
    holdout, out_of_bounds = [HoldoutPair(errors[0], errors[0], np.s_[:, :])], np.full_like(errors, np.nan)
    assert compare_predictions(HoldoutPrediction([errors], []), HoldoutPrediction([out_of_bounds], []), holdout) is None
    out_of_bounds[:, 0, 0] = 0.1
    assert compare_predictions(HoldoutPrediction([errors], []), HoldoutPrediction([out_of_bounds], []), holdout) is None


def test_masked_and_missing_pixels_do_not_affect_the_result(biased, tmp_path):
    mask, results = np.zeros((64, 96), bool), []
    mask[20:40, 30:90] = True
    for name, fill, options in (("masked", 0.5, {"mask": mask}), ("nan", np.nan, {}), ("filled", -9999, {})):
        stack = np.float32(layouts.make_translating_frames(2, (64, 96), 0))[..., 0]
        stack[:, mask] = fill
        tifffile.imwrite(tmp_path / f"{name}.tif", stack, photometric="minisblack")
        paths = (tmp_path / f"{name}.tif", tmp_path / f"{name}.safetensors")
        results.append(solune.adapt(*paths, steps=1, weights=biased, overrides=FAST_OVERRIDES, **options).verdict)
    assert results[0] == results[1] == results[2] and np.isfinite(results).all() and results[0].score != 1


@pytest.mark.parametrize("name", ["m.safetensors", "m.before-after.png"])
def test_existing_output_is_replaced_only_with_overwrite(name, frames, tmp_path, capsys):
    (tmp_path / name).write_bytes(b"existing")
    command = ["adapt", str(frames), "-o", str(tmp_path / "m.safetensors"), "--steps=1", "--set=loss.labels.weight=0"]
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == b"existing"
    assert main([*command, "--overwrite"]) == 0 and (tmp_path / name).read_bytes() != b"existing"
    assert {path.name for path in tmp_path.iterdir()} == {"frames", "m.safetensors", "m.before-after.png"}


def test_arrays_and_a_loaded_estimator_are_accepted_and_not_modified(biased, tmp_path):
    estimator, clip = solune.load(biased), layouts.make_translating_frames(2, (64, 96), 0)
    before = estimator(*clip).flow
    result = solune.adapt(clip, tmp_path / "m.safetensors", steps=2, weights=estimator, overrides=FAST_OVERRIDES)
    assert result.verdict.score != 1 and np.array_equal(estimator(*clip).flow, before)


def test_sigint_writes_the_best_weights_so_far(frames, biased, tmp_path):
    def on_progress(percentage, total):
        if percentage == 15:
            os.kill(os.getpid(), signal.SIGINT)

    result = solune.adapt(
        frames, tmp_path / "m.safetensors", steps=100, weights=biased, overrides=FAST_OVERRIDES, on_progress=on_progress
    )
    assert result.interrupted and result.steps == 16
    assert compute_true_error(result.weights, frames) < compute_true_error(biased, frames)


def test_time_budget_works_with_sun_raft_weights(frames, tmp_path):
    save_weights(tmp_path / "sun.safetensors", build("sun-raft"), WeightsInfo("sun-raft"))
    result = solune.adapt(
        [frames / "0.png", frames / "1.png"],
        tmp_path / "m.safetensors",
        minutes=1e-4,
        weights=tmp_path / "sun.safetensors",
    )
    # The deadline passed before the first step, which is always run.
    assert result.steps == 1 and read_weights(result.weights)[1].architecture == "sun-raft"


def test_invalid_arguments_are_rejected_without_data_loss(frames, biased, tmp_path):
    before, output = biased.read_bytes(), tmp_path / "mine.safetensors"
    for name, frame in zip("ab", layouts.make_translating_frames(2, (5, 9), 0), strict=True):
        layouts.write_array(tmp_path / f"{name}.png", frame)
    for arguments, message in [
        ({"output": biased, "weights": biased, "overwrite": True}, "is an input"),
        ({"footage": [tmp_path / "a.png", tmp_path / "b.png"]}, "at least 32 px, got 5×9"),
        ({"output": tmp_path / "mine.pt"}, "ends in .safetensors"),
        ({"minutes": float("nan")}, "expected a positive"),
        ({"steps": 0}, "expected a positive"),
        ({"steps": 5, "minutes": 5}, "give one of them"),
        ({"overrides": ["steps=5"]}, "use `steps`"),
        ({"overrides": ["stages.adapt.steps=5"]}, "use `steps`"),
        ({"overrides": ["network.width=8"]}, "`weights`"),
        ({"overrides": ["data.sources={chairs=1}"]}, "trains on footage"),
        ({"overrides": ["loss.labels.frames=3"]}, "takes no frames or size"),
        ({"mask": np.zeros((8, 8))}, "mask: is 8×8"),
        ({"mask": np.ones((64, 96))}, "no pair has data"),
        ({"footage": [frames / "0.png", frames / "0.png"]}, "identical|single"),
    ]:
        with pytest.raises(solune.SoluneError, match=message):
            solune.adapt(**{"footage": frames, "output": output} | arguments)
    assert biased.read_bytes() == before and not output.exists()
