from fractions import Fraction

import av
import numpy as np
import pytest

from solune.errors import SoluneError
from solune.formats.calibration import Calibration
from solune.formats.video_writer import SUFFIXES, write_video
from tests.footage.samples import make_noise
from tests.formats.calibration.helpers import read_clip_calibration
from tests.formats.test_video_reader import write_cine

WITH_GAP = np.delete(np.arange(41), 20)


def write_timed_video(path, counts, rate, codec="libx264", aspect=1, tags=None, title=None, b_frames=0, **options):
    """Write a frame at each of `counts` periods of `rate`."""
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, rate, width=16, height=16)
        stream.metadata.update({"title": title} if title else {})
        stream.codec_context.sample_aspect_ratio, stream.codec_context.max_b_frames = Fraction(aspect), b_frames
        for count in counts:
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), count % 256, np.uint8))
            frame.pts = int(count)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def assert_intervals(path, expected_times, rtol=0.005):
    np.testing.assert_allclose(np.diff(read_clip_calibration(path).times), np.diff(expected_times), rtol=rtol)


@pytest.mark.parametrize("counts", [np.arange(40), WITH_GAP], ids=["complete", "dropped"])
@pytest.mark.parametrize(
    ("name", "rate", "options"),
    [
        *[("a.mkv", rate, {}) for rate in (Fraction(30000, 1001), 240, 500, 800, 1000)],
        *[("a.mov", rate, {"video_track_timescale": "600"}) for rate in (Fraction(30000, 1001), 240)],
        ("a.mov", 30, {"video_track_timescale": "30"}),
        ("a.mp4", 240, {}),
        ("a.mp4", 20_000, {}),
        ("a.flv", 240, {}),
        ("a.ts", 60, {}),
    ],
)
def test_container_rounding_is_removed(tmp_path, name, rate, options, counts):
    assert_intervals(write_timed_video(tmp_path / name, counts, rate, **options), counts / float(rate), 0.01)


@pytest.mark.parametrize("codec", ["ffv1", "libx264"])
@pytest.mark.parametrize("rate", [1500, 5000, 20_000])
def test_matroska_above_1000_fps_has_its_declared_rate(tmp_path, codec, rate):
    assert_intervals(write_timed_video(tmp_path / "a.mkv", range(40), rate, codec), np.arange(40) / rate)


def test_matroska_rate_beyond_the_demuxer_limit_is_unknown(tmp_path):
    assert read_clip_calibration(write_timed_video(tmp_path / "a.mkv", range(40), 50_000, "ffv1")).times is None


def test_dropped_frame_close_to_the_quicktime_tick_makes_times_unknown(tmp_path):
    path = write_timed_video(tmp_path / "a.mov", WITH_GAP, 480, video_track_timescale="600")
    assert read_clip_calibration(path).times is None


def test_rounding_is_removed_after_remuxing(tmp_path):
    path = write_timed_video(tmp_path / "a.mkv", range(40), 240)
    with av.open(path) as source, av.open(tmp_path / "a.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    assert_intervals(tmp_path / "a.mp4", np.arange(40) / 240)


@pytest.mark.parametrize(("codec", "b_frames"), [("libx264", 3), ("libx264", 1), ("mpeg4", 2), ("mpeg4", 0)])
def test_dropped_frames_in_avi(tmp_path, codec, b_frames):
    counts = np.delete(np.arange(30), [4, 15, 16])
    assert_intervals(write_timed_video(tmp_path / "a.avi", counts, 25, codec, b_frames=b_frames), counts / 25)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(("capture_rate", "playback_rate"), [("240.0", 30), ("60", 30), ("0.5", 30), ("120", 120)])
def test_android_capture_rate_scales_the_timestamps(tmp_path, name, capture_rate, playback_rate):
    tags = {"com.android.capture.fps": capture_rate}
    options = {"movflags": "use_metadata_tags"} if name == "a.mp4" else {}
    path = write_timed_video(tmp_path / name, WITH_GAP, playback_rate, tags=tags, **options)
    assert_intervals(path, WITH_GAP / float(capture_rate))


@pytest.mark.parametrize(("step", "is_known"), [(33, True), (60, False)])
def test_irregular_timestamps_below_the_capture_rate_are_ambiguous(tmp_path, step, is_known):
    counts, tags = np.cumsum([0, *[step, step + 3, step - 2] * 4]), {"com.android.capture.fps": "30"}
    path = write_timed_video(tmp_path / "a.mp4", counts, 1000, tags=tags, movflags="use_metadata_tags")
    assert read_clip_calibration(path).times == (pytest.approx(counts / 1000) if is_known else None)


def test_playback_rates_are_not_times(tmp_path):
    elementary = read_clip_calibration(write_timed_video(tmp_path / "a.h264", range(3), 30, aspect=2))
    assert (elementary.times, elementary.aspect) == (None, 2)
    from_imagej = write_timed_video(tmp_path / "a.avi", range(3), 7, "mpeg4", title="ImageJ AVI     ")
    assert read_clip_calibration(from_imagej).times is None
    write_video(tmp_path / "a.mp4", make_noise((3, 16, 16, 3)), None, "footage")
    assert read_clip_calibration(tmp_path / "a.mp4").times is None


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("times", [np.arange(5) / 9000, np.array([0, 20, 40, 140, 173]) / 1000, np.arange(5) * 86400.0])
def test_written_video_keeps_times_and_aspect_at_any_playback_rate(tmp_path, suffix, times):
    path = tmp_path / f"a{suffix}"
    write_video(path, make_noise((5, 16, 16, 3)), Fraction(10), "footage", Calibration(times=times, aspect=0.75))
    assert_intervals(path, times, 0.02 if suffix == ".mkv" else 0.002)
    assert read_clip_calibration(path).aspect == 0.75


def test_uneven_times_that_matroska_cannot_store_are_rejected(tmp_path):
    with pytest.raises(SoluneError, match="too coarse"):
        write_video(tmp_path / "a.mkv", iter([]), Fraction(5000), "footage", Calibration(times=np.array([0, 1, 3.0])))


@pytest.mark.parametrize(
    "intervals",
    [[1 / 9000] * 5, [1 / 90_000] * 10 + [1 / 3000] * 10, [1 / 9000, 2 / 9000, 1 / 9000]],
    ids=["decimated", "rate profile", "dropped"],
)
@pytest.mark.parametrize("decimals", [6, 12])
def test_cine_has_the_recorded_times(tmp_path, intervals, decimals):
    times = np.append(0, np.cumsum(intervals))
    frames = make_noise((len(times), 16, 32))
    assert_intervals(write_cine(tmp_path / "a.cine", frames, rate=90_000, times=times.round(decimals)), times, 0.015)


def test_cine_without_time_block_has_the_decimated_rate(tmp_path):
    assert_intervals(write_cine(tmp_path / "a.cine", make_noise((3, 16, 32)), decimation=4), np.arange(3) / 1250)
