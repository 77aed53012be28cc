from pathlib import Path

import numpy as np
import pytest

from solune.analysis.fields import read_field
from solune.cli import main
from solune.formats.images import read_image, write_image
from tests.analysis.fields.fakes import SIZE, FakeEstimator, assume_perfect_match, make_indexed_frames


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("solune.estimator.load", lambda *_: FakeEstimator())
    monkeypatch.setattr("solune.analysis.fields.velocity.compare_frames", assume_perfect_match)
    np.save("clip.npy", make_indexed_frames(3))


def test_measure_and_show(capsys):
    write_image("labels.png", np.ones(SIZE, np.uint8))
    options = "--pixel-size 50um --interval 500Hz --grid 4 --no-polish --regions labels.png --name 1=a=b"
    assert main(["measure", "clip.npy", "-o", "f.nc", *options.split()]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Found 1 sequence, 2 pairs",
        "Pixel size: 50 µm (given)",
        "Time within a pair: 2 ms (given)",
        "Vectors: 6×8 of velocity, in m/s, with y and v up",
        "Flagged: 0.0 % (set to NaN)",
        "Wrote f.nc, f_regions.csv, f_regions.png",
    ]
    assert read_field("f.nc").description.polish == "off"
    assert Path("f_regions.csv").read_text().endswith('0.003,"a=b",0.025,-0.05,0.0559017,1\n')
    assert main(["show", "f.nc", "-o", "f.png", "--frame", "clip.npy", "--pair", "1", "--limit", "0.1"]) == 0
    assert np.median(read_image("f.png")) == 0  # the dark frame fills most of it


def test_unknown_scales_are_reported(capsys):
    assert main(["measure", "clip.npy", "-o", "f.vtk"]) == 0
    output = capsys.readouterr().out
    assert "lengths are in px" in output and "times are in frames" in output and "in px/frame" in output


def test_region_name_requires_a_label(capsys):
    assert main(["measure", "clip.npy", "-o", "f.nc", "--name", "jet"]) == 1
    assert "LABEL=NAME" in capsys.readouterr().err


def test_stable_ground_and_dates_are_reported(capsys):
    write_image("stable.png", np.full(SIZE, 255, np.uint8))
    options = "--pixel-size 1m --dates 2020-01-01,2020-01-02,2020-01-04 --units m/d --stable stable.png"
    assert main(["measure", "clip.npy", "-o", "f.nc", *options.split()]) == 0
    output = capsys.readouterr().out
    assert "1 d to 2 d (from the given dates)" in output and "offset of up to 2.24 m/d; the rms residual" in output


def test_duplicated_frame_is_reported(capsys, monkeypatch):
    monkeypatch.setattr("solune.analysis.fields.conversion.find_duplicates", lambda *_: np.array([False, True]))
    assert main(["measure", "clip.npy", "-o", "f.nc"]) == 0
    assert "Duplicated frames, whose pairs are flagged: 2\n" in capsys.readouterr().out
