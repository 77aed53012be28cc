import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from solune.errors import SoluneError
from solune.footage import open_footage
from solune.footage.discovery import MANIFEST_NAME
from solune.formats import video_writer
from solune.formats.flow import write_flow
from solune.formats.images import write_image
from tests.footage.samples import make_moving_frames, make_noise, write_video
from tests.formats.test_dicom import write_dicom
from tests.formats.test_exr import write_exr


def write_images(root, *names):
    """Write images whose pixel value is their index in `names`."""
    for value, name in enumerate(names):
        write_image(root / name, np.full((4, 6), value, np.uint8), "footage")
    return [root / name for name in names]


def get_pair_values(footage):
    return [(pair.first.max(), pair.second.max()) for pair in footage]


def test_directory_is_read_in_numeric_order_without_unrelated_files(tmp_path):
    files = write_images(tmp_path, "8.png", "9.PNG", "10.tif", ".thumbnails/1.png", ".thumbnails/2.png")[:3]
    for unrelated_name in ("Thumbs.db", "._11.png", "notes.txt", "8.flo", "9.pfm"):
        (tmp_path / unrelated_name).write_text("stray")
    for sources in ([tmp_path], [tmp_path / "*"], sorted(tmp_path.glob("[!.]*")), [tmp_path, files[0]]):
        footage = open_footage(*sources)
        assert (footage.summary, footage.names, footage.files) == ("1 sequence, 2 pairs", ["8", "9"], files)
        assert get_pair_values(footage) == [(0, 1), (1, 2)]


def test_two_images_pair_in_the_order_given(tmp_path):
    first_path, second_path = write_images(tmp_path, "x/1.png", "y/other.bmp")
    assert get_pair_values(open_footage(second_path, first_path)) == [(1, 0)]
    assert get_pair_values(open_footage(second_path, second_path)) == [(1, 1)]
    assert open_footage(second_path, first_path)[0].paths == (second_path, first_path)


def test_brackets_in_existing_name_are_literal(tmp_path):
    write_images(tmp_path, "run [1]/é1.png", "run [1]/é2.png", "run 1/1.png", "run 1/2.png")
    assert (
        get_pair_values(open_footage(tmp_path / "run [1]"))
        == get_pair_values(open_footage(tmp_path / "run [1]/*.png"))
        == [(0, 1)]
    )
    assert len(open_footage(tmp_path / "**/*.png")) == 2


def test_labels_and_results_are_not_footage(tmp_path):
    directories = ["flow_cell", "occlusions/alley", "out"]
    write_images(tmp_path, *(f"{directory}/{number}.png" for directory in directories for number in (1, 2)))
    write_images(tmp_path, "flow_cell/1_mask.png", "flow_cell/2_mask.png", "cover.png")
    (tmp_path / "out" / MANIFEST_NAME).write_text("{}")
    (tmp_path / "flow_cell/loop").symlink_to(tmp_path / "flow_cell")
    for source in (tmp_path, tmp_path / "*", tmp_path / "**/*.png"):
        footage = open_footage(source)
        assert get_pair_values(footage) == [(0, 1)]
        assert "1 unpaired frame" in footage.summary and "4 flow or mask images" in footage.summary
    assert get_pair_values(open_footage(tmp_path / "occlusions")) == [(2, 3)]


@pytest.fixture
def mixed_footage(tmp_path):
    write_video(tmp_path / "clip.mp4", make_moving_frames(8))
    write_video(tmp_path / "Clip.mkv", make_moving_frames(2))
    write_images(tmp_path, "pairs/x_a.png", "pairs/x_b.png")
    tifffile.imwrite(tmp_path / "stack.tif", make_noise((3, 2, 8, 8)), imagej=True, metadata={"axes": "TCYX"})
    return open_footage(tmp_path)


def test_mixed_directory_has_unique_names(mixed_footage):
    assert mixed_footage.summary == "5 sequences, 13 pairs"
    assert len({name.casefold() for name in mixed_footage.names}) == 13
    assert {"clip/000006", "stack_c1/000001", "pairs/x_a"} <= set(mixed_footage.names)
    assert len(mixed_footage.files) == 5 and mixed_footage.frame_rate is None


def test_streaming_resuming_and_indexing_agree(mixed_footage):
    pairs, copy = list(mixed_footage.pairs()), pickle.loads(pickle.dumps(mixed_footage))
    assert [pair.name for pair in pairs] == mixed_footage.names
    assert sum(pairs[index].first is pairs[index - 1].second for index in range(1, 13)) == 13 - 5
    for index, pair in enumerate(pairs):
        for other in (copy[index], copy[index - 13], next(mixed_footage.pairs(index))):
            assert other.name == pair.name
            np.testing.assert_array_equal([other.first, other.second], [pair.first, pair.second])
    assert not list(mixed_footage.pairs(13))
    with pytest.raises(IndexError):
        mixed_footage[13]


