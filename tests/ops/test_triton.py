"""The Triton kernels against their definitions: on a GPU where there is one, else in Triton's interpreter."""

import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from solune.ops import census, correlation
from tests.ops.test_kernels import compute_values_and_gradients, seeds

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton", reason="Triton is for Linux only")


def make_noise(*shape):
    return torch.randn(shape, device=DEVICE).requires_grad_()


def assert_kernel_matches(module, operation, *inputs):
    results = []
    for backend in ("triton", "torch"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(module, "select_backend", lambda _, backend=backend: backend)
            results.append(compute_values_and_gradients(operation, inputs))
    for actual, expected in zip(*results, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * (1e-2 + expected.abs().max().item()))


@settings(max_examples=8)
@given(seeds, st.integers(1, 2), st.integers(1, 3), st.sampled_from([5, 70]), st.sampled_from([0, 3, 4]))
def test_correlation(seed, count, width, channels, radius):
    torch.manual_seed(seed)
    points = 3 * torch.randn(2, count, 2, 2, width, device=DEVICE) + 2
    first, second = make_noise(2, channels, 2, width), make_noise(2, channels, 5, 7)
    assert_kernel_matches(correlation, lambda *maps: correlation.correlate(*maps, points, radius), first, second)


@settings(max_examples=5)
@given(seeds, st.integers(7, 14), st.integers(7, 20), st.sampled_from([1, 50]))
def test_census(seed, height, width, contrast):
    torch.manual_seed(seed)
    first, second = contrast * torch.rand(2, 1, height, width, device=DEVICE), make_noise(2, 1, height, width)
    assert_kernel_matches(census, lambda second: census.compute_census_distance(first, first + second), second)
