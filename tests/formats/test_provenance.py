from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image

from solune.formats import images, video_writer
from solune.formats.flow import write_flow
from solune.formats.provenance import written_by_solune
from tests.footage.samples import make_moving_frames, make_noise, write_video

IMAGE_SUFFIXES = ["avif", "bmp", "gif", "jp2", "jpg", "pgm", "png", "ppm", "tga", "tif", "webp"]


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
@pytest.mark.parametrize("shape", [(2, 3), (120, 130, 3)])
def test_image_is_marked_and_has_the_same_pixels(tmp_path, suffix, shape):
    marked, unmarked = tmp_path / f"marked.{suffix}", tmp_path / f"unmarked.{suffix}"
    images.write_image(marked, make_noise(shape))
    Image.fromarray(make_noise(shape)).save(unmarked)
    assert written_by_solune(marked) and not written_by_solune(unmarked)
    np.testing.assert_array_equal(images.read_image(marked), images.read_image(unmarked))


@pytest.mark.parametrize("suffix", ["bmp", "ppm"])
def test_opencv_reads_file_with_mark_outside_metadata(tmp_path, suffix):
    images.write_image(tmp_path / f"a.{suffix}", make_noise((5, 7, 3)))
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / f"a.{suffix}"))[..., ::-1], make_noise((5, 7, 3)))


def test_kitti_flow_and_16_bit_png_are_marked(tmp_path):
    write_flow(tmp_path / "flow.png", np.zeros((3, 4, 2)))
    images.write_image(tmp_path / "deep.png", make_noise((3, 4), np.uint16))
    assert written_by_solune(tmp_path / "flow.png") and written_by_solune(tmp_path / "deep.png")
    np.testing.assert_array_equal(images.read_image(tmp_path / "deep.png"), make_noise((3, 4), np.uint16), strict=True)


def test_footage_mark_differs_from_result_mark(tmp_path):
    images.write_image(tmp_path / "a.png", make_noise((3, 4)), "footage")
    assert written_by_solune(tmp_path / "a.png", "footage") and not written_by_solune(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", video_writer.SUFFIXES)
@pytest.mark.parametrize("kind", ["result", "footage"])
def test_long_video_is_marked(tmp_path, suffix, kind):
    encoder = video_writer.SegmentEncoder(tmp_path / "segment", (16, 16), Fraction(25))
    for frame in make_noise((100, 16, 16, 3)):
        encoder.add_frame(frame)
    encoder.close()
    video_writer.concatenate_segments([tmp_path / "segment"] * 20, tmp_path / f"a{suffix}", Fraction(25), kind)
    assert written_by_solune(tmp_path / f"a{suffix}", kind)
    assert written_by_solune(tmp_path / f"a{suffix}") == (kind == "result")


def test_other_files_are_not_marked(tmp_path):
    (tmp_path / "empty.png").touch()
    for path in (
        write_video(tmp_path / "a.mp4", make_moving_frames(2)),
        tmp_path,
        tmp_path / "gone.png",
        tmp_path / "empty.png",
    ):
        assert not written_by_solune(path)
