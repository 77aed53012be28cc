from dataclasses import replace
from zipfile import ZipFile

import cv2
import numpy as np
import pytest

from solune import SoluneError
from solune.data.datasets import open_dataset
from solune.evaluation import write_submission
from tests import layouts
from tests.evaluation.fakes import make_constant_estimator


def mark_complete(dataset):
    return replace(dataset, parts=[replace(part, total=len(part.samples)) for part in dataset.parts])


@pytest.fixture
def sintel(tmp_path):
    return open_dataset("sintel", layouts.write_sintel(tmp_path / "sintel", (30, 43), "test", scenes=1), "test")


def test_sintel_submission_has_warm_started_flo_files(tmp_path, sintel):
    output = write_submission(make_constant_estimator(), mark_complete(sintel), tmp_path / "out")
    files = sorted(path.relative_to(output).as_posix() for path in output.rglob("*.*"))
    assert files == [f"{name}/scene_1/frame_000{number}.flo" for name in ("clean", "final") for number in (1, 2)]
    for file, factor in zip(files, [1, 2, 1, 2], strict=True):
        np.testing.assert_array_equal(
            cv2.readOpticalFlow(str(output / file)), factor * layouts.make_true_flow((30, 43))
        )
    with pytest.raises(SoluneError, match="already holds a submission"):
        write_submission(make_constant_estimator(), sintel, output)


def test_partial_or_interrupted_sintel_submission_is_marked(tmp_path, sintel):
    write_submission(make_constant_estimator(), sintel, tmp_path / "partial")
    assert "clean: 2 of 552 pairs" in (tmp_path / "partial/INCOMPLETE.txt").read_text()
    sintel.samples[-1].second.write_bytes(b"damaged")
    with pytest.raises(SoluneError, match="frame_0003"):
        write_submission(make_constant_estimator(), mark_complete(sintel), tmp_path / "broken")
    assert "did not finish" in (tmp_path / "broken/INCOMPLETE.txt").read_text()


@pytest.mark.parametrize(("year", "archive_directory"), [(2015, "flow/"), (2012, "")])
def test_kitti_submission_is_zip_of_clipped_dense_flow(tmp_path, year, archive_directory):
    dataset = open_dataset(f"kitti{year}", layouts.write_kitti(tmp_path / "kitti", (30, 43), "testing", year), "test")
    with ZipFile(
        write_submission(make_constant_estimator((600.0, -1.5)), mark_complete(dataset), tmp_path / "out.zip")
    ) as archive:
        assert archive.namelist() == [f"{archive_directory}000000_10.png", f"{archive_directory}000001_10.png"]
        image = cv2.imdecode(np.frombuffer(archive.read(archive.namelist()[0]), np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(image, np.full((30, 43, 3), (1, 32768 - 96, 65535)))

    assert (
        write_submission(make_constant_estimator(), dataset, tmp_path / "partial")
        == tmp_path / f"partial/kitti{year}.zip"
    )
    with ZipFile(tmp_path / f"partial/kitti{year}.zip") as archive:
        assert f"2 of {200 if year == 2015 else 195} pairs" in archive.read("INCOMPLETE.txt").decode()
