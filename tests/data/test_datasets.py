import shutil

import numpy as np
import pytest
import tifffile

from solune import SoluneError
from solune.data.datasets import list_training_pairs, open_dataset
from tests import layouts


def get_names(dataset):
    return [sample.name for sample in dataset.samples]


@pytest.mark.parametrize(
    ("name", "write", "coverage"),
    [
        ("chairs", layouts.write_chairs, ["chairs: 1 of 640 pairs"]),
        ("sintel", layouts.write_sintel, ["clean: 4 of 1,041 pairs", "final: 4 of 1,041 pairs"]),
        ("sintel-final", layouts.write_sintel, ["final: 4 of 1,041 pairs"]),
        ("kitti2015", layouts.write_kitti, ["kitti2015: 2 of 200 pairs"]),
        ("kitti2012", lambda root: layouts.write_kitti(root, year=2012), ["kitti2012: 2 of 194 pairs"]),
        ("middlebury", layouts.write_middlebury, ["middlebury: 2 of 8 pairs"]),
        ("spring", layouts.write_spring, ["spring: 8 of 19,852 pairs"]),
        ("folder", layouts.write_pair_directories, ["folder: 2 of 2 pairs"]),
    ],
)
def test_ground_truth_aligns_the_frames_of_every_layout(tmp_path, name, write, coverage):
    dataset = open_dataset(name, write(tmp_path / "data [1] %d"))
    assert [part.coverage for part in dataset.parts] == coverage
    assert len(set(get_names(dataset))) == len(dataset)
    for sample in dataset.samples:
        first, second = sample.read_frames()
        u, v = sample.read_ground_truth(layouts.SIZE).flow[5, 5, 0].astype(int)
        np.testing.assert_array_equal(first[4:-4, 4:-4], np.roll(second, (-v, -u), (0, 1))[4:-4, 4:-4])


def test_masks_become_regions(tmp_path):
    def count_columns(dataset):
        regions = dataset.samples[0].read_ground_truth(layouts.SIZE).regions
        return {name: int(mask[5].sum()) for name, mask in regions.items()}

    kitti = open_dataset("kitti2015", layouts.write_kitti(tmp_path / "kitti"))
    assert count_columns(kitti) == {"occluded": 4, "foreground": 8, "background": 40}
    sintel = open_dataset("sintel", layouts.write_sintel(tmp_path))
    assert count_columns(sintel) == {"visible": 44, "occluded": 4}
    shutil.rmtree(tmp_path / "training/occlusions")
    assert count_columns(sintel) == {}


def test_spring_pixel_has_two_by_two_vectors(tmp_path):
    sample = open_dataset("spring", layouts.write_spring(tmp_path, (2, 3))).samples[0]
    layouts.write_array(sample.flow, np.arange(24, dtype=np.float16).reshape(4, 6, 1).repeat(2, axis=2))
    assert list(sample.read_ground_truth((2, 3)).flow[1, 1, :, 0]) == [14, 15, 20, 21]


def test_missing_frame_creates_no_pair(tmp_path):
    layouts.write_sintel(tmp_path, scenes=1, frames=5)
    (tmp_path / "training/clean/scene_1/frame_0003.png").unlink()
    (tmp_path / "training/clean/scene_1/._frame_0001.png").touch()
    assert get_names(open_dataset("sintel-clean", tmp_path)) == ["clean/scene_1/frame_0001", "clean/scene_1/frame_0004"]


def test_chairs_follows_its_split_file(tmp_path):
    layouts.write_chairs(tmp_path)
    (tmp_path / "data/00001_img1.ppm").unlink()
    split_file = tmp_path / "FlyingChairs_train_val.txt"
    split_file.write_bytes(b"\xef\xbb\xbf1\r\n2\r\n1\r\n1\r\n\r\n")
    assert get_names(open_dataset("chairs", tmp_path)) == ["00002"]
    assert [first.name for first, _ in list_training_pairs("chairs", tmp_path)] == ["00003_img1.ppm", "00004_img1.ppm"]
    for damaged in ["1\n2\n", "<html> 1 1 1 2"]:
        split_file.write_text(damaged)
        with pytest.raises(SoluneError, match="expected a line for each of 4 pairs"):
            open_dataset("chairs", tmp_path)


def test_chairs_without_its_split_file_evaluates_all_pairs_and_does_not_train(tmp_path):
    dataset = open_dataset("chairs", layouts.write_chairs(tmp_path, split_file=False))
    assert (dataset.split, dataset.parts[0].coverage) == ("all", "chairs: 4 of 22,872 pairs")
    assert "all pairs were scored" in dataset.note
    with pytest.raises(SoluneError, match=r"FlyingChairs_train_val\.txt: not found"):
        list_training_pairs("chairs", tmp_path)


def test_training_pairs_need_no_labels_and_stay_within_a_sequence(tmp_path):
    assert len(list_training_pairs("chairs", layouts.write_chairs(tmp_path, labels=False))) == 3
    assert len(list_training_pairs("sintel-test", layouts.write_sintel(tmp_path, split="test"))) == 8
    pairs = list_training_pairs("kitti-multiview", layouts.write_kitti_multiview(tmp_path))
    expected = [(f"00000{s}_0{i}", f"00000{s}_0{i + 1}") for s in (0, 1) for i in (0, 1)]
    assert [(first.stem, second.stem) for first, second in pairs] == expected


