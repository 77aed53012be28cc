"""A header that declares a billion frames must not cause a proportional allocation."""

import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid

from solune.errors import SoluneError
from solune.formats.calibration import read_calibration
from solune.formats.containers import open_clips
from tests.footage.samples import make_moving_frames, make_noise, write_video
from tests.formats.test_dicom import write_dicom
from tests.formats.test_video_reader import write_cine

BILLION = 10**9
FRAMES = make_noise((5, 16, 32))


def assert_rejected_or_counted(path):
    tracemalloc.start()
    try:
        (clip,) = open_clips(path)
        read_calibration(clip)
        assert len(clip) == len(FRAMES)
    except SoluneError as error:
        assert "truncated" in error.reason
    finally:
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < 100 * 2**20


@pytest.mark.parametrize(
    ("options", "template"),
    [
        ({"ome": True}, 'SizeT="{}"'),
        ({"ome": True}, 'PlaneCount="{}"'),
        ({"imagej": True}, "frames={}"),
        ({"imagej": True}, "={}"),
        ({"imagej": True, "truncate": True}, "={}"),
        ({}, "[{},"),
        ({"truncate": True}, "[{},"),
    ],
)
def test_tiff_description(tmp_path, options, template):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, FRAMES, metadata={"axes": "TYX"}, **options)
    description = tifffile.tiffcomment(path)
    assert template.format(5) in description
    tifffile.tiffcomment(path, description.replace(template.format(5), template.format(BILLION)).encode())
    assert_rejected_or_counted(path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.JPEGLSLossless])
def test_dicom_number_of_frames(tmp_path, syntax):
    assert_rejected_or_counted(write_dicom(tmp_path / "a.dcm", FRAMES, syntax, NumberOfFrames=BILLION))


def test_npy_shape(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "u1", "fortran_order": False, "shape": (BILLION, 16, 32)})
        file.write(FRAMES.tobytes())
    assert_rejected_or_counted(tmp_path / "a.npy")


def overwrite_count(path, marker, offset, struct_format):
    """Write a billion at `offset` from the first `marker` in the file."""
    content = bytearray(path.read_bytes())
    struct.pack_into(struct_format, content, content.index(marker) + offset, BILLION)
    path.write_bytes(content)
    return path


def test_video_headers(tmp_path):
    assert_rejected_or_counted(overwrite_count(write_cine(tmp_path / "a.cine", FRAMES), b"CI", 20, "<I"))
    avi_path = write_video(tmp_path / "a.avi", make_moving_frames(5), "mpeg4")
    assert_rejected_or_counted(overwrite_count(avi_path, b"strh", 40, "<I"))


def test_animated_png_control_chunk(tmp_path):
    first, *other_images = map(Image.fromarray, FRAMES)
    first.save(tmp_path / "a.png", save_all=True, append_images=other_images)
    content = bytearray(overwrite_count(tmp_path / "a.png", b"acTL", 4, ">I").read_bytes())
    start = content.index(b"acTL")
    struct.pack_into(">I", content, start + 12, zlib.crc32(content[start : start + 12]))
    (tmp_path / "a.png").write_bytes(content)
    assert_rejected_or_counted(tmp_path / "a.png")