def test_range_and_stride_keep_the_source_numbers_and_real_time(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_moving_frames(12))
    footage = open_footage(path, frames=slice(2, 10), stride=3)
    assert footage.names == ["000002", "000005"] and footage.frame_rate == Fraction(25, 3)
    np.testing.assert_array_equal(footage[1].second, open_footage(path)[8].first)


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_animation_is_a_video(tmp_path, suffix):
    frames = [Image.fromarray(frame) for frame in make_moving_frames(3)]
    frames[0].save(tmp_path / f"a.{suffix}", save_all=True, append_images=frames[1:], duration=100)
    np.testing.assert_array_equal(
        [pair.second for pair in open_footage(tmp_path / f"a.{suffix}")], make_moving_frames(3)[1:]
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("gone.mp4", {}, r"gone\.mp4: no such file"),
        ("*.jpg", {}, "no images"),
        ("empty.mp4", {}, r"empty\.mp4: is empty"),
        ("notes.txt", {}, r"notes\.txt: is not an image"),
        ("notes.mp4", {}, r"notes\.mp4: .*not a video"),
        ("one.mp4", {}, r"one\.mp4: has a single frame"),
        ("named/cat.png", {}, r"cat\.png: has a single frame"),
        ("named", {}, "--pairing chain"),
        ("sizes", {}, r"1\.png is 4×6 but .*2\.png is 5×6"),
        ("sizes", {"stride": 2}, "leave no pair"),
        ("sizes", {"frames": slice(5, 9)}, "leave no pair"),
        ("sizes", {"stride": 0}, "at least 1"),
        ("sizes", {"pairing": "guess"}, "--pairing must be"),
    ],
)
def test_invalid_footage_raises_one_line_error(tmp_path, source, options, message):
    write_images(tmp_path, "named/cat.png", "named/dog.png", "sizes/1.png")
    write_image(tmp_path / "sizes/2.png", make_noise((5, 6)), "footage")
    write_video(tmp_path / "one.mp4", make_moving_frames(1))
    for name, text in {"empty.mp4": "", "notes.txt": "notes", "notes.mp4": "notes"}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(SoluneError, match=message) as exception_info:
        list(open_footage(tmp_path / source, **options))
    assert "\n" not in str(exception_info.value)


def test_split_gives_each_sequence_with_its_name_and_files(mixed_footage):
    parts = mixed_footage.split()
    assert [part.name for part in parts] == ["Clip~0", "clip~1", "stack_c0", "stack_c1", "pairs/x_a"]
    assert [len(part.files) for part in parts] == [1, 1, 1, 1, 2]
    for pair, expected in zip((pair for part in parts for pair in part), mixed_footage, strict=True):
        assert pair.name == expected.name
        np.testing.assert_array_equal(pair.second, expected.second)