def test_stereo_kitti_has_both_cameras_and_excludes_frames_near_the_labeled_pair(tmp_path):
    root = layouts.write_kitti_multiview(tmp_path, (8, 8), sequences=1, frames=15, directories=layouts.KITTI_CAMERAS)
    first_numbers = [int(first.stem[-2:]) for first, _ in list_training_pairs("kitti-multiview-stereo", root)]
    assert first_numbers == [0, 1, 2, 3, 4, 5, 6, 7, 13] * 4


def test_training_rejects_a_similar_but_wrong_layout(tmp_path):
    with pytest.raises(SoluneError, match="expected the multi-view extension"):
        list_training_pairs("kitti-multiview", layouts.write_kitti(tmp_path, split="testing"))
    shutil.rmtree(layouts.write_sintel(tmp_path, split="test") / "test/final")
    with pytest.raises(SoluneError, match="test/final"):
        list_training_pairs("sintel-test", tmp_path)


def test_kitti_2012_reports_the_use_of_gray_frames(tmp_path):
    (layouts.write_kitti(tmp_path, year=2012) / "training/colored_0").rename(tmp_path / "training/image_0")
    dataset = open_dataset("kitti2012", tmp_path)
    assert len(dataset) == 2
    assert "gray frames" in dataset.note


@pytest.mark.parametrize(
    ("name", "root", "split", "message"),
    [
        ("kitti", "", None, "expected one of chairs, sintel"),
        ("sintel", "missing", None, "no such directory"),
        ("sintel", "", "test2", "expected training or test"),
        ("kitti2015", "", None, r"expected frames named training/image_2/NNNNNN_10\.png"),
        ("chairs", "", None, "has both frames and a flow file"),
    ],
)
def test_errors_name_the_expected_value(tmp_path, name, root, split, message):
    with pytest.raises(SoluneError, match=message):
        open_dataset(name, layouts.write_chairs(tmp_path, labels=False) / root, split)


def test_label_of_another_size_is_rejected(tmp_path):
    [sample] = open_dataset("chairs", layouts.write_chairs(tmp_path)).samples
    layouts.write_array(sample.flow, layouts.make_true_flow((48, 32)))
    with pytest.raises(SoluneError, match=r"flow\.flo: is 48×32, but its pair needs 32×48"):
        sample.read_ground_truth(layouts.SIZE)


@pytest.mark.parametrize(
    ("first", "second", "label"),
    [
        ("x_a.bmp", "x_b.bmp", "x_flow.flo"),
        ("img1.png", "img2.png", "flow.flo"),
        ("frame10.png", "frame11.png", "flow10.flo"),
        ("v1.2_0001.png", "v1.2_0002.png", "v1.2_0001.flo5"),
    ],
)
def test_label_in_a_directory_is_found_by_its_first_frame(tmp_path, first, second, label):
    for name, frame in zip((first, second), layouts.make_translating_frames(2, layouts.SIZE, 0), strict=True):
        layouts.write_array(tmp_path / name, frame)
    with pytest.raises(SoluneError, match="no flow file beside any pair"):
        open_dataset("folder", tmp_path)
    layouts.write_array(tmp_path / label, layouts.make_true_flow(layouts.SIZE))
    [sample] = open_dataset("folder", tmp_path).samples
    assert (sample.first.name, sample.second.name, sample.flow.name) == (first, second, label)
    np.save((tmp_path / first).with_suffix(".npy"), layouts.make_true_flow(layouts.SIZE))
    with pytest.raises(SoluneError, match="could be its label"):
        open_dataset("folder", tmp_path)


def test_labels_of_a_stack_are_numbered(tmp_path):
    frames = [frame[..., 0] for frame in layouts.make_translating_frames(5, layouts.SIZE, 0)]
    tifffile.imwrite(tmp_path / "cells.tif", np.stack(frames))
    layouts.write_array(tmp_path / "cells_000002.flo", layouts.make_true_flow(layouts.SIZE))
    [part] = open_dataset("folder", tmp_path).parts
    assert part.coverage == "folder: 1 of 4 pairs"
    np.testing.assert_array_equal(part.samples[0].read_frames(), frames[2:4])


@pytest.mark.parametrize("pairing", ["pairs", "stacked"])
def test_double_exposures_in_a_stack_are_labeled_by_their_page(tmp_path, pairing):
    frames = np.stack([frame[..., 0] for frame in layouts.make_translating_frames(6, layouts.SIZE, 0)])
    pages = frames if pairing == "pairs" else frames.reshape(3, -1, frames.shape[-1])
    tifffile.imwrite(tmp_path / "jet.tif", pages, photometric="minisblack")
    layouts.write_array(tmp_path / f"jet_{len(pages) // 3:06}.flo", layouts.make_true_flow(layouts.SIZE))
    [sample] = open_dataset("folder", tmp_path, pairing=pairing).samples
    np.testing.assert_array_equal(sample.read_frames(), frames[2:4])
