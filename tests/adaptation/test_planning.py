import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from solune.adaptation.planning import fit_recipe, read_adaptation_recipe
from solune.adaptation.selection import Selection
from solune.networks import build
from solune.training.preparation import check_stages

sides = st.integers(26, 4000)
NETWORKS = {name: build(name) for name in ("lite", "sun-raft")}


def fit_recipe_to_frames(name, size, motion, gpu=False):
    frame = np.broadcast_to(np.uint8(0), size)
    network = NETWORKS[name]
    return fit_recipe(read_adaptation_recipe(network), network, Selection([(frame, frame)], [], motion, ""), [], gpu)


@pytest.mark.parametrize("name", NETWORKS)
@given(sides, sides, st.booleans())
@example(127, 4000, False)
@example(130, 4000, False)
@example(260, 4000, True)
@example(1080, 1920, True)
def test_crop_size_is_valid_for_any_frame_size(name, height, width, gpu):
    recipe = fit_recipe_to_frames(name, (height, width), motion=5, gpu=gpu)
    check_stages(recipe, NETWORKS[name])
    crop = recipe.stages["adapt"].data.crop.size
    assert crop[0] <= max(height, 64) and crop[1] <= max(width, 64)


def test_large_motion_is_scaled_down_unless_there_are_labels():
    probabilities = [
        fit_recipe_to_frames(name, (436, 1024), motion=100).stages["adapt"].data.crop.zoom.chance for name in NETWORKS
    ]
    assert probabilities == [0, 1]
