import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from solune import SoluneError, warp

SHIFTS = st.integers(-4, 4)


@given(SHIFTS, SHIFTS, st.sampled_from([np.uint8, np.uint16, np.int32, np.float32]), st.booleans())
def test_integer_shifts_are_exact_for_arrays_and_tensors(u, v, dtype, nearest):
    frame = np.random.default_rng(0).integers(200, size=(6, 9, 3)).astype(dtype)
    expected = frame[np.clip(np.arange(6) + v, 0, 5)][:, np.clip(np.arange(9) + u, 0, 8)]
    flow = np.full((6, 9, 2), (u, v), np.float32)
    for vectors in (flow, torch.tensor(flow, requires_grad=True)):
        np.testing.assert_allclose(warp(frame, vectors, nearest), expected, atol=1e-6, strict=True)
    frames, flows = (torch.from_numpy(array).permute(2, 0, 1).expand(2, -1, -1, -1) for array in (frame, flow))
    np.testing.assert_allclose(warp(frames, flows, nearest)[1].permute(1, 2, 0), expected, atol=1e-3, strict=True)


def test_nearest_preserves_label_values():
    labels = torch.tensor([0, 2**60 + 1, 7])[torch.randint(3, (2, 1, 8, 8))]
    assert set(warp(labels, torch.randn(2, 2, 8, 8), nearest=True).unique().tolist()) <= {0, 2**60 + 1, 7}


def test_gradients_reach_frames_and_flow():
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.rand(2, 2, 3, 4, dtype=torch.float64, generator=generator).requires_grad_() for _ in range(2)]
    assert torch.autograd.gradcheck(warp, inputs)


def test_half_precision_resolves_large_coordinates():
    frames = (torch.arange(3000) % 2).to(torch.bfloat16).view(1, 1, 1, -1)
    torch.testing.assert_close(
        warp(frames, torch.zeros(1, 2, 1, 3000, dtype=torch.bfloat16)), frames, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("fill", [np.nan, -9999])
def test_unknown_flow_and_missing_data_do_not_spread(fill):
    frame, flow = np.array([[1, 2, fill, 4, 5, 6]]), np.full((1, 6, 2), (1.0, 0.0))
    flow[0, 4] = np.nan
    np.testing.assert_allclose(warp(frame.astype(float), flow), [[2, np.nan, 4, 5, np.nan, 6]])


def test_wrong_flow_layout_is_rejected():
    with pytest.raises(SoluneError, match="B×2×H×W flow"):
        warp(torch.zeros(1, 3, 5, 6), torch.zeros(1, 5, 6, 2))
    with pytest.raises(SoluneError, match="H×W×2 flow"):
        warp(np.zeros((5, 6)), torch.zeros(2, 5, 6))
