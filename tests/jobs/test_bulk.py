"""Many sequences in one directory: adding, changing and skipping them, in both storage formats."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from solune import SoluneError
from solune.footage import open_footage
from solune.jobs.flow.job import write_results
from solune.jobs.flow.reader import open_results
from solune.jobs.job import Job
from solune.jobs.manifest import read_manifest
from solune.jobs.sharding import assign_shards, get_source_id, read_pairs
from tests.jobs.fake import read_all_files, run_flow, run_rejected, write_frames, write_video


@pytest.fixture(params=["flo", "compact"])
def output_options(request):
    return f"-o out/ --format {request.param}"


def read_levels(path="out"):
    """Return, for each stored sequence, the level of each pair's first frame, or None where it has no result."""
    return {
        name: [int(sequence[index].flow[0, 0, 1]) if done else None for index, done in enumerate(sequence.done)]
        for name, sequence in open_results(path).items()
    }


def test_new_clips_are_added_and_finished_ones_kept(output_options, estimator):
    write_video("clips/day1/a.mkv", [10, 11, 12])
    assert run_flow(f"clips {output_options}") == 0
    write_video("clips/day1/b.mkv", [20, 21])
    assert run_flow(f"clips {output_options}") == 0
    write_video("clips/day2/a.mkv", [30, 31])  # which shifts the names that the others would get
    assert run_flow(f"clips {output_options}") == 0
    write_video("elsewhere/c.mkv", [40, 41])
    assert run_flow(f"elsewhere/c.mkv {output_options}") == 0
    assert run_flow(f"clips/day1/b.mkv {output_options}") == 0
    assert estimator.estimated_levels == [10, 11, 20, 30, 40]
    assert read_levels() == {"a": [10, 11], "b": [20], "c": [40], "day2/a": [30]}


def test_each_copy_of_a_clip_gets_its_own_results(output_options):
    write_video("clips/x/a.mkv", [10, 11])
    write_video("clips/y/b.mkv", [20, 21])
    assert run_flow(f"clips {output_options}") == 0
    shutil.copytree("clips/x", "clips/w")
    assert run_flow(f"clips {output_options}") == 0
    assert read_levels() == {"w/a": [10], "x/a": [10], "y/b": [20]}


def test_changed_clip_is_skipped_or_recomputed_but_never_mixed(output_options, capsys):
    write_video("clips/a.mkv", [10, 11, 12, 13])
    write_video("clips/b.mkv", [20, 21])
    assert run_flow(f"clips {output_options}") == 0
    write_video("clips/a.mkv", [50, 51])
    write_video("clips/c.mkv", [30, 31])
    assert run_flow(f"clips {output_options}") == 1
    assert "skipped clips/a.mkv: out: holds results from other footage" in capsys.readouterr().err
    assert read_levels() == {"a": [10, 11, 12], "b": [20], "c": [30]}
    assert run_flow(f"clips {output_options} --overwrite") == 0
    assert read_levels() == {"a": [50], "b": [20], "c": [30]}
    assert not Path("out/a/000001.flo").exists()


def test_truncated_clip_is_reported_and_the_others_are_processed(output_options, capsys):
    for name in "abc":
        write_video(f"clips/{name}.mkv", [1, 2])
    complete_content = Path("clips/b.mkv").read_bytes()
    Path("clips/b.mkv").write_bytes(complete_content[:-60])
    for _ in range(2):
        assert run_flow(f"clips {output_options}") == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert "skipped clips/b.mkv: is truncated" in line
        assert read_levels() == {"a": [1], "c": [1]}
    Path("clips/b.mkv").write_bytes(complete_content)
    assert run_flow(f"clips {output_options}") == 0
    assert read_levels() == {"a": [1], "b": [1], "c": [1]}


def test_corrupt_image_skips_its_two_pairs_until_it_is_replaced(output_options, estimator, capsys):
    Path("frames/2.png").write_bytes(b"no image")
    for _ in range(2):
        assert run_flow(f"frames {output_options}") == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert "skipped frames/2.png: is not an image" in line
        assert read_levels() == {"0": [0, None, None, 3]}
    with pytest.raises(SoluneError, match="has no result"):
        open_results("out")["0"][1]
    write_frames("frames", range(7))  # and the chain has grown
    assert run_flow(f"frames {output_options}") == 0
    assert estimator.estimated_levels == [0, 3, 1, 2, 4, 5]
    assert read_levels() == {"0": [0, 1, 2, 3, 4, 5]}


def test_chains_merge_when_the_gap_between_them_is_filled(output_options, estimator):
    write_frames("frames", range(7))
    Path("frames/3.png").unlink()
    assert run_flow(f"frames {output_options}") == 0
    assert read_levels() == {"0": [0, 1], "4": [4, 5]}
    write_frames("frames", range(7))
    estimator.estimated_levels.clear()
    assert run_flow(f"frames {output_options}") == 0
    assert read_levels() == {"0": [0, 1, 2, 3, 4, 5]}
    assert estimator.estimated_levels == ([2, 3] if "flo" in output_options else [0, 1, 2, 3, 4, 5])
    assert not Path("out/4.h5").exists()


