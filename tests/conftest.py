import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
# Each release of Hypothesis draws other examples, so a property must hold for far more than the quick ones.
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=1000)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def short_validation(monkeypatch):
    """All of the validation scenes would take longer than a test's few steps of training."""
    monkeypatch.setattr("solune.training.validation.VALIDATION_SCENES", range(2))


@pytest.fixture(autouse=True)
def seeded_torch():
    """A test's random tensors must not depend on which tests its worker ran before."""
    torch.manual_seed(0)
