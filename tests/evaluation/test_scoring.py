import json
from importlib import import_module

import numpy as np
import pytest
import torch

from solune import SoluneError, load
from solune.data.datasets import open_dataset
from solune.evaluation import evaluate
from tests import layouts
from tests.evaluation.fakes import make_constant_estimator


@pytest.mark.parametrize("name", ["chairs", "kitti2015", "kitti2012", "middlebury", "folder"])
def test_known_error_is_measured_at_every_iteration(tmp_path, name):
    write = layouts.write_pair_directories if name == "folder" else getattr(layouts, f"write_{name.rstrip('0125')}")
    root = write(tmp_path, (30, 43), **({"year": 2012} if name == "kitti2012" else {}))
    report = evaluate(make_constant_estimator((8.0, -4.0), iterations=(4,)), open_dataset(name, root), curve=True)
    length = np.hypot(*layouts.MOTION)
    assert report.summary() == pytest.approx({"epe": 3 * length, "fl": 100, "1px": 100, "wauc": 0})
    [curve] = json.loads(report.to_json())["parts"][name]["curves"]
    assert curve["epe"] == pytest.approx([0, length, 2 * length, 3 * length])


def test_spring_scores_both_directions(tmp_path):
    report = evaluate(make_constant_estimator(), open_dataset("spring", layouts.write_spring(tmp_path)))
    assert report.summary()["epe"] == pytest.approx(np.hypot(*layouts.MOTION))  # exact forward, twice off backward


def test_sintel_warm_starts_within_consecutive_frames(tmp_path):
    layouts.write_sintel(tmp_path, frames=5)
    (tmp_path / "training/flow/scene_2/frame_0002.flo").unlink()
    dataset = open_dataset("sintel-clean", tmp_path)
    errors = json.loads(evaluate(make_constant_estimator(), dataset).to_json())["parts"]["clean"]["epe_by_pair"]
    assert np.array(list(errors.values())) / np.hypot(*layouts.MOTION) == pytest.approx([0, 1, 2, 3, 0, 0, 1])
    assert evaluate(make_constant_estimator(), dataset, warm_start=False).summary()["epe"] == 0


@pytest.mark.parametrize(
    ("name", "write", "top"), [("kitti2015", layouts.write_kitti, 0), ("chairs", layouts.write_chairs, 2)]
)
def test_only_kitti_is_padded_at_the_bottom_alone(tmp_path, name, write, top):
    estimator, dataset = make_constant_estimator(), open_dataset(name, write(tmp_path, (27, 45)))
    evaluate(estimator, dataset)
    padding = ((top, 5 - top), (1, 2), (0, 0))
    network_input = estimator.network.calls[0].first[0].permute(1, 2, 0)
    np.testing.assert_allclose(
        network_input, np.pad(dataset.samples[0].read_frames()[0], padding, "edge") / 255, atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "architecture", "iterations_argument", "expected"),
    [
        ("chairs", "muun-raft", None, (4, 4, 4)),
        ("chairs", "muun-raft", (1, 2, 3), (1, 2, 3)),
        ("chairs", "ms-raft", None, (8, 8, 4)),
        ("sintel", "muun-raft", None, (8, 8, 4)),
    ],
)
def test_iterations_follow_protocol_unless_overridden(tmp_path, name, architecture, iterations_argument, expected):
    estimator = make_constant_estimator(architecture=architecture, iterations=(8, 8, 4))
    report = evaluate(estimator, open_dataset(name, getattr(layouts, f"write_{name}")(tmp_path)), iterations_argument)
    assert report.protocol.iterations == estimator.network.calls[0].iterations == expected