@settings(max_examples=10)
@given(st.lists(st.lists(st.sampled_from([None, 0, 0, 0, 50]), min_size=6, max_size=6), min_size=2, max_size=3))
def test_results_match_the_footage_after_any_edits(output_options, states):
    """In each state a frame is absent, as it first was, or edited."""
    shutil.rmtree("out", ignore_errors=True)
    for number, edits in enumerate(states):
        write_frames("frames", [frame + (edit or 0) for frame, edit in enumerate(edits)])
        for frame in (frame for frame, edit in enumerate(edits) if edit is None):
            Path(f"frames/{frame}.png").unlink()
        if run_flow(f"frames {output_options} --pairing consecutive" + " --overwrite" * (number % 2)) == 0:
            stored = {}
            for sequence in open_results("out").values():
                stored |= {name: sequence[index].flow[0, 0].tolist() for index, name in enumerate(sequence.names)}
            for pair in open_footage("frames", pairing="consecutive"):
                first, second = int(pair.first[0, 0]), int(pair.second[0, 0])
                assert stored[pair.name] == [second - first, first]


def test_frame_size_change_skips_one_pair(output_options):
    write_frames("frames", range(2), size=(5, 5))
    for _ in range(2):
        assert run_flow(f"frames {output_options}") == 1
        assert read_levels() == {"0": [0, None, 2, 3]}


def test_split_chain_is_not_mixed_with_its_old_results(output_options, capsys):
    assert run_flow(f"frames {output_options}") == 0
    Path("frames/2.png").unlink()
    assert "other footage" in run_rejected(f"frames {output_options}", capsys)
    assert run_flow(f"frames {output_options} --overwrite") == 0
    assert read_levels() == {"0": [0], "3": [3]}


def test_a_mask_of_another_size_skips_that_clip_only(output_options, capsys):
    write_video("frames/a.mkv", [10, 11])
    assert run_flow(f"frames {output_options} --mask frames/0.png") == 1
    assert "a.mkv: mask: is 9×13" in capsys.readouterr().err
    assert read_levels() == {"0": [0, 1, 2, 3], "a": [None]}


def test_untracked_file_is_replaced_only_with_overwrite(output_options, capsys):
    assert run_flow(f"frames {output_options}") == 0
    write_video("a.mkv", [10, 11])
    Path("out/a").mkdir()
    for name in ("out/a/000000.flo", "out/a.h5"):
        Path(name).write_text("user data")
    assert "--overwrite" in run_rejected(f"a.mkv {output_options}", capsys)
    assert run_flow(f"a.mkv {output_options} --overwrite") == 0
    assert read_levels()["a"] == [10]


def test_an_interrupted_run_ends_with_the_same_files(output_options, estimator):
    assert run_flow(f"frames {output_options} --backward --occlusion --confidence") == 0
    complete_content = read_all_files()
    shutil.rmtree("out")
    estimator.interrupt_level = 2
    assert run_flow(f"frames {output_options} --backward --occlusion --confidence") == 130
    assert read_levels() == {"0": [0, 1, None, None]}
    estimator.interrupt_level = None
    assert run_flow(f"frames {output_options} --backward --occlusion --confidence") == 0
    assert read_all_files() == complete_content


def run_after_planning(monkeypatch, *arguments, **options):
    """Make the next run call `write_results` with these arguments between its planning and its first write."""

    def report_resume(*_):
        monkeypatch.setattr(Job, "report_resume", original)
        write_results(*arguments, **options)

    original = Job.report_resume
    monkeypatch.setattr(Job, "report_resume", report_resume)


@pytest.mark.parametrize(("other", "sequence_count"), [("others", 3), ("frames", 1), ("same_names", None)])
def test_concurrent_run_is_kept_and_a_name_conflict_is_rejected(other, sequence_count, monkeypatch):
    write_video("others/a.mkv", [10, 11])
    write_video("others/b.mkv", [20, 21])
    write_frames("same_names", range(50, 55))
    run_after_planning(monkeypatch, other, "out")
    assert run_flow("frames -o out") == (0 if sequence_count else 1)
    assert len(read_levels()) == (sequence_count or 1)
    assert read_levels()["0"] == ([0, 1, 2, 3] if sequence_count else [50, 51, 52, 53])


@pytest.mark.parametrize("format", ["flo", "compact", "color"])
def test_two_runs_begin_one_directory_with_different_clips(format, monkeypatch):
    write_video("a.mkv", [10, 11])
    write_video("b.mkv", [20, 25])
    run_after_planning(monkeypatch, "b.mkv", "out", format=format)
    summary = write_results("a.mkv", "out", format=format)
    manifest = read_manifest(Path("out"))
    assert [entry.name for entry in manifest.sequences] == ["a", "b"]
    assert summary.radius == manifest.radius
    if format != "color":
        assert read_levels() == {"a": [10], "b": [20]}


