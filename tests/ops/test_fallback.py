"""The fallback from the CPU kernels to the PyTorch definitions."""

import sys

import pytest
import torch

from solune.ops import cpu
from solune.ops.cpu import pointwise
from solune.ops.dispatch import select_backend
from solune.ops.pooling import box_blur


@pytest.fixture(autouse=True)
def reset_kernel_check():
    cpu._check_kernels.cache_clear()
    yield
    cpu._check_kernels.cache_clear()


def assert_definitions_are_used():
    assert select_backend(torch.zeros(1)) == "torch"
    assert box_blur(torch.tensor([0.0, 3.0, 9.0]).view(1, 1, 1, 3)).flatten().tolist() == [1, 4, 7]


def test_kernels_pass_the_self_test_without_changing_the_random_state(caplog):
    state = torch.get_rng_state()
    with torch.autocast("cpu", torch.bfloat16):
        assert select_backend(torch.zeros(1)) == "numba"
    assert not caplog.messages and torch.equal(torch.get_rng_state(), state)


def test_the_environment_variable_selects_the_definitions_silently(monkeypatch, caplog):
    monkeypatch.setenv("SOLUNE_KERNELS", "0")
    assert_definitions_are_used()
    assert not caplog.messages


def test_an_import_error_logs_one_line(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "solune.ops.cpu.self_test", None)
    assert_definitions_are_used()
    (message,) = caplog.messages
    assert "ModuleNotFoundError" in message and "\n" not in message


@pytest.mark.parametrize("factor", [1.01, torch.nan])
def test_a_wrong_result_logs_one_line(monkeypatch, caplog, factor):
    pack_weight = pointwise.pack_weight
    monkeypatch.setattr(pointwise, "pack_weight", lambda weight: factor * pack_weight(weight))
    assert_definitions_are_used()
    (message,) = caplog.messages
    assert "self-test" in message


def test_torch_compile_can_be_the_first_caller():
    compiled = torch.compile(box_blur, backend="eager", fullgraph=True)
    assert compiled(torch.tensor([0.0, 3.0, 9.0]).view(1, 1, 1, 3)).flatten().tolist() == pytest.approx([1, 4, 7])
    assert select_backend(torch.zeros(1)) == "numba"