@pytest.mark.parametrize(("year", "fl"), [(2015, 0), (2012, 100)])
def test_kitti_averages_images_and_each_year_has_its_outliers(tmp_path, year, fl):
    layouts.write_kitti(tmp_path, year=year)
    for number, (length, columns) in enumerate([(104, 48), (96.5, 1)]):
        flow, known = (
            np.full((*layouts.SIZE, 2), (length, 0)),
            layouts.make_left_columns_mask(layouts.SIZE, columns) > 0,
        )
        layouts.write_kitti_flow(tmp_path / f"training/flow_occ/{number:06}_10.png", flow, known)
    summary = evaluate(make_constant_estimator((100.0, 0.0)), open_dataset(f"kitti{year}", tmp_path)).summary()
    assert (summary["epe"], summary["fl"]) == (3.75, fl)


@pytest.mark.parametrize(("year", "fl"), [(2015, 100 / 49), (2012, 50)])
def test_only_kitti_2012_averages_the_images_outlier_rates(tmp_path, year, fl):
    layouts.write_kitti(tmp_path, year=year)
    for number, (length, columns) in enumerate([(10, 48), (20, 1)]):
        flow, known = (
            np.full((*layouts.SIZE, 2), (length, 0)),
            layouts.make_left_columns_mask(layouts.SIZE, columns) > 0,
        )
        layouts.write_kitti_flow(tmp_path / f"training/flow_occ/{number:06}_10.png", flow, known)
    assert evaluate(make_constant_estimator((10.0, 0.0)), open_dataset(f"kitti{year}", tmp_path)).summary()[
        "fl"
    ] == pytest.approx(fl)


def test_evaluation_matches_estimator_output(tmp_path):
    lite, dataset = load(precision="fp32"), open_dataset("chairs", layouts.write_chairs(tmp_path, (30, 43)))
    (sample,) = dataset.samples
    error = np.linalg.norm(lite(*sample.read_frames()).flow - layouts.MOTION, axis=-1).mean()
    assert evaluate(lite, dataset).summary()["epe"] == pytest.approx(error, rel=1e-5)
    sample.second.write_bytes(sample.first.read_bytes())
    assert evaluate(lite, dataset).summary()["epe"] == pytest.approx(np.hypot(*layouts.MOTION), rel=1e-6)


@pytest.mark.parametrize("architecture", ["lite", "sun-raft", "muun-raft", "ms-raft"])
def test_hold_still_is_off_by_default_for_published_networks(tmp_path, architecture):
    estimator = make_constant_estimator(architecture=architecture).with_hold_still(True)
    dataset = open_dataset("kitti2015", layouts.write_kitti(tmp_path, pairs=1))
    (sample,) = dataset.samples
    sample.second.write_bytes(sample.first.read_bytes())  # hold_still zeroes the otherwise exact flow
    for hold_still, expected in [(None, architecture == "lite"), (True, True), (False, False)]:
        report = evaluate(estimator, dataset, hold_still=hold_still)
        assert report.protocol.hold_still == (report.summary()["epe"] > 0) == expected
    assert estimator.predictor.hold_still


def test_warm_start_requires_network_support(tmp_path):
    estimator, dataset = make_constant_estimator(), open_dataset("sintel-clean", layouts.write_sintel(tmp_path))
    estimator.network.warm_starts = False
    assert not evaluate(estimator, dataset).protocol.warm_start
    with pytest.raises(SoluneError, match="cannot start from a given flow"):
        evaluate(estimator, dataset, warm_start=True)


def test_kitti_visible_region_uses_noc_labels(tmp_path):
    layouts.write_kitti(tmp_path, year=2012, pairs=1)
    flow, known = np.full((*layouts.SIZE, 2), (5, 3)), layouts.make_left_columns_mask(layouts.SIZE, 40) > 0
    layouts.write_kitti_flow(tmp_path / "training/flow_noc/000000_10.png", flow, known)
    record = json.loads(evaluate(make_constant_estimator(), open_dataset("kitti2012", tmp_path)).to_json())
    regions = {name: (row["epe"], row["pixels"]) for name, row in record["parts"]["kitti2012"]["regions"].items()}
    assert regions == {"all": (0, 31 * 48), "visible": (5, 32 * 40), "occluded": (0, 31 * 8), "s0-10": (0, 31 * 48)}


