import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import solune
from solune.cli import main
from solune.formats.images import read_image
from solune.inference.frame_batch import FrameBatch, convert_to_tensor
from solune.networks import build
from solune.ops.sampling import resize_flow
from solune.sample import FRAMES
from solune.weights import WeightsInfo
from tests import layouts
from tests.evaluation.fakes import make_constant_estimator
from tests.inference.synthetic import add_noise, render_particles


@pytest.fixture(scope="module")
def lite():
    return solune.load()


def make_shifted_pair(size, u, v):
    """Return two crops of a photograph, the second displaced by integer (`u`, `v`)."""
    height, width = size
    scene = cv2.resize(read_image(FRAMES[0]), (width + abs(u), height + abs(v)), interpolation=cv2.INTER_AREA)
    return [scene[max(0, s * v) :, max(0, s * u) :][:height, :width] for s in (1, -1)]


def compute_median_epe(flow, u, v):
    return np.median(np.linalg.norm(flow - (u, v), axis=-1))


@given(st.integers(1, 140), st.integers(1, 140), st.sampled_from([(), (1,), (3,), (4,)]))
def test_flow_is_finite_and_matches_frame_size(lite, height, width, channels):
    first, second = np.random.default_rng(0).integers(256, size=(2, height, width, *channels), dtype=np.uint8)
    estimate = lite(first, second, backward=True)
    assert estimate.flow.shape == estimate.backward.shape == (height, width, 2) and estimate.flow.dtype == np.float32
    assert estimate.occlusion.shape == estimate.confidence.shape == (height, width)
    assert np.isfinite(estimate.flow).all() and ((estimate.confidence >= 0) & (estimate.confidence <= 1)).all()


@pytest.mark.parametrize("architecture", ["sun-raft", "muun-raft", "ms-raft"])
@pytest.mark.parametrize("size", [(3, 2), (67, 45)])
def test_raft_networks_accept_tiny_and_odd_sizes(architecture, size):
    flow = solune.Estimator(build(architecture), WeightsInfo(architecture))(
        *make_shifted_pair(size, 1, 0), iterations=1
    ).flow
    assert flow.shape == (*size, 2) and np.isfinite(flow).all()


@pytest.mark.parametrize(("u", "v"), [(5, -3), (128, 0), (-128, 20)])
def test_shift_up_to_a_fifth_of_width_is_recovered(lite, u, v):
    assert compute_median_epe(lite(*make_shifted_pair((480, 640), u, v)).flow, u, v) < 0.3


def test_identical_frames_give_zero_flow(lite):
    frame = make_shifted_pair((61, 83), 0, 0)[0]
    estimate = lite(frame, frame, backward=True, scale=0.7)
    assert not estimate.flow.any() and not estimate.occlusion.any() and np.median(estimate.confidence) > 0.9


@pytest.mark.parametrize("fill", [np.nan, -9999, -3.4e38])
def test_missing_data_gives_nan_without_biasing_neighbors(lite, fill):
    first, second = (frame[..., 1].astype(np.float32) for frame in make_shifted_pair((64, 96), 3, -2))
    first[:, :20] = second[:, :20] = second[30:40, 60:70] = fill
    estimate = lite(first, second, backward=True)
    np.testing.assert_array_equal(np.isnan(estimate.flow[..., 0]), ~(first >= 0))
    np.testing.assert_array_equal(np.isnan(estimate.backward[..., 1]), ~(second >= 0))
    assert compute_median_epe(estimate.flow[:, 20:28], 3, -2) < 0.3
    for nodata_region in (np.s_[:, :20], np.s_[35:39, 60:64]):
        assert estimate.occlusion[nodata_region].all() and not estimate.confidence[nodata_region].any()


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("u", [5, -5])
def test_flow_is_accurate_up_to_mask_edge(lite, u, polish):
    mask = np.zeros((64, 96), bool)
    mask[:, 70:] = True
    estimate = lite(*make_shifted_pair((64, 96), u, 0), mask=mask, backward=True, polish=polish)
    edge_region = np.s_[8:-8, 66:70]
    assert np.linalg.norm(estimate.flow[edge_region] - (u, 0), axis=-1).mean() < 0.2
    assert estimate.occlusion[edge_region].mean() == pytest.approx(float(u > 0), abs=0.1)


def test_fully_missing_frame_gives_nan(lite):
    empty, full = np.full((20, 30), np.nan), np.ones((20, 30))
    assert all(np.isnan(lite(*pair).flow).all() for pair in [(empty, empty), (empty, full), (full, empty)])


