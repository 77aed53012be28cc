"""Kernels on several threads, and in forked workers."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from solune.networks import build
from solune.ops import threads
from solune.ops.cpu import launch
from solune.weights import read_weights, restoring

FRAMES = torch.rand(2, 1, 3, 68, 100, generator=torch.Generator().manual_seed(0))
TIMEOUT = 60  # seconds for a worker that would otherwise hang

requires_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")


@pytest.fixture
def set_thread_count(monkeypatch):
    monkeypatch.setattr(launch, "MIN_ELEMENTS_PER_THREAD", 1)
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(params=["openmp", "python"])
def thread_pool_kind(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(threads, "_openmp_parallel", None)


@torch.no_grad()
def estimate_flow(_=None):
    return read_weights("lite")[0](FRAMES[0], FRAMES[0].roll(2, dims=3)).flow


def test_flow_does_not_depend_on_the_threads(set_thread_count, thread_pool_kind):
    set_thread_count(1)
    expected = estimate_flow()
    set_thread_count(3)
    torch.testing.assert_close(estimate_flow(), expected, rtol=0, atol=1e-3)


def test_gradients_do_not_depend_on_the_threads(set_thread_count):
    torch.manual_seed(0)
    network = build("lite", width=16)
    gradients = []
    for count in (1, 3):
        set_thread_count(count)
        network.zero_grad()
        network(*FRAMES, 1, backward=True).flow.square().mean().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in network.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()


@launch.kernel
def record_arguments(
    begin: int, end: int, taps: tuple[int, ...], flag: bool, step: float, out: launch.Output, scratch: launch.Zeros
) -> None:
    for job in range(begin, end):
        scratch[1] += step
        out[job, 0], out[job, 1], out[job, 2] = taps[1], flag, scratch[1]


def test_each_chunk_gets_every_argument_type_and_its_own_scratch(set_thread_count, thread_pool_kind):
    set_thread_count(3)
    out = torch.zeros(7, 3)
    record_arguments(7, (5, -4), True, 0.5, out, 2)
    assert out.T.tolist() == [[-4] * 7, [1] * 7, [0.5, 1, 0.5, 1, 0.5, 1, 1.5]]


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_pool_is_forked_while_the_parent_estimates(set_thread_count):
    set_thread_count(2)
    expected = estimate_flow()
    with ThreadPoolExecutor(2) as executor:
        concurrent_flows = executor.map(estimate_flow, range(2))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            flow = pool.apply_async(estimate_flow).get(TIMEOUT)
    for actual in (flow, *concurrent_flows):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_waits_for_weight_initialization(monkeypatch):
    started, ended = threading.Event(), threading.Event()

    def build_slowly(*arguments, **options):
        started.set()
        time.sleep(0.5)
        ended.set()
        return build(*arguments, **options)

    monkeypatch.setattr(restoring, "build", build_slowly)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(read_weights, "lite")
        assert started.wait(TIMEOUT)
        child = multiprocessing.get_context("fork").Process()
        child.start()
        assert ended.is_set()
        child.join()


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_data_loader_estimates_after_its_parent(set_thread_count):
    set_thread_count(2)
    expected = estimate_flow()
    (flow,) = torch.utils.data.DataLoader(
        [0], collate_fn=estimate_flow, num_workers=1, timeout=TIMEOUT, multiprocessing_context="fork"
    )
    torch.testing.assert_close(flow, expected, rtol=0, atol=1e-3)