def test_label_without_valid_pixels_gives_no_metrics(tmp_path):
    layouts.write_chairs(tmp_path)
    layouts.write_array(tmp_path / "data/00004_flow.flo", np.full((*layouts.SIZE, 2), 1e10, np.float32))
    report = evaluate(make_constant_estimator(), open_dataset("chairs", tmp_path), curve=True)
    assert report.summary() == {}
    assert json.loads(report.to_json())["parts"]["chairs"]["epe_by_pair"] == {"00004": None}
    assert "no labelled pixels" in str(report)


def test_nonfinite_flow_is_rejected(tmp_path):
    with pytest.raises(SoluneError, match=r"00004_img1\.ppm: the network's flow is not finite"):
        evaluate(make_constant_estimator((np.nan, 0.0)), open_dataset("chairs", layouts.write_chairs(tmp_path)))


def _evaluate_in_group(rank, root):
    import_module("torch.distributed.nn")  # for the reason given in solune.distributed
    torch.distributed.init_process_group("gloo", (root / "store").as_uri(), rank=rank, world_size=2)
    estimator = make_constant_estimator((0.7, 0.3))
    report = evaluate(estimator, open_dataset("sintel", root / "sintel"), curve=True)
    with pytest.raises(SoluneError, match=r"00004_flow\.flo"):  # one pair, so one process has no work
        evaluate(make_constant_estimator(), open_dataset("chairs", root / "corrupt"))
    (root / f"{rank}.json").write_text(json.dumps([len(estimator.network.calls), report.to_json()]))
    torch.distributed.destroy_process_group()


def test_sharded_evaluation_matches_single_process(tmp_path):
    layouts.write_sintel(tmp_path / "sintel", scenes=3, frames=4)
    (tmp_path / "sintel/training/final/scene_1/frame_0004.png").unlink()
    (layouts.write_chairs(tmp_path / "corrupt") / "data/00004_flow.flo").write_bytes(b"PIEH")
    torch.multiprocessing.spawn(_evaluate_in_group, (tmp_path,), nprocs=2)
    single_process_report = evaluate(
        make_constant_estimator((0.7, 0.3)), open_dataset("sintel", tmp_path / "sintel"), curve=True
    ).to_json()
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)] == [
        [9, single_process_report],
        [8, single_process_report],
    ]


def test_rescaled_evaluation_scores_at_native_size(tmp_path):
    dataset = open_dataset("sintel-clean", layouts.write_sintel(tmp_path, (32, 48)))
    estimator = make_constant_estimator((4.0, -0.5))  # the true (2, −1) at twice the width and half the height
    report = evaluate(estimator, dataset, size=(16, 96), curve=True)
    assert report.summary()["epe"] == pytest.approx(0, abs=1e-6)
    assert "no warm start, rescaled to 16×96" in str(report)
    assert json.loads(report.to_json())["protocol"]["size"] == [16, 96]
    frame = torch.from_numpy(dataset.samples[0].read_frames()[0] / 255).float().permute(2, 0, 1)[None]
    resized = torch.nn.functional.interpolate(frame, (16, 96), mode="bilinear")
    torch.testing.assert_close(estimator.network.calls[0].first, resized)


def test_smurf_size_depends_on_dataset(tmp_path):
    kitti = open_dataset("kitti2015", layouts.write_kitti(tmp_path / "kitti", pairs=1))
    assert evaluate(make_constant_estimator(), kitti, size="smurf").protocol.size == (488, 1144)
    with pytest.raises(SoluneError, match="for folder, give height and width"):
        evaluate(
            make_constant_estimator(),
            open_dataset("folder", layouts.write_pair_directories(tmp_path / "mine")),
            size="smurf",
        )
    with pytest.raises(SoluneError, match="no pixels"):
        evaluate(make_constant_estimator(), kitti, size=(0, 8))
    with pytest.raises(SoluneError, match="is not a network"):
        evaluate(np.subtract, kitti, size="smurf")
