import pickle
import re
import shlex

import numpy as np
import pytest
import tifffile
from PIL import Image

from solune.errors import SoluneError
from solune.footage import open_footage
from solune.formats.video_reader import Video
from tests.footage.samples import make_moving_frames, make_noise, write_video

PCO = {"software": "PCO_Recorder", "metadata": None}


def make_shot(seed, count=2):
    """Frames of one scene that moves to the right."""
    return [np.roll(make_noise((48, 64), seed=seed), 2 * step, axis=1) for step in range(count)]


SHOTS = np.array([make_shot(seed) for seed in range(4)])  # shots × exposures × H × W
PAGES = SHOTS.reshape(-1, 48, 64)
STACKED = SHOTS.reshape(-1, 96, 64)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_frames(name_template, frames, **options):
    for number, frame in enumerate(frames):
        tifffile.imwrite(name_template.format(number), frame, photometric="minisblack", **options)


def assert_pairs(footage, expected):
    """Check the pairs of `footage` by streaming, resuming, indexing and splitting."""
    copy = pickle.loads(pickle.dumps(footage))
    indexed = [copy[index] for index in range(len(copy))]
    resumed = [next(footage.pairs(index)) for index in range(len(footage))]
    for pairs in (list(footage), indexed, resumed, [pair for part in footage.split() for pair in part]):
        np.testing.assert_array_equal([(pair.first, pair.second) for pair in pairs], expected)
        assert [pair.name for pair in pairs] == footage.names


def parse_suggested_options(*sources, **options):
    """Return the options that the error message for this footage suggests, each as keyword arguments."""
    with pytest.raises(SoluneError) as exception_info:
        open_footage(*sources, **options)
    suggestions = re.findall(
        r"(?:pass|or|with) (?:--|`)(pairing|time.axis|frames)[ =]([\w:]+)", str(exception_info.value)
    )
    return [
        {"frames": slice(*map(int, value.split(":")))} if option == "frames" else {option.replace("-", "_"): value}
        for option, value in suggestions
    ]