def test_masked_values_do_not_affect_flow(lite, tmp_path):
    frames = np.array(make_shifted_pair((40, 56), 2, 1)).astype(np.uint16)
    mask = np.zeros((40, 56), bool)
    mask[10:20, 5:30] = True
    expected = lite(*frames, mask=mask).flow
    np.testing.assert_array_equal(np.isnan(expected).all(axis=-1), mask)
    frames[0, mask] = 60000
    Image.fromarray(mask).convert("RGB").save(tmp_path / "mask.png")
    (estimate,) = lite.stream(frames, mask=tmp_path / "mask.png")
    np.testing.assert_array_equal(estimate.flow, expected)
    with pytest.raises(solune.SoluneError, match="mask: is 56×40 but the frames are 40×56"):
        lite(*frames, mask=mask.T)


def test_sparse_dim_particles_are_matched(lite):
    errors = []
    for seed in range(8):
        beads = render_particles(128, 3, (3, -2), sigma=1.2, seed=seed)
        flow = lite(*add_noise(500 + 150 * beads, 5, seed).astype(np.uint16)).flow
        errors.append(compute_median_epe(flow[beads[0] > 0.3], 3, -2))
    assert np.mean(errors) < 0.5 and max(errors) < 1.2  # Clipped beads or zeroed flow would give 3.6.


def test_nonfinite_flow_raises_with_hold_still():
    estimator, frame = make_constant_estimator((np.nan, 0.0)), np.zeros((8, 8), np.uint8)
    estimator.predictor.hold_still = True
    with pytest.raises(solune.SoluneError, match="flow is not finite"):
        estimator(frame, frame)


@pytest.mark.parametrize("scale", [0.3, 0.5, 1.5])
def test_scaled_flow_is_in_input_pixels(lite, scale):
    assert compute_median_epe(lite(*make_shifted_pair((205, 333), 12, -6), scale=scale).flow, 12, -6) < 0.7


def test_resize_flow_scales_components_separately():
    assert resize_flow(torch.ones(1, 2, 10, 10), (20, 50))[0, :, 3, 3].tolist() == pytest.approx([5, 2])


@pytest.mark.parametrize(("dtype", "gain", "offset"), [(np.uint16, 16, 0), (np.uint16, 257, 0), (np.float32, 1e-3, -7)])
def test_flow_is_independent_of_dtype(lite, dtype, gain, offset):
    first, second = (
        (frame[..., 1].astype(float) * gain + offset).astype(dtype) for frame in make_shifted_pair((96, 128), 4, 2)
    )
    first[5, 5] = 65535  # a hot pixel
    assert compute_median_epe(lite(first, second).flow, 4, 2) < 0.2


def test_arrays_paths_and_images_agree(lite):
    expected = lite(*FRAMES).flow
    assert np.array_equal(lite(*map(read_image, FRAMES)).flow, expected)
    assert np.array_equal(lite(*map(Image.open, FRAMES)).flow, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_stream_matches_single_calls(lite, dtype):
    frames = [
        frame.astype(dtype) + index for index, frame in enumerate(layouts.make_translating_frames(4, (40, 56), 0))
    ]
    estimates = list(lite.stream(iter(frames)))
    assert len(estimates) == 3
    for index, estimate in enumerate(estimates):
        assert np.array_equal(estimate.flow, lite(*frames[index : index + 2]).flow)


def test_out_of_frame_pixels_are_occluded(lite):
    estimate = lite(*make_shifted_pair((120, 200), 20, 0), backward=True)
    assert compute_median_epe(estimate.backward, -20, 0) < 0.3
    assert estimate.occlusion[:, -18:].mean() > 0.95 and estimate.occlusion[2:-2, :170].mean() < 0.05
    assert estimate.confidence[:, -18:].mean() < estimate.confidence[:, :170].mean()


def test_warp_aligns_second_frame():
    first, second = make_shifted_pair((30, 40), 3, -2)
    assert np.array_equal(solune.warp(second, np.full((30, 40, 2), (3, -2)))[2:, :-3], first[2:, :-3])


def test_demo_prints_output_paths(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert all(str(tmp_path / name) in output for name in ("bunny.flo", "bunny-color.png"))
    first, second = (read_image(frame).astype(float) for frame in FRAMES)
    warped = solune.warp(second, solune.read_flow(tmp_path / "bunny.flo"))
    assert np.abs(warped - first).mean() < 0.6 * np.abs(second - first).mean()


@pytest.mark.parametrize("shape", [(24, 32), (24, 32, 3)])
def test_uint8_fast_path_matches_float_path(shape):
    frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[::-1]
    batch = FrameBatch([frame], [(0.0, 255.0)], None, 1.0, solune.load(device="cpu").predictor)
    assert torch.equal(batch.encode(context=False).images, convert_to_tensor(frame, (0, 255)))
