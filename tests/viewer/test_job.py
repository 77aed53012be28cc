import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune.cli import main
from solune.jobs.flow.job import write_results
from solune.viewer import write_view
from solune.viewer.decimation import MAX_PAIRS, MAX_VECTORS, SizeBudget
from tests.viewer.fakes import FakeEstimator, make_frame, read_metadata, write_clip

RELEASED = Path(__file__).parents[1] / "released" / "format1"


def run_view(arguments):
    return main(["view", *arguments.split()])


def read_first_frame_numbers():
    return [pair["frameIndices"][0] for pair in read_metadata()["pairs"]]


def test_the_command_takes_footage_and_two_weights(capsys):
    assert run_view("clip -o view.html --weights lite --weights secret/mine.safetensors --frames 1: --stride 2") == 0
    assert "Wrote view.html" in capsys.readouterr().out
    assert read_metadata()["labels"] == ["lite", "mine.safetensors"]
    assert [pair["frameIndices"] for pair in read_metadata()["pairs"]] == [[1, 3], [3, 5]]
    assert "secret" not in Path("view.html").read_text("utf-8")


@pytest.mark.parametrize(("output", "format"), [("out/", "flo"), ("out/", "compact"), ("out.h5", None)])
def test_results_are_shown_with_their_frames_and_fields(output, format):
    write_results("clip", output, format=format, confidence=True, uncertainty=True)
    assert write_view(output, "view.html", frames=slice(2, 5)).notes == []
    assert read_first_frame_numbers() == [2, 3]
    pair = read_metadata()["pairs"][0]
    assert (len(pair["frames"]), list(pair["panes"][0])) == (2, ["flow", "uncertainty", "confidence"])
    assert read_metadata()["steps"]["flow"] == (1 / 256 if format == "flo" else 1 / 32)


def test_unfinished_results_with_deleted_footage(tmp_path):
    write_results("clip", "out/")
    Path("out/1.flo").unlink()
    shutil.rmtree("clip")
    notes = " ".join(write_view("out", "view.html").notes)
    assert "without its frames" in notes
    assert "1 pair without a result" in notes
    assert read_first_frame_numbers() == [0, 2, 3, 4]
    assert str(tmp_path) not in Path("view.html").read_text("utf-8")


def test_a_released_results_directory_opens():
    manifests = RELEASED.rglob("solune.json")
    directories = [manifest.parent for manifest in manifests if any(manifest.parent.rglob("*.flo"))]
    assert write_view(directories[0], "view.html").pair_count == len(read_metadata()["pairs"]) > 0


def test_a_corrupt_frame_skips_its_two_pairs(capsys):
    Path("clip/2.png").write_bytes(Path("clip/2.png").read_bytes()[:500])
    assert run_view("clip -o view.html") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"solune: skipped {Path('clip/2.png')}: ")
    assert read_first_frame_numbers() == [0, 3, 4]
    assert "1 file that could not be read" in read_metadata()["notes"][0]


def test_sequence_selects_one_of_several():
    write_clip("clip/other", 2)
    assert write_view("clip", "view.html").pair_count == 6
    assert write_view("clip", "view.html", sequence="other/0", overwrite=True).pair_count == 1


def test_an_existing_page_requires_overwrite(capsys):
    Path("view.html").write_text("<p>mine")
    assert run_view("clip -o view.html") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("view.html").read_text() == "<p>mine"
    assert run_view("clip -o view.html --overwrite") == 0
    assert run_view("clip -o view.html") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip -o clip/0.png", "must end in .html"),
        ("clip --weights a --weights b --weights c", "--weights: expected one or two"),
        ("clip --max-size nan", "--max-size"),
        ("clip --sequence walk", "among 0"),
        ("out --weights pro", "--weights applies only to footage"),
        ("out --scale 2", "--scale applies only to footage"),
        ("out clip", "clip: holds no results"),
        ("out out out", "expected one or two results"),
        ("out --frames 50:", "no finished pair"),
        ("out other", "other frames"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message, capsys):
    write_results("clip", "out/", frames=slice(2))
    write_clip("clip", 2, size=(8, 8))
    write_results("clip", "other/", frames=slice(2))
    assert run_view(f"-o view.html {arguments}") == 1
    assert message in capsys.readouterr().err
    assert not Path("view.html").exists()


@pytest.mark.parametrize("max_size", ["1e308", "inf"])
def test_a_huge_max_size_keeps_every_pair(max_size):
    assert run_view(f"clip -o view.html --max-size {max_size}") == 0
    assert read_first_frame_numbers() == [0, 1, 2, 3, 4]


def test_arrays_and_a_loaded_estimator():
    write_view([make_frame(number) for number in range(3)], "view.html", weights=FakeEstimator("mine", "cpu", "fp32"))
    assert (read_first_frame_numbers(), read_metadata()["labels"]) == ([0, 1], ["mine"])


def test_an_incompressible_page_stays_within_max_size():
    write_clip("clip", 30, size=(120, 200))
    summary = write_view("clip", "view.html", max_size=1)
    interval = read_metadata()["interval"]
    assert interval > SizeBudget(900_000, 29, 1).choose_interval(120, 200)  # so the first interval was doubled
    assert read_first_frame_numbers() == list(range(0, 29, interval))
    assert 300_000 < Path("view.html").stat().st_size <= 1_000_000
    assert f"one pair in {interval} is shown" in summary.notes[0]


@given(st.integers(1, 8192), st.integers(1, 8192), st.integers(1, 10**6), st.integers(1, 2), st.integers(10**6, 10**9))
def test_a_budget_bounds_pairs_and_vectors(height, width, pair_count, pane_count, size):
    budget = SizeBudget(size, pair_count, pane_count)
    spacing = budget.choose_spacing(height, width)
    vector_count = len(range(0, height, spacing)) * len(range(0, width, spacing))
    assert vector_count <= MAX_VECTORS
    assert len(range(0, pair_count, budget.choose_interval(height, width))) <= MAX_PAIRS
    assert not budget.fits_lossless(height, width) or pair_count * pane_count * vector_count * 25 <= size
