from pathlib import Path

import numpy as np
import pytest

from solune.analysis.fields import draw_field, drawing, measure
from solune.errors import SoluneError
from solune.formats.images import read_image
from solune.formats.provenance import written_by_solune
from tests.analysis.fields.fakes import SIZE, FakeEstimator, make_indexed_frames

# In the upper half only, the flow goes to the left, and the more the higher: its vorticity is positive there.
SHEAR = np.dstack([np.minimum(np.indices(SIZE)[0] - 12, 0) / 8, np.zeros(SIZE)])


@pytest.fixture(autouse=True)
def field(use_empty_directory, perfect_match):
    measure(
        make_indexed_frames(7),
        "f.csv",
        weights=FakeEstimator(lambda first, _: SHEAR + np.array([first, 0])),
        grid=4,
        stride=2,
    )


@pytest.fixture
def plot_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(drawing, "plot_field", lambda *arguments: calls.append(arguments))
    return calls


def test_positive_vorticity_is_red_at_its_position():
    draw_field("f.csv", "a.png", color="vorticity")
    image = read_image("a.png").astype(int)
    image = image[:, : image.shape[1] * 3 // 4]  # without the color bar
    redness = image[..., 0] - image[..., 2]
    upper, _, lower = np.array_split(redness > 60, 3)
    assert upper.mean() > 0.4 and lower.mean() < 0.02 and (redness > -60).all()


def test_vector_figure_has_provenance_mark():
    draw_field("f.csv", "a.pdf", pair=None, streamlines=True, color="fluctuation")
    assert Path("a.pdf").read_bytes().startswith(b"%PDF") and written_by_solune("a.pdf")


def test_means_are_subtracted(plot_calls):
    draw_field("f.csv", "a.png", pair=2, subtract_mean="time")
    draw_field("f.csv", "a.png", pair=2, subtract_mean="space")
    (_, less_time, speed, *_), (_, less_space, *_) = plot_calls
    assert less_time.u == pytest.approx(1) and speed.values == pytest.approx(1)
    assert less_space.u.mean() == pytest.approx(0) and np.ptp(less_space.u) > 0.5


def test_background_is_the_first_frame_of_the_pair(plot_calls):
    np.save("clip.npy", make_indexed_frames(7))
    draw_field("f.csv", "a.png", pair=2, frame="clip.npy")
    draw_field("f.csv", "a.png", pair=2, frame="clip.npy", frame_number=1)
    assert [call[-1].max() for call in plot_calls] == [4, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"color": "fluctuation"}, "drawn with --mean"),
        ({"pair": None, "subtract_mean": "time"}, "would leave nothing"),
        ({"output": "a.gif"}, "a figure's name"),
        ({"output": "mine.svg"}, "exists"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    Path("mine.svg").write_text("<svg/>")
    with pytest.raises(SoluneError, match=message):
        draw_field("f.csv", **{"output": "a.png"} | options)
