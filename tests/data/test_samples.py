import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import solune
from solune.data.cropping import CropSettings, crop_frames
from solune.data.jitter import JitterSettings
from solune.data.motions import compute_remaining_flows, draw_forward_motion, draw_planar_motion
from solune.data.samples import DataSettings, SampleGenerator
from solune.data.scenes import SceneSettings, generate_frames, generate_labeled_scene
from solune.data.sources import StoredPairs
from solune.losses.self_supervision import TeacherTarget, apply_zoom
from solune.ops.sampling import warp
from tests import layouts

seeds = st.integers(0, 10_000)
SETTINGS = DataSettings(sources={"scenes": 1}, crop={"size": (32, 48), "margin": (8, 8)}, scenes={"size": (48, 64)})


@pytest.mark.parametrize("detailed", [False, True])
def test_ground_truth_aligns_the_frames_of_a_scene(detailed):
    settings = SceneSettings(motion=(3, 10), detailed=detailed)
    scenes = [generate_labeled_scene(settings, np.random.default_rng(seed)) for seed in range(12)]
    warped = np.mean([np.abs(solune.warp(s.second, s.flow) - s.first)[~s.occluded].mean() for s in scenes])
    assert warped < 0.2 * np.mean([np.abs(s.second - s.first).mean() for s in scenes])


@given(seeds, st.booleans(), st.floats(0.05, 0.95))
def test_points_keep_their_velocity(seed, forwards, time):
    rng = np.random.default_rng(seed)
    motion = draw_forward_motion(rng, (96, 128), 8) if forwards else draw_planar_motion(rng, 64 + 48j, 64, 8, 0.5)
    full_flow, remaining_flow = compute_remaining_flows(motion, np.s_[0:96, 0:128], (0, time))
    difference = (solune.warp(remaining_flow, time * full_flow) - (1 - time) * full_flow)[30:-30, 30:-30]
    assert np.abs(difference).mean() < 0.1


@given(st.integers(2, 200), st.integers(2, 200), st.complex_numbers(max_magnitude=0.2))
def test_similarity_flow_is_exact_at_every_pixel(height, width, rate):
    (flow,) = compute_remaining_flows(lambda points: rate * points, np.s_[0:height, 0:width], (0,))
    rows, columns = np.indices((height, width))
    np.testing.assert_allclose(flow[..., 0] + 1j * flow[..., 1], rate * (columns + 1j * rows), atol=1e-3)


@given(seeds)
def test_speckled_slow_motion_has_texture_everywhere(seed):
    settings = SceneSettings(size=(48, 64), motion=(1, 4), speckled=True, detailed=True, photographs=False)
    film = generate_frames(settings, np.random.default_rng(seed), slow_motion=True)
    tiles = film.frames[2:, ..., 0].reshape(4, 6, 8, 8, 8)
    assert film.speckled and 0 < film.interval < 1 and tiles.std(axis=(2, 4)).min() > 1e-3


@given(seeds)
def test_sample_depends_only_on_its_index(index):
    single, batched = (
        SampleGenerator(SETTINGS, {}, 1, 0).make_group(range(index, index + n), 0.5, True, True) for n in (1, 3)
    )
    for single_tensor, batched_tensor in zip(single, batched, strict=True):
        assert torch.equal(single_tensor, batched_tensor[:, :1] if single_tensor.ndim == 5 else batched_tensor[:1])
    assert not torch.equal(
        single.clean, SampleGenerator(SETTINGS, {}, 1, 1).make_group(range(index, index + 1), 0.5, False).clean
    )
    assert all(frames.min() >= 0 and frames.max() <= 1 for frames in (single.clean, single.jittered, single.student))


@given(seeds, st.integers(5, 90), st.integers(5, 90))
def test_crops_have_the_expected_size_and_the_same_position_in_both_frames(seed, height, width):
    frame = layouts.make_translating_frames(1, (height, width), seed)[0]
    window, bounds, *_ = crop_frames(
        [frame, frame], None, CropSettings(size=(32, 48), margin=(4, 6)), np.random.default_rng(seed)
    )
    assert window.shape == (2, 40, 60, 3) and np.array_equal(*window)
    assert (bounds[:2] <= (6, 4)).all() and (bounds[2:] >= (53, 35)).all()


@given(st.floats(1, 2), st.floats(1, 2), st.sampled_from([1, -1]), st.sampled_from([1, -1]))
def test_teacher_flow_is_transformed_to_the_student_geometry(scale_x, scale_y, mirrored, flipped):
    first, second = (
        torch.tensor(frame / 255).float().permute(2, 0, 1)[None]
        for frame in layouts.make_translating_frames(2, (48, 64), 0)
    )
    flow = torch.from_numpy(layouts.make_true_flow((48, 64))).permute(2, 0, 1)[None]
    zoom = torch.tensor([[scale_x * mirrored, scale_y * flipped]])
    transformed = TeacherTarget(flow, flow[:, :1]).transform_to_student(zoom).flow
    assert (warp(apply_zoom(second, zoom), transformed) - apply_zoom(first, zoom))[..., 6:-6, 6:-6].abs().mean() < 0.015


def test_particles_follow_their_true_flow():
    settings = SceneSettings(size=(64, 80), fluid=1)
    scenes = [generate_labeled_scene(settings, np.random.default_rng(seed)) for seed in range(8)]
    inner = np.s_[12:-12, 12:-12]
    warped = np.mean([np.abs(solune.warp(s.second, s.flow) - s.first)[inner].mean() for s in scenes])
    assert warped < 0.35 * np.mean([np.abs(s.second - s.first)[inner].mean() for s in scenes])


@given(seeds)
def test_only_the_network_input_is_quantized(index):
    settings = SETTINGS.model_copy(update={"jitter": JitterSettings(eight_bits=True, shadow=0.5, box_chance=0)})
    batch = SampleGenerator(settings, {}, 0, 0).make_group(range(index, index + 1), 1, False)
    torch.testing.assert_close(255 * batch.jittered, (255 * batch.jittered).round())
    assert torch.equal(
        batch.clean, SampleGenerator(SETTINGS, {}, 0, 0).make_group(range(index, index + 1), 1, False).clean
    )


@given(seeds)
def test_missing_mask_gets_the_geometry_of_its_frame(index):
    first, second = np.zeros((2, 60, 80), np.uint8)
    first[10:35, 20:50] = second[25:55, 5:30] = 255
    batches = []
    for frames in ((first, second), tuple(np.ma.masked_equal(frame, 255) for frame in (first, second))):
        pairs = StoredPairs(1, lambda _, frames=frames: frames, "", may_have_missing=True)
        settings = SETTINGS.model_copy(update={"sources": {"footage": 1}})
        batches.append(
            SampleGenerator(settings, {"footage": pairs}, 0, 0)
            .make_group(range(index, index + 1), 1, False)
            .flip_horizontally()
        )
    white, masked = batches
    torch.testing.assert_close(masked.missing, white.window, atol=1e-3, rtol=0)
    assert white.missing.shape == masked.missing.shape and not white.missing.any() and not masked.clean.any()
