import time

from solune.jobs.flow.directory_writer import DirectoryWriter
from tests.jobs.fake import run_flow, write_frames


def test_slow_writes_apply_backpressure(estimator, monkeypatch):
    backlog_sizes = []

    def write(self, sequence, index, estimate):
        time.sleep(0.005)
        backlog_sizes.append(len(estimator.estimated_levels) - index)

    monkeypatch.setattr(DirectoryWriter, "write", write)
    write_frames("frames", range(20))
    assert run_flow("frames -o out") == 0
    assert len(backlog_sizes) == 19
    assert max(backlog_sizes) <= 2
