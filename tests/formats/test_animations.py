import numpy as np
import pytest
from PIL import Image

from solune.errors import SoluneError
from solune.formats.containers import open_clips
from tests.footage.samples import make_moving_frames


def write_animation(path):
    first, *others = (Image.fromarray(frame) for frame in make_moving_frames(5))
    first.save(path, save_all=True, append_images=others, duration=40, lossless=True, speed=10)
    return path


@pytest.mark.parametrize("suffix", ["webp", "avif", "png", "gif"])
def test_animation_is_detected_among_other_files(tmp_path, suffix):
    (clip,) = open_clips(write_animation(tmp_path / f"a.{suffix}"), is_only_input=False)
    assert len(clip) == 5 and clip.frame_rate == 25
    frames = np.stack(list(clip.read(range(1, 5, 2))))
    assert np.abs(frames - make_moving_frames(5)[1::2].astype(float)).mean() < (1.5 if suffix == "avif" else 1e-9)

    Image.fromarray(make_moving_frames(1)[0]).save(tmp_path / f"still.{suffix}")
    assert [len(clip) for clip in open_clips(tmp_path / f"still.{suffix}")] == [1]


@pytest.mark.parametrize("suffix", ["webp", "avif"])
def test_truncated_animation_is_rejected_on_open(tmp_path, suffix):
    path = write_animation(tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(SoluneError, match=r"truncated|damaged"):
        open_clips(path)
