import logging
import pickle

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from solune.errors import SoluneError
from solune.formats.images import read_image
from solune.formats.tiff import find_stacks
from tests.footage.samples import make_noise

WRITE_OPTIONS = {
    "plain": {"metadata": None},
    "shaped": {},
    "lzw": {"compression": "lzw", "predictor": True},
    "tiled": {"tile": (16, 16), "bigtiff": True},
    "imagej": {"imagej": True, "metadata": {"axes": "TYX"}, "byteorder": ">"},
    "imagej with one page listed": {"imagej": True, "metadata": {"axes": "TYX"}, "truncate": True},
    "ome": {"ome": True, "metadata": {"axes": "TYX"}},
}


def read_frames(path, time_axis=None):
    return {stack.label: np.stack(list(stack.read(range(len(stack))))) for stack in find_stacks(path, time_axis)}


@pytest.mark.parametrize("variant", WRITE_OPTIONS)
@given(shape=st.tuples(st.integers(2, 6), st.integers(2, 20), st.integers(5, 20)))
def test_stack_round_trip(tmp_path, variant, shape):
    pixels = make_noise(shape, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack", **WRITE_OPTIONS[variant])
    np.testing.assert_array_equal(read_frames(tmp_path / "a.tif")[""], pixels, strict=True)


@pytest.mark.parametrize("variant", WRITE_OPTIONS)
@pytest.mark.parametrize("count", [3, 6])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.8])
def test_truncated_stack_is_rejected(tmp_path, caplog, variant, count, fraction):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, make_noise((count, 32, 32), np.uint16), photometric="minisblack", **WRITE_OPTIONS[variant])
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(SoluneError, match=r"a\.tif: is truncated"):
        find_stacks(path)
    assert not caplog.text


def test_pages_appended_one_by_one_are_one_stack_without_the_thumbnail(tmp_path):
    pixels = make_noise((3, 8, 10, 3))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in pixels:
            file.write(page)
        file.write(pixels[0, ::2, ::2], subfiletype=1)
    np.testing.assert_array_equal(read_frames(tmp_path / "a.tif")[""], pixels)


def test_pages_stored_in_different_ways_keep_their_order(tmp_path):
    pixels = make_noise((4, 8, 10))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page, compression in zip(pixels, [None, "lzw", None, "lzw"], strict=True):
            file.write(page, compression=compression, metadata=None)
    np.testing.assert_array_equal(read_frames(tmp_path / "a.tif")[""], pixels)


def test_blocks_appended_one_by_one_are_one_stack(tmp_path):
    pixels = make_noise((2, 5, 8, 10))
    for block in pixels:
        tifffile.imwrite(tmp_path / "a.tif", block, append=True)
    tifffile.imwrite(tmp_path / "a.tif", pixels[0, 0], append=True)
    np.testing.assert_array_equal(read_frames(tmp_path / "a.tif")[""], [*pixels[0], *pixels[1], pixels[0, 0]])


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True, "compression": "zlib"}])
def test_each_channel_and_depth_is_its_own_stack(tmp_path, options):
    pixels = make_noise((3, 2, 2, 8, 10), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, metadata={"axes": "TZCYX"}, **options)
    stacks = read_frames(tmp_path / "a.tif")
    assert list(stacks) == ["_z0_c0", "_z0_c1", "_z1_c0", "_z1_c1"]
    np.testing.assert_array_equal(stacks["_z1_c0"], pixels[:, 1, 0])


@pytest.mark.parametrize("axis", "ZC")
def test_depth_or_channel_as_time_requires_time_axis(tmp_path, axis):
    pixels = make_noise((5, 8, 10))
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": f"{axis}YX"})
    with pytest.raises(SoluneError, match=f"pass `time_axis={axis}`"):
        find_stacks(tmp_path / "a.tif")
    with pytest.raises(SoluneError, match="`time_axis=T` does not name"):
        find_stacks(tmp_path / "a.tif", "T")
    np.testing.assert_array_equal(read_frames(tmp_path / "a.tif", axis.lower())[""], pixels)


