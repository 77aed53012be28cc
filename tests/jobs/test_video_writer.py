import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from solune import colorize
from solune.formats.video_writer import SegmentEncoder
from tests.jobs.fake import read_video_colors, run_flow, run_rejected, write_frames


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr("solune.jobs.sharding.CHUNK_PAIR_COUNT", 2)


def test_video_has_one_color_radius(estimator):
    estimator.gain = (1, 0)
    write_frames("frames", [0, 5, 25, 30, 40])
    assert run_flow("frames -o a.mp4") == 0
    np.testing.assert_allclose(read_video_colors("a.mp4"), colorize([[(u, 0) for u in (5, 20, 5, 10)]], 20)[0], atol=8)


def test_static_scene_has_low_saturation(estimator):
    estimator.gain = (0.03, 0.03)
    assert run_flow("frames -o a.mp4") == 0
    assert read_video_colors("a.mp4").min() > 230


def test_corrupt_frame_is_omitted_from_the_video():
    write_frames("frames", range(7))
    Path("frames/3.png").write_bytes(b"cut off")
    assert run_flow("frames -o a.mp4 --radius 6") == 1
    np.testing.assert_allclose(read_video_colors("a.mp4"), colorize([[(1, v) for v in (0, 1, 4, 5)]], 6)[0], atol=8)


def test_existing_video_is_replaced_only_with_overwrite(capsys):
    Path("a.mp4").write_bytes(b"a user's clip")
    assert "--overwrite" in run_rejected("frames -o a.mp4", capsys)
    assert run_flow("frames -o a.mp4 --overwrite") == 0
    assert "--overwrite" in run_rejected("frames -o a.mp4", capsys)


def test_unfinished_video_of_an_earlier_release_is_not_continued(estimator, capsys):
    estimator.interrupt_level = 3
    assert run_flow("frames -o a.mp4 --radius 4") == 130
    path = Path("a.mp4.parts/solune.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    estimator.interrupt_level = None
    assert "was begun by solune 0.2.0" in run_rejected("frames -o a.mp4 --radius 4", capsys)
    assert run_flow("frames -o a.mp4 --radius 4 --overwrite") == 0
    assert estimator.estimated_levels == [0, 1, 2, 0, 1, 2, 3]


@pytest.mark.parametrize(("options", "rate"), [("", "30000/1001"), ("--stride 2", "15000/1001"), ("--fps 2.5", "5/2")])
def test_frame_rate(options, rate):
    source = SegmentEncoder(Path("clip.mp4"), (16, 16), Fraction(30000, 1001))
    for level in range(7):
        source.add_frame(np.full((16, 16, 3), level, np.uint8))
    source.close()
    assert run_flow(f"clip.mp4 -o a.mp4 {options}") == 0
    with av.open("a.mp4") as video:
        assert video.streams.video[0].average_rate == Fraction(rate)


def test_interrupted_video_resumes(estimator, capsys):
    estimator.interrupt_level = 3
    assert run_flow("frames -o a.mp4 --radius 4") == 130
    assert not Path("a.mp4").exists()
    estimator.interrupt_level = None
    assert "a.mp4.parts: holds results from other --radius" in run_rejected("frames -o a.mp4", capsys)
    Path("a.mp4.parts/.77.unfinished").write_text("what a killed run leaves")
    assert run_flow("frames -o a.mp4 --radius 4") == 0
    assert estimator.estimated_levels == [0, 1, 2, 3]
    np.testing.assert_allclose(read_video_colors("a.mp4"), colorize([[(1, v) for v in range(4)]], 4)[0], atol=8)
    assert sorted(path.name for path in Path().iterdir()) == ["a.mp4", "frames"]


def test_radius_is_not_measured_again_on_resume(estimator):
    write_frames("frames", range(40))
    estimator.interrupt_level = 5  # not among the pairs that set the scale
    assert run_flow("frames -o a.mp4") == 130
    estimator.interrupt_level, estimator.estimated_levels = None, []
    assert run_flow("frames -o a.mp4") == 0
    assert estimator.estimated_levels == list(range(5, 39))
    np.testing.assert_allclose(read_video_colors("a.mp4"), colorize([[(1, v) for v in range(39)]])[0], atol=10)


def test_corrupt_segment_is_reported_and_can_be_recomputed(estimator, capsys):
    estimator.interrupt_level = 3
    assert run_flow("frames -o a.mp4 --radius 4") == 130
    estimator.interrupt_level = None
    Path("a.mp4.parts/0-2.segment").write_bytes(bytes(100))
    assert run_flow("frames -o a.mp4 --radius 4") == 1
    assert "0-2.segment: is damaged" in capsys.readouterr().err
    Path("a.mp4.parts/0-2.segment").unlink()
    assert run_flow("frames -o a.mp4 --radius 4") == 0
    assert len(read_video_colors("a.mp4")) == 4


def test_unrelated_directory_is_not_used_for_segments(capsys):
    write_frames("a.mp4.parts", [0])
    assert "holds other files" in run_rejected("frames -o a.mp4", capsys)
