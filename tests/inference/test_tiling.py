"""Tiled estimates of large frames against untiled ones, with the size limits scaled down."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import solune
from solune import SoluneError
from solune.formats.images import read_image
from solune.inference.uncertainty import features
from solune.networks import build, lite_tiling
from solune.ops.pooling import box_blur
from solune.ops.tiling import map_tiles
from solune.sample import FRAMES
from solune.weights import WeightsInfo

SHIFT = 40  # px, which crosses the tiles' borders
SCENE = read_image(FRAMES[0])
FIRST, SECOND = SCENE[100:171, SHIFT : SHIFT + 333], SCENE[100:171, :333]


def enable_tiling(monkeypatch):
    for module in (lite_tiling, features):
        monkeypatch.setattr(module, "MAX_UNTILED_PIXELS", 0)
        monkeypatch.setattr(module, "TILE_SIDE", 128)


def load_estimator(magnification):
    """Return an estimator with the weights of `lite` on every level."""
    lite = solune.load(device="cpu").network
    network = build("lite", **lite.options | {"magnification": magnification})
    weights = lite.state_dict()
    network.load_state_dict({name: weights[name.removeprefix("magnified_")] for name in network.state_dict()})
    return solune.Estimator(network, WeightsInfo("lite"), "cpu", "fp32")


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([16, 32, 48]))
def test_tiles_assemble_to_the_whole_map(height, width, side):
    image = torch.rand(2, 3, height, width)

    def compute_maps(tile):
        return box_blur(tile.crop(image)), tile.crop(image)[..., ::4, ::4].contiguous(memory_format=torch.channels_last)

    actual = map_tiles(compute_maps, (height, width), [1, 1 / 4], side, halo=16)
    torch.testing.assert_close(actual, [box_blur(image), image[..., ::4, ::4]])


@pytest.mark.parametrize("magnification", [0.5, 1, 2])
@pytest.mark.parametrize("transpose", [False, True])
def test_tiled_estimate_matches_untiled(magnification, transpose, monkeypatch):
    estimator = load_estimator(magnification)
    frames = [frame.swapaxes(0, 1) if transpose else frame for frame in (FIRST, SECOND)]
    expected = estimator(*frames)
    assert np.median(np.linalg.norm(expected.flow, axis=-1)) == pytest.approx(SHIFT, abs=1)
    enable_tiling(monkeypatch)
    monkeypatch.setattr(estimator.network, "refine", None)
    actual = estimator(*frames)
    assert np.linalg.norm(actual.flow - expected.flow, axis=-1).mean() < 0.02
    assert np.abs(np.log(actual.uncertainty / expected.uncertainty)).mean() < 0.02


def test_tiled_encodings_are_indexed_and_gradients_disable_tiling(monkeypatch):
    predictor = load_estimator(1).predictor
    frames = torch.from_numpy(np.stack([FIRST, SECOND])).permute(0, 3, 1, 2)[..., :48, :200]
    enable_tiling(monkeypatch)
    expected = predictor(frames, frames.flip(0))
    assert expected.requires_grad
    with torch.no_grad():
        encoded = predictor.encode(frames)
        assert not encoded.scales
        assert (predictor.match(encoded, encoded[[1, 0]]) - expected).norm(dim=1).mean() < 0.02


def test_frames_above_the_limit_are_rejected_before_any_allocation():
    estimator, frame = solune.load(device="cpu"), np.broadcast_to(np.uint8(0), (100_000, 100_000))
    with pytest.raises(SoluneError, match="100000"):
        estimator(frame, frame)
    frames = torch.zeros(1, 1, 1, 1).expand(1, 1, *frame.shape)
    with pytest.raises(SoluneError, match="100000"):
        estimator.predictor(frames, frames)