LAYOUTS = {
    "pages": (lambda: save_frames("run.tif", [PAGES]), {"pairing": "pairs"}, 2),
    "pages, by content": (lambda: save_frames("run.tif", [PAGES]), {}, 2),
    "numbered files, by content": (lambda: save_frames("f{}.tif", PAGES), {}, 2),
    "two-page files": (lambda: save_frames("f{}.tif", SHOTS), {}, 2),
    "letter last": (lambda: [save_frames("{}a.tif", SHOTS[:, 0]), save_frames("{}b.tif", SHOTS[:, 1])], {}, 2),
    "letter first": (lambda: [save_frames("A_{}.tif", SHOTS[:, 0]), save_frames("B_{}.tif", SHOTS[:, 1])], {}, 2),
    "digit first": (lambda: [save_frames("img1_{}.tif", SHOTS[:, 0]), save_frames("img2_{}.tif", SHOTS[:, 1])], {}, 2),
    "tagged images": (lambda: save_frames("f{}.tif", STACKED, **PCO), {}, 1),
    "tagged stack": (lambda: save_frames("run.tif", [STACKED], **PCO), {}, 1),
    "stacked images": (lambda: save_frames("f{}.tif", STACKED), {"pairing": "stacked"}, 1),
    "stacked pages": (lambda: save_frames("run.tif", [STACKED]), {"pairing": "stacked"}, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_double_exposure_layouts_give_expected_pairs(layout):
    write_files, options, frames_per_pair = LAYOUTS[layout]
    write_files()
    assert_pairs(open_footage(".", **options), SHOTS)
    assert_pairs(open_footage(".", frames=slice(frames_per_pair, 3 * frames_per_pair), **options), SHOTS[1:3])
    assert_pairs(open_footage(".", stride=2, **options), SHOTS[::2])
    with pytest.raises(SoluneError, match="leave no pair"):
        open_footage(".", frames=slice(50, 60), **options)


def test_results_are_named_after_first_exposure():
    save_frames("f{}.tif", STACKED[:2], **PCO)
    save_frames("pages.tif", [PAGES[:4]])
    save_frames("stacked.tif", [STACKED[:2]], **PCO)
    assert open_footage("f0.tif").names == ["f0"]
    assert open_footage("f0.tif", "f1.tif").names == ["f0", "f1"]
    assert open_footage("stacked.tif").names == ["000000", "000001"]
    assert open_footage("pages.tif").names == ["000000", "000002"]
    assert "1 unrelated pair" in open_footage("pages.tif").summary
    assert len(open_footage("pages.tif", pairing="chain")) == 3


def test_paired_video_is_decoded_once(tmp_path, monkeypatch):
    path = write_video(tmp_path / "clip.mp4", make_moving_frames(6))
    chained = [(pair.first, pair.second) for pair in open_footage(path)]
    footage = open_footage(path, pairing="pairs")
    assert_pairs(footage, chained[::2])
    read_calls, original_read = [], Video.read
    monkeypatch.setattr(
        Video, "read", lambda video, indices: read_calls.append(indices) or original_read(video, indices)
    )
    assert len(list(footage)) == 3 and read_calls == [range(6)]


def test_tagged_single_exposures_are_chained():
    frames = make_shot(0, count=3)
    save_frames(
        "f{}.tif",
        [np.vstack([frame, bottom_frame]) for frame, bottom_frame in zip(frames, make_shot(1, count=3), strict=True)],
        **PCO,
    )
    footage = open_footage(".")
    assert footage.names == ["f0", "f1"] and footage[0].first.shape == (96, 64)


def test_inconclusive_tag_suggests_pairing_options():
    save_frames("f{}.tif", make_noise((3, 96, 64)), **PCO)
    assert [len(open_footage(".", **options)) for options in parse_suggested_options(".")] == [3, 2]


def test_sequence_letters_are_chained_separately():
    save_frames("a_{}.tif", make_shot(0, count=3))
    save_frames("b_{}.tif", make_shot(1, count=3))
    assert open_footage(".").names == ["a_0", "a_1", "b_0", "b_1"]


def test_ambiguous_letters_suggest_options():
    frames = make_shot(0, count=6)
    save_frames("a_{}.tif", frames[::2])
    save_frames("b_{}.tif", frames[1::2])
    names = [open_footage(".", **options).names for options in parse_suggested_options(".")]
    assert names == [["a_0", "a_1", "a_2"], ["a_0", "a_1", "b_0", "b_1"]]


def test_odd_page_count_suggests_frame_ranges():
    save_frames("run.tif", [PAGES[:5]])
    drop_last, drop_first = parse_suggested_options("run.tif", pairing="pairs")
    assert_pairs(open_footage("run.tif", pairing="pairs", **drop_last), SHOTS[:2])
    assert open_footage("run.tif", pairing="pairs", **drop_first).names == ["000001", "000003"]


def test_single_stacked_image_suggests_stacked_pairing():
    Image.fromarray(STACKED[0]).save("both.png")
    (options,) = parse_suggested_options("both.png")
    assert_pairs(open_footage("both.png", **options), SHOTS[:1])
    Image.fromarray(STACKED[0, 1:]).save("odd.png")
    with pytest.raises(SoluneError, match="95 rows"):
        open_footage("odd.png", **options)[0]


def test_suggested_axis_and_pairing_options_work():
    save_frames("z{}.tif", make_shot(0, count=3))
    assert [len(open_footage("z*", **options)) for options in parse_suggested_options("z*")] == [2]
    tifffile.imwrite("depth.tif", PAGES[:3], imagej=True, metadata={"axes": "ZYX"})
    assert [len(open_footage("depth.tif", **options)) for options in parse_suggested_options("depth.tif")] == [2]
    tifffile.imwrite("color.tif", PAGES[:3], photometric="rgb", planarconfig="separate")
    assert [len(open_footage("color.tif", **options)) for options in parse_suggested_options("color.tif")] == [2]
    for name in ("x_cat", "x_dog", "x_emu", "x_fox"):
        save_frames(f"{name}.tif", PAGES[:1])
    assert [len(open_footage("x_*", **options)) for options in parse_suggested_options("x_*")] == [3, 2]


def test_suggested_glob_resolves_duplicate_stems(tmp_path):
    (tmp_path / "run [1]").mkdir()
    for name in ("1.jpg", "1.png", "2.jpg", "2.png"):
        Image.fromarray(PAGES[0]).save(f"run [1]/{name}")
    with pytest.raises(SoluneError, match="have the same stem") as exception_info:
        open_footage("run [1]")
    assert open_footage(shlex.split(str(exception_info.value))[-1]).names == ["1"]
