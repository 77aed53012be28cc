import pytest

import solune
from tests.analysis.fields.fakes import assume_perfect_match


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def perfect_match(monkeypatch):
    monkeypatch.setattr("solune.analysis.fields.velocity.compare_frames", assume_perfect_match)
    monkeypatch.setattr("solune.analysis.fields.estimation.MAX_BATCH_SIZE", 1)  # a fake can interrupt at any pair


@pytest.fixture(scope="session")
def estimator():
    return solune.load(device="cpu")
