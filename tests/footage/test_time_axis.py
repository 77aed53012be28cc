"""File names with several unlabelled numbers."""

import re
from itertools import product

import numpy as np
import pytest
from PIL import Image

from solune.errors import SoluneError
from solune.footage import open_footage
from tests.inference.synthetic import make_texture, quantize_to_uint8


def write_grid(directory, template, times, series, get_scene_seed=lambda time, series: series, size=(64, 80)):
    """Write one image per time and series, shifted by its time index. Return the expected chains as stems."""
    for (time_index, time), (series_index, label) in product(enumerate(times), enumerate(series)):
        scene = make_texture(size, get_scene_seed(time_index, series_index))
        image = Image.fromarray(quantize_to_uint8(np.roll(scene, 2 * time_index, axis=1)))
        image.save(directory / f"{template.format(t=time, s=label)}.png")
    return sorted([template.format(t=time, s=label) for time in times] for label in series)


def list_chains(directory, **options):
    return sorted([path.stem for path in clip.files] for clip in open_footage(directory, **options).split())


@pytest.mark.parametrize(
    ("template", "times", "series"),
    [
        ("img_{t:04}_{s}", [1, 2, 3], [1, 2, 3]),
        ("img_{s}_{t:04}", [1, 2, 3], [1, 2, 3]),
        ("{t}-{s}", [8, 9, 10, 11], [0, 1]),
        ("{s:05}_{t}", [0, 1], [1, 2, 3]),
        ("{t:06}_{s:02}", [1, 2, 3], [1, 2]),
        ("cell{t}_{s}", [1, 2, 3], [1, 2]),
        ("x_{t:03}_{s}", [1, 2, 3], [488, 561]),
        ("x_{t}_{s}", [0, 5, 10], ["1_1", "1_2", "2_1", "2_2"]),
        ("x_{t}_{s}", ["1_0.00", "2_0.13", "3_0.31"], [1, 2]),
        ("20200601_{t}_{s}", ["1450", "1455", "1500"], [1, 2, 3, 4]),
    ],
)
def test_content_selects_time_field(tmp_path, template, times, series):
    expected = write_grid(tmp_path, template, times, series)
    assert list_chains(tmp_path) == expected


@pytest.mark.parametrize(
    ("get_scene_seed", "size"),
    [(lambda time, series: 0, (64, 80)), (lambda time, series: 10 * time + series, (64, 80)), (max, (12, 12))],
    ids=["one scene", "unrelated scenes", "too small to compare"],
)
@pytest.mark.parametrize(
    ("template", "times"), [("img_{t:04}_{s}", [1, 2, 3]), ("20200601_{t}_{s}", ["1445", "1450", "1455"])]
)
def test_inconclusive_content_suggests_working_options(tmp_path, template, times, get_scene_seed, size):
    expected = write_grid(tmp_path, template, times, [1, 2], get_scene_seed, size)
    with pytest.raises(SoluneError, match="more than one number may be time") as exception_info:
        open_footage(tmp_path)
    first_axis, second_axis = re.findall(r"--time-axis (\w+)", str(exception_info.value))
    assert list_chains(tmp_path, time_axis=first_axis) == expected
    assert list_chains(tmp_path, time_axis=second_axis) == [list(chain) for chain in zip(*expected, strict=True)]


@pytest.mark.parametrize(
    ("template", "times", "series"),
    [
        ("clip{s}_{t:04}", [1, 2, 3], [1, 2]),
        ("{s:06}_{t}", [10, 11], [1, 2]),
        ("{s:05}_img{t}", [1, 2], [1, 2]),
        ("{s}_{t:04}", [1, 2, 3], ["2020-06-01", "2020-06-02"]),
    ],
)
def test_naming_conventions_resolve_inconclusive_content(tmp_path, template, times, series):
    expected = write_grid(tmp_path, template, times, series, lambda time, series: 0)
    assert list_chains(tmp_path) == expected