def test_unlabeled_axis_is_selected_by_index(tmp_path):
    pixels = make_noise((2, 5, 8, 10))
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    with pytest.raises(SoluneError, match="`time_axis=0` or `time_axis=1`"):
        find_stacks(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_frames(tmp_path / "a.tif", "1")["_q1"], pixels[1])


def test_planar_color_is_one_image_by_default(tmp_path):
    pixels = make_noise((3, 8, 10), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), pixels.transpose(1, 2, 0))
    np.testing.assert_array_equal(read_frames(tmp_path / "a.tif", "S")[""], pixels)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (1, 6, 7), (6, 7, 1), (1, 1, 3), (1, 6, 7, 3)])
def test_axes_of_length_one(tmp_path, shape):
    pixels = make_noise(shape).astype(np.float32)
    color = shape[-1] == 3
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb" if color else "minisblack")
    image = read_image(tmp_path / "a.tif")
    assert image.ndim == 2 + color
    np.testing.assert_array_equal(image.squeeze(), pixels.squeeze(), strict=True)


def test_one_plane_of_an_ome_set_is_one_image(tmp_path):
    description = tifffile.OmeXml()
    description.addimage("uint8", (5, 8, 10), (5, 1, 1, 8, 10, 1), axes="TYX")
    tifffile.imwrite(tmp_path / "t0.ome.tif", make_noise((8, 10)), description=description.tostring(), metadata=None)
    np.testing.assert_array_equal(read_image(tmp_path / "t0.ome.tif"), make_noise((8, 10)))


def test_white_is_zero(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_noise((8, 10)), photometric="miniswhite")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), 255 - make_noise((8, 10)))


def test_read_image_rejects_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_noise((5, 8, 10)))
    with pytest.raises(SoluneError, match="stack of 5 images"):
        read_image(tmp_path / "a.tif")


def test_oversized_page_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_noise((8, 10)), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(2**30)
    with pytest.raises(SoluneError, match="over the limit"):
        read_image(tmp_path / "a.tif")


def write_pages(path, pages, **options):
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            file.write(page, **options)
    return path


@given(lengths=st.lists(st.integers(1, 6), min_size=2, max_size=4), compression=st.sampled_from([None, "zlib"]))
def test_appended_blocks_of_channels_continue_each_other(tmp_path, lengths, compression):
    pixels = make_noise((sum(lengths), 2, 8, 10))
    blocks = np.split(pixels, np.cumsum(lengths)[:-1])
    stacks = read_frames(write_pages(tmp_path / "a.tif", blocks, metadata={"axes": "TCYX"}, compression=compression))
    assert list(stacks) == ["_c0", "_c1"]
    np.testing.assert_array_equal(stacks["_c1"], pixels[:, 1])


def test_appended_volumes_are_time_points(tmp_path):
    pixels = make_noise((3, 2, 8, 10))
    stacks = read_frames(write_pages(tmp_path / "a.tif", pixels, metadata={"axes": "ZYX"}))
    np.testing.assert_array_equal([stacks["_z0"], stacks["_z1"]], pixels.swapaxes(0, 1))


def test_blocks_of_another_size_are_another_series(tmp_path):
    stacks = read_frames(write_pages(tmp_path / "a.tif", [make_noise((5, 8, 10)), make_noise((2, 4, 5))]))
    assert {label: stack.shape for label, stack in stacks.items()} == {"_series0": (5, 8, 10), "_series1": (2, 4, 5)}


def test_unmarked_thumbnail_is_skipped(tmp_path):
    path = write_pages(tmp_path / "a.tif", [make_noise((4, 5)), make_noise((16, 20))], metadata=None)
    np.testing.assert_array_equal(read_image(path), make_noise((16, 20)))