def test_overwrite_replaces_other_settings_only_if_all_sequences_are_recomputed(output_options, capsys):
    write_video("frames/a.mkv", [10, 11])
    assert run_flow(f"frames {output_options} --backward") == 0
    assert "delete that directory" in run_rejected(f"frames/a.mkv {output_options} --overwrite", capsys)
    assert run_flow(f"frames {output_options} --overwrite") == 0
    assert read_levels() == {"0": [0, 1, 2, 3], "a": [10]}
    assert open_results("out")["a"][0].backward is None
    assert not any(Path("out").glob("backward/**/*.flo"))


def test_overwrite_is_rejected_while_another_run_writes_the_directory():
    errors = []

    def overwrite_concurrently(completed_count, total_count):
        if completed_count == total_count:
            with pytest.raises(SoluneError, match="another run") as error:
                write_results("frames", "out", scale=0.5, overwrite=True)
            errors.append(error)

    write_results("frames", "out", stride=np.int64(1), on_progress=overwrite_concurrently)
    assert len(errors) == 1
    assert open_results("out")["0"].settings["--scale"] == 1
    assert not any(Path("out").glob(".*"))


@pytest.mark.parametrize("output", ["out/", "out/ --format compact", "clip.h5", "new/clip.h5"])
def test_footage_paths_are_relative_and_move_with_the_results(output, tmp_path):
    assert run_flow(f"{tmp_path}/frames -o {output}") == 0
    assert not any(tmp_path.name.encode() in content for content in read_all_files().values())
    shutil.copytree(".", "copy", ignore=shutil.ignore_patterns("copy"))
    shutil.rmtree("frames")
    assert open_results(f"copy/{output.split()[0]}")["0"].footage()[2].first[0, 0] == 2


def test_reader_returns_every_field_and_the_frames(output_options):
    stack = np.arange(12, dtype=np.uint8).reshape(6, 2, 1, 1) + np.zeros((9, 13), np.uint8)
    tifffile.imwrite("cells.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    assert run_flow(f"cells.tif {output_options} --frames 1: --stride 2 --backward --occlusion --confidence") == 0
    _, channel = open_results("out").values()
    assert list(channel.frames) == [1, 3, 5]
    estimate = channel[-1]
    assert (estimate.flow[0, 0].tolist(), estimate.backward[0, 0].tolist()) == ([4, 7], [-4, -7])
    np.testing.assert_array_equal(estimate.occlusion, np.eye(9, 13, dtype=bool), strict=True)
    np.testing.assert_allclose(estimate.confidence, np.full((9, 13), 0.2, np.float32), atol=1 / 512, strict=True)
    assert [(pair.first[0, 0], pair.second[0, 0]) for pair in channel.footage()] == [(3, 7), (7, 11)]


@pytest.mark.parametrize("pairing", ["pairs", "stacked"])
def test_double_exposures_are_decoded_in_one_pass_and_reopened(pairing, output_options, monkeypatch):
    exposures = np.arange(8, dtype=np.uint8).reshape(8, 1, 1) + np.zeros((9, 13), np.uint8)
    pages = exposures.reshape(4, 18, 13) if pairing == "stacked" else exposures
    tifffile.imwrite("jet.tif", pages, photometric="minisblack")
    footage = open_footage("jet.tif", pairing=pairing)
    source, read_calls = footage.sequences[0].source, []
    monkeypatch.setattr(type(source), "read", record_calls(type(source).read, read_calls))
    (_, second_shard) = assign_shards(dict.fromkeys(range(4), (0,)), 2, partial(get_source_id, footage.split()))
    assert [pair.first[0, 0] for *_, pair in read_pairs(footage.split(), second_shard, print)] == [4, 6]
    assert len(read_calls) == 1

    assert run_flow(f"jet.tif {output_options} --pairing {pairing}") == 0
    assert list(read_levels().values()) == [[0], [2], [4], [6]]
    assert [sequence.footage()[0].second[0, 0] for sequence in open_results("out").values()] == [1, 3, 5, 7]


def record_calls(function, calls):
    def wrapper(*arguments):
        calls.append(arguments)
        return function(*arguments)

    return wrapper


def test_reader_finds_moved_footage_and_rejects_changed_footage(output_options):
    assert run_flow(f"frames {output_options}") == 0
    Path("frames").rename("moved")
    with pytest.raises(SoluneError, match="is missing"):
        open_results("out")["0"].footage()
    assert run_flow(f"moved {output_options}") == 0
    assert open_results("out")["0"].footage()[2].first[0, 0] == 2
    write_frames("moved", [9])
    with pytest.raises(SoluneError, match="has changed"):
        open_results("out")["0"].footage()


def test_single_compact_file_resumes(estimator, capsys):
    estimator.interrupt_level = 2
    assert run_flow("frames -o clip.h5") == 130
    estimator.interrupt_level = None
    assert run_flow("frames -o clip.h5") == 0
    assert estimator.estimated_levels == [0, 1, 2, 3]
    assert read_levels("clip.h5") == {"0": [0, 1, 2, 3]}
    assert sorted(path.name for path in Path().iterdir()) == ["clip.h5", "frames"]
    Path("clip.h5").write_text("user data")
    assert "--overwrite" in run_rejected("frames -o clip.h5", capsys)
