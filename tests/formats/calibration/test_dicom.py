import pytest

from solune.formats.calibration import read_calibration
from tests.formats.calibration.helpers import read_clip_calibration
from tests.formats.test_dicom import FRAMES, make_dataset, make_frame_groups, write_dicom

DETECTOR = {"ImagerPixelSpacing": [0.3, 0.3]}
MAGNIFICATION = {"EstimatedRadiographicMagnificationFactor": 1.5}


def make_regions(*x_deltas, x_unit=3, corner=(19, 15)):
    """Return ultrasound regions that end at `corner`; the frames end at (19, 15)."""
    shared = {"PhysicalUnitsXDirection": x_unit, "PhysicalUnitsYDirection": 3, "PhysicalDeltaY": 0.02}
    shared |= {"RegionLocationMaxX1": corner[0], "RegionLocationMaxY1": corner[1]}
    return {"SequenceOfUltrasoundRegions": [make_dataset(PhysicalDeltaX=delta, **shared) for delta in x_deltas]}


@pytest.mark.parametrize(
    ("attributes", "expected_mm"),
    [
        ({"PixelSpacing": [0.5, 0.25]}, (0.25, 0.5)),
        ({"PixelSpacing": [0, 0]}, None),
        (DETECTOR, None),
        (DETECTOR | MAGNIFICATION, (0.2, 0.2)),
        (DETECTOR | {"PixelSpacing": [0.3, 0.3]}, None),
        (DETECTOR | MAGNIFICATION | {"PixelSpacing": [0.3, 0.3]}, (0.2, 0.2)),
        (DETECTOR | MAGNIFICATION | {"PixelSpacing": [0.25, 0.25]}, (0.25, 0.25)),
        (DETECTOR | {"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 800}, (0.2, 0.2)),
        ({"PixelSpacing": [0.3, 0.3], "NominalScannedPixelSpacing": [0.3, 0.3]}, None),
        ({"PixelSpacing": [0.3, 0.3], "Modality": "XA"}, None),
        ({"PixelSpacing": [0.3, 0.3], "Modality": "XA", "PixelSpacingCalibrationType": "FIDUCIAL"}, (0.3, 0.3)),
        (make_regions(0.01), (0.1, 0.2)),
        (make_regions(0.01, x_unit=4), None),
        (make_regions(0.01, 0.03), None),
        (make_regions(0.01, corner=(20, 16)), (0.1, 0.2)),
        (make_regions(0.01, corner=(19, 21)), (0.1, 0.2)),
        (make_regions(0.01, corner=(39, 31)), None),
        (make_regions(0.01, corner=(15, 21)), None),
        (make_regions(0.01, corner=(19, 31)), None),
    ],
)
def test_pixel_size(tmp_path, attributes, expected_mm):
    actual = read_clip_calibration(write_dicom(tmp_path / "a.dcm", FRAMES, **attributes)).pixel_size
    assert actual == (expected_mm and pytest.approx([side / 1000 for side in expected_mm]))


@pytest.mark.parametrize("attributes", [{"PixelAspectRatio": [4, 3]}, {"ImagerPixelSpacing": [0.4, 0.3]}])
def test_aspect_is_known_without_a_pixel_size(tmp_path, attributes):
    calibration = read_clip_calibration(write_dicom(tmp_path / "a.dcm", FRAMES, **attributes))
    assert (calibration.pixel_size, calibration.aspect) == (None, pytest.approx(0.75))


DATE_TIMES = ["20240101235959.98", "20240101235959.99", "20240102000000.02", "20240102000000.03"]


@pytest.mark.parametrize(
    ("attributes", "expected_ms"),
    [
        ({"FrameTime": 40}, [0, 40, 80, 120]),
        ({"FrameTimeVector": [0, 10, 30, 10]}, [0, 10, 40, 50]),
        ({"FrameTime": 0, "RecommendedDisplayFrameRate": 25, "CineRate": 25}, None),
        (make_frame_groups(FrameReferenceDateTime=DATE_TIMES), [0, 10, 40, 50]),
        (make_frame_groups(FrameAcquisitionDateTime=DATE_TIMES[::-1]), [0, 10, 40, 50]),
        (make_frame_groups(FrameReferenceDateTime=DATE_TIMES[:1] * 4), None),
        (make_frame_groups(NominalCardiacTriggerDelayTime=[90, 0, 30, 60]), [0, 30, 60, 90]),
    ],
)
def test_frame_times(tmp_path, attributes, expected_ms):
    actual = read_clip_calibration(write_dicom(tmp_path / "a.dcm", FRAMES, **attributes)).times
    assert actual == (expected_ms and pytest.approx([time / 1000 for time in expected_ms], abs=1e-6))


@pytest.mark.parametrize(
    ("keyword", "values"),
    [("TriggerTime", [10, 45, 85]), ("AcquisitionTime", ["105959.99", "110000.025", "110000.065"])],
)
def test_single_frame_files_have_times_and_one_pixel_size(tmp_path, keyword, values):
    paths = [
        write_dicom(tmp_path / f"IM{index}", FRAMES[0], PixelSpacing=[1 + index // 2] * 2, **{keyword: value})
        for index, value in enumerate(values)
    ]
    assert read_calibration(paths).times == pytest.approx([0, 0.035, 0.075], abs=1e-6)
    assert (read_calibration(paths[:2]).pixel_size, read_calibration(paths).pixel_size) == ((1e-3, 1e-3), None)
