"""`solune flow` under torchrun, on this machine's loopback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from solune.cli import main
from solune.distributed import get_rank, join_process_group
from solune.jobs.flow.directory_writer import DirectoryWriter
from solune.jobs.sharding import CHUNK_PAIR_COUNT

FLOW = ["flow", "clips", "--format", "compact", "--device", "cpu", "-o"]


def run_torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_match_one_even_after_a_kill(tmp_path, monkeypatch, one_thread):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    texture = np.random.default_rng(0).integers(0, 256, (16, 24), np.uint8)
    for clip, frames in {"long": CHUNK_PAIR_COUNT + 8, "short": 3, "shorter": 2}.items():
        Path("clips", clip).mkdir(parents=True)
        for frame in range(frames):
            Image.fromarray(np.roll(texture, frame, axis=1)).save(f"clips/{clip}/{frame}.png")
    Path("clips/short/2.png").write_text("no image")
    assert main([*FLOW, "one"]) == 1

    run = run_torchrun(__file__)
    assert "process 0 gave 1" in run.stdout, run.stderr
    assert "process 1 gave 0" in run.stdout
    assert run.stderr.count("solune: skipped clips/short/2.png") == 1
    assert read_files("two") == read_files("one")

    assert "SIGKILL" in run.stderr
    assert any(Path("killed").rglob("*.piece"))
    assert main([*FLOW, "killed"]) == 1
    assert read_files("killed") == read_files("one")


def kill_at_third_pair():
    write, written = DirectoryWriter.write, []

    def write_or_kill(*arguments):
        if len(written) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        written.append(write(*arguments))

    DirectoryWriter.write = write_or_kill


if __name__ == "__main__":  # one of torchrun's processes; both runs are in it, since starting takes most of the time
    with join_process_group("cpu"):
        print(f"process {get_rank()} gave {main([*FLOW, 'two'])}", flush=True)
        if get_rank() == 1:
            kill_at_third_pair()
        main([*FLOW, "killed"])
