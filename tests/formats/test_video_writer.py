from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solune.formats.video_writer import SUFFIXES, SegmentEncoder, concatenate_segments

COLORS = [(255, 0, 0), (255, 229, 0), (0, 209, 255), (88, 0, 255), (255, 255, 255)]


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=6)
@given(
    height=st.integers(1, 41),
    width=st.integers(1, 41),
    rate=st.sampled_from([Fraction(30000, 1001), Fraction(24), Fraction(5, 2)]),
)
def test_concatenated_segments_keep_order_colors_and_times(tmp_path, suffix, height, width, rate):
    segments = {tmp_path / "a": COLORS[:2], tmp_path / "b": COLORS[2:3], tmp_path / "c": COLORS[3:]}
    for path, colors in segments.items():
        encoder = SegmentEncoder(path, (height, width), rate)
        for color in colors:
            encoder.add_frame(np.full((height, width, 3), color, np.uint8))
        encoder.close()
    concatenate_segments(segments, tmp_path / f"a:%d{suffix}", rate)

    with av.open(tmp_path / f"a:%d{suffix}") as video:
        frames = list(video.decode(video=0))
        assert video.streams.video[0].guessed_rate == rate
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(5) / float(rate), atol=1e-3)
    assert (frames[0].height, frames[0].width) == (height + height % 2, width + width % 2)
    np.testing.assert_allclose([frame.to_ndarray(format="rgb24")[0, 0] for frame in frames], COLORS, atol=8)


def test_frame_of_another_size_is_padded_not_stretched(tmp_path):
    encoder = SegmentEncoder(tmp_path / "a", (32, 64), Fraction(10))
    encoder.add_frame(np.full((100, 100, 3), 255, np.uint8))
    encoder.close()
    with av.open(tmp_path / "a") as video:
        row = next(video.decode(video=0)).to_ndarray(format="gray")[16]
    assert (row > 128).tolist() == [False] * 16 + [True] * 32 + [False] * 16