def test_skipped_files_do_not_change_result_names(tmp_path):
    video_bytes = write_video(tmp_path / "good.mp4", make_moving_frames(3)).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(video_bytes[: len(video_bytes) // 2])
    (tmp_path / "stack.tif").write_text("no TIFF")
    write_images(tmp_path, "odd/3.png", "odd/7.png", "odd/20.png")
    with pytest.raises(SoluneError, match="truncated"):
        open_footage(tmp_path)
    footage = open_footage(tmp_path, skip_bad=True)
    causes = {path.name: cause for path, cause in footage.skipped}
    assert list(causes) == ["cut.mp4", "stack.tif", "odd"]
    assert causes["cut.mp4"].startswith("is truncated") and "regular" in causes["odd"]
    assert footage.names == ["good/000000", "good/000001"]
    with pytest.raises(SoluneError, match=r"cut\.mp4: is truncated"):
        open_footage(tmp_path / "cut.mp4", skip_bad=True)
    (tmp_path / "cut.mp4").write_bytes(video_bytes)
    assert open_footage(tmp_path, skip_bad=True).names[2:] == footage.names


def test_unreadable_image_does_not_shift_pairs(tmp_path):
    files = write_images(tmp_path, *(f"{number}.tif" for number in range(6)))
    files[2].write_text("no TIFF")
    assert get_pair_values(open_footage(tmp_path, pairing="pairs", skip_bad=True)) == [(0, 1), (4, 5)]
    for pairing in ("auto", "chain"):
        assert get_pair_values(open_footage(tmp_path, pairing=pairing, skip_bad=True)) == [(0, 1), (3, 4), (4, 5)]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="counts open files as Linux lists them")
def test_many_clips_hold_no_file_open(tmp_path):
    clip = write_video(tmp_path / "0.mp4", make_moving_frames(2)).read_bytes()
    for number in range(1, 10):
        (tmp_path / f"{number}.mp4").write_bytes(clip)
        tifffile.imwrite(tmp_path / f"{number}.tif", make_noise((2, 8, 8)))
    initial_descriptors = set(Path("/proc/self/fd").iterdir())
    parts = open_footage(tmp_path).split()
    assert len(parts) == 19 and len(set(Path("/proc/self/fd").iterdir())) <= len(initial_descriptors)


def test_summary_reports_gap(tmp_path):
    write_images(tmp_path, "1.png", "2.png", "4.png", "5.png")
    assert f"1 gap, e.g. from {tmp_path / '2.png'} to 4.png" in open_footage(tmp_path).summary


@pytest.mark.parametrize("sources", [["clip.mp4"], ["chain"], ["chain/1.png", "chain/2.png"], ["."]])
def test_unused_options_are_rejected(tmp_path, sources):
    write_video(tmp_path / "clip.mp4", make_moving_frames(2))
    write_images(tmp_path, "chain/1.png", "chain/2.png")
    paths = [tmp_path / source for source in sources]
    with pytest.raises(SoluneError, match=r"--time-axis Z names no axis.*omit it"):
        open_footage(*paths, time_axis="Z")
    if paths[0].is_file():
        with pytest.raises(SoluneError, match=r"--pairing consecutive.*omit it"):
            open_footage(*paths, pairing="consecutive")
    assert len(open_footage(*paths)) > 0


def test_solune_outputs_are_excluded(tmp_path):
    files = write_images(tmp_path, "f1.png", "f2.png")
    for name in ("f3.png", "flow_1.jpg", "flow_2.jpg"):
        write_image(tmp_path / name, make_noise((4, 6, 3)))
    encoder = video_writer.SegmentEncoder(tmp_path / "segment", (64, 128), Fraction(25))
    for frame in make_moving_frames(3):
        encoder.add_frame(frame)
    encoder.close()
    video_writer.concatenate_segments([tmp_path / "segment"], tmp_path / "flow.mp4", Fraction(25))
    for sources in ([tmp_path], [tmp_path / "f*"], sorted(tmp_path.iterdir())):
        footage = open_footage(*sources)
        assert footage.files == files and "4 solune results" in footage.summary
    clip = write_video(tmp_path / "clip.mp4", make_moving_frames(2))
    assert open_footage(clip, tmp_path / "flow.mp4").files == [clip]
    with pytest.raises(SoluneError, match="solune wrote"):
        open_footage(tmp_path / "flow*")
    assert len(open_footage(tmp_path / "flow.mp4")) == 2


def test_search_finds_every_format_and_excludes_flow(tmp_path):
    gray = make_noise((2, 16, 16))
    first, second = map(Image.fromarray, make_moving_frames(2))
    for name in ("a.webp", "b.avif"):
        first.save(tmp_path / name, save_all=True, append_images=[second])
    np.save(tmp_path / "c.npy", gray)
    write_dicom(tmp_path / "d.dcm", gray)
    for number in (0, 1):
        write_dicom(tmp_path / f"1.2.840.{9 + number}", gray[number])
        write_exr(tmp_path / f"render{number}.exr", {"Y": gray[number].astype(np.float32)})
        np.save(tmp_path / f"render{number}.npy", gray[number])  # such as a depth map
        for suffix in ("npy", "exr", "png"):
            write_flow(tmp_path / f"{suffix}_out{number}.{suffix}", np.ones((16, 16, 2), np.float32))
    footage = open_footage(tmp_path)
    assert footage.names == ["a/000000", "b/000000", "c/000000", "d/000000", "1.2.840.9", "render0"]


def test_unsupported_footage_is_named(tmp_path):
    (tmp_path / "cells.nd2").write_text("cells")
    with pytest.raises(SoluneError, match=r"cells\.nd2: .*unsupported"):
        open_footage(tmp_path)
    write_images(tmp_path, "1.png", "2.png")
    assert "1 unsupported file" in open_footage(tmp_path).summary


def test_directory_of_slices_is_skipped(tmp_path):
    (tmp_path / "head").mkdir()
    for depth in range(3):
        write_dicom(tmp_path / f"head/{depth}.dcm", make_noise((8, 8)), ImagePositionPatient=[0, 0, depth])
    write_images(tmp_path, "1.png", "2.png")
    footage = open_footage(tmp_path, skip_bad=True)
    assert footage.names == ["1"] and [path.name for path, _ in footage.skipped] == ["head"]