def test_ome_written_page_by_page_is_one_stack_but_named_scenes_are_not(tmp_path):
    pixels = make_noise((4, 8, 10), np.uint16)
    np.testing.assert_array_equal(read_frames(write_pages(tmp_path / "a.ome.tif", pixels))[""], pixels)
    with tifffile.TiffWriter(tmp_path / "b.ome.tif") as file:
        for well, page in zip("ABCD", pixels, strict=True):
            file.write(page, metadata={"Name": f"well {well}"})
    assert [len(stack) for stack in find_stacks(tmp_path / "b.ome.tif")] == [1] * 4


@pytest.mark.parametrize(
    ("settings", "label", "pages"),
    [
        ("state.configPath=x", "", slice(None)),
        ("state.configPath=x\rstate.acq.numberOfChannelsSave=2\rstate.acq.zoom=3", "_c1", slice(1, None, 2)),
        ("state.configPath=x\rstate.acq.numberOfZSlices=3", "_z1", slice(4, 8)),
        ("scanimage.SI4.channelsSave = [1;3;4]\nscanimage.SI4.x = 1", "_c2", slice(2, None, 3)),
        ("scanimage.SI5.stackNumSlices = 2\nscanimage.SI5.fastZEnable = true", "_z0", slice(0, None, 2)),
    ],
)
def test_classic_scanimage_keeps_every_page_and_splits_channels(tmp_path, settings, label, pages):
    pixels = make_noise((12, 8, 10), np.int16)
    path = write_pages(tmp_path / "a.tif", pixels, metadata=None, description=settings)
    np.testing.assert_array_equal(read_frames(path)[label], pixels[pages], strict=True)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"compression": "zlib"}])
@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_reading_a_frame_does_not_scan_all_pages(tmp_path, monkeypatch, name, options):
    pixels = make_noise((100, 4, 5))
    (stack,) = pickle.loads(pickle.dumps(find_stacks(write_pages(tmp_path / name, pixels, **options))))
    seeks, seek = [], tifffile.FileHandle.seek
    monkeypatch.setattr(tifffile.FileHandle, "seek", lambda *arguments: seeks.append(1) or seek(*arguments))
    np.testing.assert_array_equal(list(stack.read(range(97, 99))), pixels[97:99])
    assert 0 < len(seeks) < 50


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 8}, {"tile": (16, 16)}])
@pytest.mark.parametrize("fraction", [0, 0.45])
def test_short_strip_is_rejected_and_not_filled_with_zeros(tmp_path, caplog, compression, layout, fraction):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, make_noise((32, 32)), compression=compression, **layout)
    with tifffile.TiffFile(path, mode="r+") as file:
        tag = file.pages[0].tags["TileByteCounts" if "tile" in layout else "StripByteCounts"]
        tag.overwrite([tag.value[0], int(fraction * tag.value[1]), *tag.value[2:]])
    caplog.set_level(logging.CRITICAL, "tifffile")
    with pytest.raises(SoluneError, match="truncated"):
        read_image(path)
    assert logging.getLogger("tifffile").level == logging.CRITICAL


def test_double_exposure_and_depth_flags(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_noise((16, 8)), software="PCO_Recorder", metadata=None)
    tifffile.imwrite(tmp_path / "b.tif", make_noise((5, 16, 8)), imagej=True, metadata={"axes": "ZYX"})
    (double,), (volume,) = find_stacks(tmp_path / "a.tif"), find_stacks(tmp_path / "b.tif", "Z")
    assert (double.double_exposure, double.is_depth) == (True, False)
    assert (volume.double_exposure, volume.is_depth) == (False, True)


@pytest.mark.parametrize("variant", ["imagej", "ome"])
@pytest.mark.parametrize("frames_per_block", [1, 2])
def test_pages_appended_after_the_description_are_kept(tmp_path, variant, frames_per_block):
    pixels = make_noise((6, 8, 10))
    for block in pixels.reshape(-1, frames_per_block, 8, 10):
        tifffile.imwrite(tmp_path / "a.tif", block, append="force", metadata={"axes": "TYX"}, **{variant: True})
    np.testing.assert_array_equal(read_frames(tmp_path / "a.tif")[""], pixels)
