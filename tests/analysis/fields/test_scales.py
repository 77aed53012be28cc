from pathlib import Path

import numpy as np
import pytest
import tifffile

from solune.analysis.fields import measure, read_field
from solune.errors import SoluneError
from solune.formats.images import write_image
from tests.analysis.fields.fakes import FakeEstimator, make_indexed_frames
from tests.footage.samples import write_video
from tests.formats.test_dicom import write_dicom

pytestmark = pytest.mark.usefixtures("perfect_match")


def write_stack(frames, resolution=(2, 2), axes="TYX"):
    metadata = {"axes": axes, "unit": "mm", "finterval": 0.25}
    tifffile.imwrite("a.tif", frames, imagej=True, resolution=resolution, metadata=metadata)
    return "a.tif"


def measure_velocity(footage, weights=None, **options):
    lines = []
    result = measure(
        footage, "out.nc", weights=weights or FakeEstimator(), on_message=lines.append, overwrite=True, **options
    )
    field = read_field("out.nc")
    velocity = [field.arrays[name].mean() for name in "uv"]
    (region,) = result.regions.values()
    assert [region[name][0] for name in ("u", "v", "speed")] == pytest.approx([*velocity, np.hypot(*velocity)])
    return velocity, field.description.units, result, "\n".join(lines)


@pytest.mark.parametrize(
    ("options", "velocity", "unit"),
    [
        ({}, [1, -2], "px/frame"),
        ({"stride": 2}, [1, -2], "px/frame"),
        ({"interval": "10Hz", "stride": 2}, [10, -20], "px/s"),
        ({"pixel_size": "1um", "interval": "2s", "units": "um / min"}, [30, -60], "um/min"),
        ({"interval": "1h", "units": "px/d"}, [24, -48], "px/d"),
        (
            {"dates": "2020-01-01,2020-01-02,2020-01-05,2020-01-06,2021", "units": "px/d", "stride": 2},
            [0.5, -1],
            "px/d",
        ),
        ({"pixel_size": "2x3m"}, [2, -6], "m/frame"),
        ({"pixel_size": "1cm", "interval": "2ms", "frames": slice(1, None, 2)}, [5, -10], "m/s"),
    ],
)
def test_scales_from_options(options, velocity, unit):
    assert measure_velocity(make_indexed_frames(5), **options)[:2] == (pytest.approx(velocity), unit)


def test_scales_from_the_file_with_stride_and_non_square_pixels():
    velocity, unit, result, messages = measure_velocity(
        write_stack(make_indexed_frames(7), (2, 4)), stride=2, frames=slice(1, None)
    )
    assert (velocity, unit) == (pytest.approx([0.002, -0.002]), "m/s")
    assert result.times.tolist() == [0.5, 1.0]
    assert (result.description.x[0], result.description.y[0]) == (0.002, 0.001)
    assert "500 µm × 250 µm (from the ImageJ metadata)" in messages and "500 ms (from the ImageJ metadata)" in messages


def test_option_overrides_the_file():
    velocity, _, _, messages = measure_velocity(write_stack(make_indexed_frames(3)), interval="1s")
    assert velocity == pytest.approx([0.0005, -0.001]) and "1 s (given)" in messages


def test_non_square_pixels_need_both_sides():
    with pytest.raises(SoluneError, match="2 times as wide as high"):
        measure_velocity(write_stack(make_indexed_frames(3), (2, 4)), pixel_size="1mm")


def test_each_pair_has_its_own_interval():
    path = write_dicom(Path("a.dcm"), make_indexed_frames(3), FrameTimeVector=[0, 10, 40], PixelSpacing=[1, 1])
    _, _, result, messages = measure_velocity(path)
    assert result.regions["whole frame"]["u"] == pytest.approx([0.1, 0.025])
    assert read_field("out.nc", 1).arrays["u"] == pytest.approx(0.025) and "10 ms to 40 ms" in messages


@pytest.mark.parametrize(("interval", "rate"), [(None, 25), ("1000fps", 1000)])
def test_dropped_frame_lengthens_its_interval(interval, rate):
    write_video("a.mkv", make_indexed_frames(5)[[0, 1, 3, 4]], "ffv1", "gray", "gray", times=[0, 1, 3, 4])
    assert measure_velocity("a.mkv", interval=interval)[2].regions["whole frame"]["u"] == pytest.approx([rate] * 3)


@pytest.mark.parametrize("frames", [None, slice(0, 2)])
def test_double_exposures_never_take_the_cameras_interval(frames):
    velocity, unit, result, _ = measure_velocity(write_stack(make_indexed_frames(4)), pairing="pairs", frames=frames)
    assert (velocity, unit) == (pytest.approx([0.0005, -0.001]), "m/frame")
    assert result.description.time_axis_unit == "pair"


@pytest.mark.parametrize("layout", ["pages", "stacked", "files"])
def test_stride_does_not_change_the_pulse_interval(layout):
    frames, options = make_indexed_frames(6), {"interval": "1ms", "pair_interval": "10Hz", "stride": 2}
    if layout == "files":
        for number, frame in enumerate(frames):
            write_image(f"in/shot{number // 2}_{'ab'[number % 2]}.png", frame, "footage")
        velocity, _, result, _ = measure_velocity("in", **options)
    elif layout == "stacked":
        velocity, _, result, _ = measure_velocity(frames.reshape(3, 48, 32), pairing="stacked", **options)
    else:
        velocity, _, result, _ = measure_velocity(frames, pairing="pairs", **options)
    assert velocity == pytest.approx([1000, -2000])
    assert result.times == pytest.approx([0.0005, 0.2005])


def test_channels_are_not_averaged_together():
    path, fake = write_stack(make_indexed_frames(6).reshape(3, 2, 24, 32), axes="TCYX"), FakeEstimator()
    with pytest.raises(SoluneError, match="`sequence` among a_c0, a_c1"):
        measure_velocity(path)
    measure_velocity(path, fake, sequence="a_c1")
    assert fake.first_indices == [1, 3]


def test_units_apply_to_derivatives_and_statistics():
    shear = np.dstack([np.indices((24, 32))[0] / 100, np.zeros((24, 32))])
    options = {"pixel_size": "3um", "interval": "2s", "units": "mm/min", "weights": FakeEstimator(lambda *_: shear)}
    result = measure(make_indexed_frames(3), "out.nc", **options)
    assert result.description.get_unit("vorticity") == "1/min"
    for vorticity in (read_field("out.nc").arrays["vorticity"], result.statistics["vorticity_mean"]):
        assert vorticity == pytest.approx(0.3, rel=1e-3)
