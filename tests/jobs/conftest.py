import pytest

from tests.jobs.fake import FakeEstimator, write_frames


@pytest.fixture(autouse=True)
def estimator(tmp_path, monkeypatch):
    """Change to a directory with five frames of levels 0 to 4, and replace the estimator with a fake one."""
    monkeypatch.chdir(tmp_path)
    write_frames("frames", range(5))
    return FakeEstimator(monkeypatch)
