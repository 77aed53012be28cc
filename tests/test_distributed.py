"""The environment variables of a cluster scheduler do not make a process distributed."""

import pytest

from solune.distributed import get_world_size, join_process_group
from solune.jobs.process_group import open_process_group
from solune.torchrun import is_distributed_launch, is_main_process


@pytest.mark.parametrize("world_size", ["4", "", "auto"])
def test_world_size_without_torchrun_is_ignored(world_size, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", world_size)
    monkeypatch.setenv("RANK", "2")
    with join_process_group("cpu"), open_process_group(distributed=True, device="cpu") as group:
        assert get_world_size() == group.size == 1 and is_main_process()


@pytest.mark.parametrize(
    ("world_size", "rank", "expected"), [(1, 0, (False, True)), (2, 0, (True, True)), (2, 1, (True, False))]
)
def test_torchrun_launch_is_detected(world_size, rank, expected, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": world_size, "RANK": rank}.items():
        monkeypatch.setenv(name, str(value))
    assert (is_distributed_launch(), is_main_process()) == expected
