import numpy as np
import pytest
import torch

import solune
from solune.inference import polish_flow
from solune.ops.sampling import make_pixel_grid

SIDE = 96
INTERIOR = np.s_[..., 12:-12, 12:-12]
GRID = make_pixel_grid(torch.zeros(SIDE, SIDE))


def generate_noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def render_particles(motion, seed=0):
    """Return two images of Gaussian spots displaced by `motion`, and the true flow."""
    starts = (SIDE + 16) * torch.rand(1, 2, 1, 900, generator=torch.Generator().manual_seed(seed)) - 8
    images = []
    for centers in (starts, starts + motion(starts)):
        x_profile, y_profile = torch.exp(-0.5 * ((torch.arange(SIDE)[:, None] - centers[0]) / 0.9) ** 2)
        images.append(0.4 * (y_profile @ x_profile.T)[None, None])
    return *images, motion(GRID)


def make_translation(u, v):
    return lambda points: torch.tensor([u, v]).view(1, 2, 1, 1).expand_as(points)


def compute_sinusoidal_flow(points):
    return torch.sin(points.flip(1) * (2 * torch.pi / 32))


def perturb_flow(flow, seed=0):
    return flow + 0.15 + 0.1 * generate_noise(seed, *flow.shape)


def compute_epe(flow, true_flow):
    return float((flow - true_flow).norm(dim=1)[INTERIOR].mean())


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.5, 0.7, 0.9])
def test_polish_has_no_subpixel_bias(fraction):
    first, second, true_flow = render_particles(make_translation(2 + fraction, -fraction))
    bias = (polish_flow(first, second, perturb_flow(true_flow)) - true_flow)[INTERIOR].mean(dim=(0, 2, 3))
    assert bias.abs().max() < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_window_size_adapts_to_flow_curvature(seed, monkeypatch):
    def compute_errors():
        for motion in (make_translation(1.3, 0.4), compute_sinusoidal_flow):
            *images, true_flow = render_particles(motion, seed)
            noisy = torch.stack(images) + 0.02 * generate_noise(seed + 10, 2, *images[0].shape)
            yield compute_epe(polish_flow(*noisy, true_flow + 0.15), true_flow)

    uniform_error, sinusoidal_error = compute_errors()
    monkeypatch.setattr("solune.inference.polish.RESIDUAL_TOLERANCE_BY_LEVEL", {})
    narrow_uniform_error, narrow_sinusoidal_error = compute_errors()
    assert uniform_error < 0.5 * narrow_uniform_error
    assert sinusoidal_error < min(0.1, 1.2 * narrow_sinusoidal_error)


def test_polish_is_robust_to_illumination_change():
    first, second, true_flow = render_particles(make_translation(1.3, 0.4))
    assert (
        compute_epe(polish_flow(first, 0.8 * second + 0.1 + GRID[:, :1] / 500, perturb_flow(true_flow)), true_flow)
        < 0.03
    )


@pytest.mark.parametrize("kind", ["flat", "unrelated", "missing"])
def test_flow_is_unchanged_without_evidence(kind):
    first, second, true_flow = render_particles(make_translation(1.3, 0.4))
    missing = torch.full_like(first, kind == "missing", dtype=torch.bool)
    if kind == "flat":
        first = second = torch.full_like(first, 0.5)
    if kind == "unrelated":
        second = render_particles(make_translation(1.3, 0.4), seed=1)[1]
    initial_flow = perturb_flow(true_flow)
    assert compute_epe(polish_flow(first, second, initial_flow, None, missing), initial_flow) < (
        0.03 if kind == "unrelated" else 1e-4
    )


def test_masked_pixels_do_not_bias_flow():
    first, second, true_flow = render_particles(make_translation(1.3, 0.4))
    missing = GRID[:, :1] > SIDE / 2
    second = torch.where(missing, first, second)  # a static reflection
    edge_region = np.s_[..., 12:-12, SIDE // 2 - 6 : SIDE // 2]
    assert (polish_flow(first, second, perturb_flow(true_flow), missing, missing) - true_flow)[
        edge_region
    ].abs().mean() < 0.06


def test_motion_edge_is_preserved():
    first, second, true_flow = render_particles(
        lambda points: torch.where(points[:, 1:] < 46.5, 3.0, -3.0) * make_translation(1.0, 0.0)(points)
    )
    edge_region = np.s_[..., 44:50, 12:-12]
    assert (polish_flow(first, second, true_flow) - true_flow)[edge_region].abs().mean() < 0.1


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (5, 3), (33, 18)])
def test_batch_matches_single_pairs_at_any_size(size):
    images = (255 * generate_noise(0, 2, 3, *size).sigmoid()).byte()
    flow = 0.2 * generate_noise(1, 2, 2, *size)
    batch_flow = polish_flow(images, images, flow)
    assert batch_flow.isfinite().all()
    torch.testing.assert_close(batch_flow[1:], polish_flow(images[1:] / 255, images[1:] / 255, flow[1:]))


def test_meta_device_is_supported_and_shapes_are_validated():
    images, flow = torch.zeros(1, 1, 8, 8), torch.zeros(1, 2, 8, 8, device="meta")
    assert polish_flow(images, images, flow).is_meta
    with pytest.raises(solune.SoluneError, match="B×2×H×W flow"):
        polish_flow(images, images[..., 1:], flow)


@pytest.mark.parametrize("scale", [1, 0.75])
def test_estimator_polishes_both_directions_and_keeps_zero_flow(scale):
    first, second, _ = (image[0, 0].numpy() for image in render_particles(make_translation(1.3, 0.4)))
    estimator = solune.load(precision="fp32")
    estimate = estimator(first, second, backward=True, scale=scale, polish=True)
    for flow in (estimate.flow, -estimate.backward):
        assert np.abs(flow[12:-12, 12:-12] - (1.3, 0.4)).mean() < 0.02
    assert not estimator(first, first, scale=scale, polish=True).flow.any()


def test_tiles_match_the_whole_frame(monkeypatch):
    first, second, true_flow = render_particles(compute_sinusoidal_flow)
    inputs = (first, second, perturb_flow(true_flow), GRID[:, :1] > 80, None)
    expected = polish_flow(*inputs)
    for name, value in {"MAX_UNTILED_PIXELS": 0, "TILE_SIZE": 40, "TILE_MARGIN": 32}.items():
        monkeypatch.setattr(f"solune.inference.polish.{name}", value)
    assert compute_epe(polish_flow(*inputs), expected) < 0.005
