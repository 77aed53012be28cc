import numpy as np
import pytest
import tifffile

from solune.cli import main
from tests.analysis.clips import make_panning_clip


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite(
        "clip.tif", np.array(make_panning_clip([0, 2]) + make_panning_clip([0], seed=2)), photometric="minisblack"
    )


def test_track_prints_summary_and_names_bad_row(tmp_path, capsys):
    (tmp_path / "points.csv").write_text("frame,x,y\n1,30,20\n")
    assert main(["track", "clip.tif", "--points", "points.csv", "-o", "tracks.csv"]) == 0
    assert capsys.readouterr().out.endswith("Wrote tracks.csv: 1 point through 3 frames, visible 67% of the time\n")
    (tmp_path / "points.csv").write_text("x,y\n30,20\n\n30,200\n")
    assert main(["track", "clip.tif", "--points", "points.csv", "-o", "other.csv"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "points.csv, row 4: x = 30, y = 200 is outside the frame" in line
