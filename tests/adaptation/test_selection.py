import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solune
from solune.adaptation import selection
from solune.adaptation.planning import fit_recipe, read_adaptation_recipe
from solune.adaptation.selection import Selection, select_pairs
from solune.footage import open_footage
from solune.networks import build
from solune.training.preparation import check_stages
from tests import layouts


def write_and_select(frames, directory, deadline=math.inf):
    for index, frame in enumerate(frames):
        cv2.imwrite(str(directory / f"{index}.png"), frame)
    return select_pairs(open_footage(directory), solune.load(), deadline)


def test_scene_cuts_and_repeated_frames_are_excluded(tmp_path):
    scene1, scene2 = (layouts.make_translating_frames(6, (96, 128), seed) for seed in range(2))
    recompressed = scene2[-1] ^ (np.random.default_rng(0).random(scene2[-1].shape) < 0.2)  # as a codec would repeat it
    result = write_and_select([*scene1, scene1[-1], *scene2, recompressed], tmp_path)
    assert result.summary.endswith("repeated frames excluded: 2; scene cuts excluded: 1")
    assert (len(result.training), len(result.holdout)) == (8, 2) and result.motion == pytest.approx(5**0.5, abs=0.3)
    assert not {pair.first.tobytes() for pair in result.holdout} & {first.tobytes() for first, _ in result.training}


def test_only_moving_pairs_of_mostly_static_footage_are_selected(tmp_path):
    moving, rng = layouts.make_translating_frames(4, (64, 96), 0), np.random.default_rng(0)
    result = write_and_select(
        [frame ^ (rng.random(frame.shape) < 0.2) for frame in [moving[0]] * 20 + moving], tmp_path
    )
    assert len(result.training) == 3 and result.summary.endswith("repeated frames excluded: 20")


@given(st.integers(1, 7), st.integers(2, 1500), st.integers(2, 1500))
def test_holdout_strips_do_not_overlap_the_training_regions(count, height, width):
    pixel_indices = np.arange(height * width, dtype=np.int32).reshape(height, width)
    for (training_pixels, _), holdout in zip(
        *selection._split_holdout([(pixel_indices, pixel_indices)] * count), strict=True
    ):
        scored = holdout.first[holdout.region]
        assert (
            scored.size
            and training_pixels.size > 0.4 * pixel_indices.size
            and not np.isin(scored[::7, ::7], training_pixels, kind="table").any()
        )


@given(st.integers(1, 3000))
def test_sampling_order_is_a_low_discrepancy_permutation(count):
    order = list(selection._iterate_low_discrepancy(count))
    assert sorted(order) == list(range(count))
    assert count < 100 or {4 * index // count for index in order[:12]} == {0, 1, 2, 3}


def test_selection_respects_the_memory_and_time_limits(tmp_path, monkeypatch):
    frames = layouts.make_translating_frames(30, (32, 48), 0)
    assert len(write_and_select(frames, tmp_path, deadline=0).training) == 12  # and four in the holdout
    monkeypatch.setattr(selection, "MAX_FRAME_BYTES", 5 * frames[0].nbytes)
    assert len(write_and_select(frames, tmp_path).training) == 3


@pytest.mark.parametrize("architecture", ["lite", "sun-raft", "muun-raft"])
def test_every_fitted_recipe_is_valid(architecture):
    network = build(architecture)
    (nominal,) = read_adaptation_recipe(network).stages.values()
    nominal_pixels = nominal.batch * math.prod(nominal.data.crop.size)

    @given(st.integers(1, 4000), st.integers(1, 4000), st.floats(0, 900))
    def check_fitted_recipe(height, width, motion):
        frame = np.broadcast_to(np.uint8(0), (height, width))
        recipe = fit_recipe(
            read_adaptation_recipe(network), network, Selection([(frame, frame)], [], motion, ""), (), gpu=False
        )
        check_stages(recipe, network)
        (stage,) = recipe.stages.values()
        assert stage.batch * math.prod(stage.data.crop.size) <= 1.5 * nominal_pixels  # the batch is rounded

    check_fitted_recipe()


def test_holdout_contains_neither_a_scene_cut_nor_a_blank_frame(tmp_path):
    unrelated = [layouts.make_translating_frames(1, (64, 96), seed)[0] for seed in range(1, 6)]
    moving = layouts.make_translating_frames(2, (64, 96), 0)
    result = write_and_select([0 * moving[0], *unrelated, *moving], tmp_path)
    assert np.array_equal(result.holdout[0].second[..., ::-1], moving[1])
    assert "blank frames excluded: 1" in result.summary


def test_selection_ignores_masked_pixels(tmp_path):
    moving = layouts.make_translating_frames(2, (64, 96), 0)
    moving[1] = np.hstack([moving[1][:, :40], moving[0][:, 40:]])
    mask = np.zeros((64, 96), bool)
    mask[:, :40] = True
    write_and_select(moving, tmp_path)
    with pytest.raises(solune.SoluneError, match="identical"):
        select_pairs(open_footage(tmp_path), solune.load(), math.inf, mask)
    result = select_pairs(open_footage(tmp_path), solune.load(), math.inf, ~mask)
    assert result.holdout[0].first.shape[:2] == (64, 40) and result.motion == pytest.approx(5**0.5, abs=0.4)
