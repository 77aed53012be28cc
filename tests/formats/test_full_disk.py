from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import pytest

from solune.errors import SoluneError
from solune.formats import flow, video_writer
from solune.formats.images import write_image
from tests.footage.samples import make_noise

resource = pytest.importorskip("resource")


@contextmanager
def limit_file_size(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def assert_failed_write_keeps_existing_file(path, write):
    write(path)
    content, files = path.read_bytes(), set(path.parent.iterdir())
    for max_size in (0, len(content) // 2, len(content) - 200, len(content) - 1):
        with pytest.raises(SoluneError, match="cannot be written"), limit_file_size(max_size):
            write(path)
        assert path.read_bytes() == content and set(path.parent.iterdir()) == files


def encode_segment(path):
    encoder = video_writer.SegmentEncoder(path, (32, 32), Fraction(25))
    for frame in make_noise((5, 32, 32, 3)):
        encoder.add_frame(frame)
    encoder.close()


@pytest.mark.parametrize("suffix", [".bmp", ".jpg", ".png", ".ppm", ".tif", ".webp"])
def test_failed_image_write_keeps_existing_file(tmp_path, suffix):
    assert_failed_write_keeps_existing_file(
        tmp_path / f"a{suffix}", lambda path: write_image(path, make_noise((50, 60, 3)))
    )


@pytest.mark.parametrize("suffix", flow.SUFFIXES)
def test_failed_flow_write_keeps_existing_file(tmp_path, suffix):
    values = np.random.default_rng(0).normal(0, 50, (50, 60, 2))
    assert_failed_write_keeps_existing_file(tmp_path / f"a{suffix}", lambda path: flow.write_flow(path, values))


@pytest.mark.parametrize("suffix", video_writer.SUFFIXES)
def test_failed_video_write_keeps_existing_file(tmp_path, suffix):
    encode_segment(tmp_path / "segment")
    segments = [tmp_path / "segment"] * 2
    assert_failed_write_keeps_existing_file(
        tmp_path / f"a{suffix}", lambda path: video_writer.concatenate_segments(segments, path, Fraction(25))
    )


def test_short_segment_write_raises(tmp_path):
    encode_segment(tmp_path / "segment")
    size = (tmp_path / "segment").stat().st_size
    for max_size in (0, size // 2, size - 1):
        with pytest.raises(OSError, match="too large"), limit_file_size(max_size):
            encode_segment(tmp_path / "segment")
