"""The cache of compiled kernels, with a temporary source directory."""

import errno
import runpy

import numba
import pytest
import torch
from numba.core.caching import IndexDataCacheFile

from solune.ops.cpu import compilation
from solune.ops.cpu.worker import ArrayLayout, KernelLaunch

KERNEL = """
def fill(begin, end, out):
    out[0] = INLINED
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Return a function that runs the kernel as a new process would, and returns (result, was compiled)."""
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/kernel.py").write_text(KERNEL)
    (tmp_path / "cpu/simd.py").write_text("INLINED = 1")
    monkeypatch.setattr(compilation, "SOURCE_DIRECTORY", tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def compile_and_run():
        compilation._hash_sources.cache_clear()
        namespace = runpy.run_path(str(tmp_path / "cpu/simd.py")) | {"__name__": "builtins"}
        exec(compile(KERNEL, tmp_path / "cpu/kernel.py", "exec"), namespace)
        fill, out = compilation.compile_lazily(namespace["fill"]), torch.zeros(1)
        KernelLaunch(fill, 1, 1, [ArrayLayout(out.dtype, out.shape)]).run([out.data_ptr()])
        return out.item(), bool(fill.stats.cache_misses)

    yield compile_and_run
    compilation._hash_sources.cache_clear()


def test_the_cache_is_used_until_an_inlined_file_changes(run_kernel, tmp_path):
    assert run_kernel() == (1, True)
    assert run_kernel() == (1, False)
    (tmp_path / "cpu/simd.py").write_text("INLINED = 2")
    assert run_kernel() == (2, True)


def test_kernels_run_without_a_writable_cache_directory(run_kernel, tmp_path, monkeypatch):
    blocking_file = tmp_path / "cpu/__pycache__"
    blocking_file.touch()  # Unlike permissions, a file in place of the directory also blocks root.
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(blocking_file))
    assert run_kernel() == run_kernel() == (1, True)


def test_kernels_run_on_a_full_disk(run_kernel, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert run_kernel() == (1, True)
