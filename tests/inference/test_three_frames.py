import numpy as np
import pytest
import torch

import solune
from solune.inference.three_frames import fill_occluded_flow

BACKGROUND, PATCH, OTHER_SCENE = torch.rand(3, 1, 3, 64, 160, generator=torch.Generator().manual_seed(0))
ROWS, LEFT, WIDTH = np.s_[20:44], 30, 24


def make_scene(pans, patch_shifts):
    """Render a patch on a background. `pans` and `patch_shifts` are their x shifts before and after the first frame."""
    images = []
    for pan, patch_shift in ((-pans[0], -patch_shifts[0]), (0, 0), (pans[1], patch_shifts[1])):
        image = BACKGROUND[..., 32 - pan : 128 - pan].clone()
        image[..., ROWS, LEFT + patch_shift : LEFT + patch_shift + WIDTH] = PATCH[..., ROWS, :WIDTH]
        images.append(image)
    flow_to_previous, flow = torch.zeros(2, 1, 2, 64, 96)
    for field, pan, patch_shift in ((flow_to_previous, -pans[0], -patch_shifts[0]), (flow, pans[1], patch_shifts[1])):
        field[:, 0] = pan
        field[:, 0, ROWS, LEFT : LEFT + WIDTH] = patch_shift
    return tuple(images), flow, flow_to_previous


def test_occluded_pixels_get_acceleration_of_their_surface():
    images, true_flow, flow_to_previous = make_scene(pans=(-2, -4), patch_shifts=(9, 6))
    occluded, out_of_frame = np.s_[:, 0, ROWS, LEFT + WIDTH : LEFT + WIDTH + 10], np.s_[:, 0, :, :4]
    flow = true_flow.clone()
    flow[occluded], flow[out_of_frame] = 6, -9
    errors = (fill_occluded_flow(images, flow, flow_to_previous) - true_flow).abs()
    assert errors[occluded].median() < 0.2
    assert errors[out_of_frame].median() < 0.2
    assert errors[flow == true_flow].mean() < 0.01


@pytest.mark.parametrize("patch_shifts", [(1, 8), (8, -8), (8, 1)])
def test_abrupt_velocity_change_keeps_flow(patch_shifts):
    images, true_flow, flow_to_previous = make_scene(pans=(1, 1), patch_shifts=patch_shifts)
    assert (fill_occluded_flow(images, true_flow, flow_to_previous) - true_flow)[
        ..., ROWS, LEFT : LEFT + WIDTH
    ].abs().mean() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_scene_cut_keeps_flow(seed):
    (_, *pair), true_flow, _ = make_scene(pans=(-2, -4), patch_shifts=(9, 6))
    random_flow = 5 * torch.randn(true_flow.shape, generator=torch.Generator().manual_seed(seed))
    assert (fill_occluded_flow((OTHER_SCENE[..., :96], *pair), true_flow, random_flow) - true_flow).abs().mean() < 0.02


def test_missing_previous_frame_keeps_flow():
    images, true_flow, flow_to_previous = make_scene(pans=(-2, -4), patch_shifts=(9, 6))
    missing = torch.ones(1, 1, 64, 96, dtype=torch.bool)
    torch.testing.assert_close(fill_occluded_flow(images, true_flow + 1, flow_to_previous, missing), true_flow + 1)


def test_stream_matches_single_calls():
    images, _, _ = make_scene(pans=(-2, -4), patch_shifts=(9, 6))
    frames = [(255 * image[0]).byte().permute(1, 2, 0).numpy() for image in (*images, images[2])]
    estimator = solune.load(precision="fp32")
    start, middle, static = estimator.stream(frames, three_frames=True)
    np.testing.assert_array_equal(start.flow, estimator(*frames[:2]).flow)
    np.testing.assert_array_equal(middle.flow, estimator(*frames[1:3], previous=frames[0]).flow)
    assert (middle.flow != estimator(*frames[1:3]).flow).any()
    assert not static.flow.any()
    assert middle._repr_png_().startswith(b"\x89PNG")


def test_previous_frame_size_is_validated():
    frames = np.random.default_rng(0).integers(0, 256, (3, 1, 5), np.uint8)
    estimator = solune.load(precision="fp32")
    assert np.isfinite(estimator(*frames[1:], previous=frames[0]).flow).all()
    with pytest.raises(solune.SoluneError, match="the previous frame is 1×4"):
        estimator(*frames[1:], previous=frames[0, :, :4])
