import pytest


@pytest.fixture(autouse=True)
def short_validation():
    """Override the top-level fixture of this name, so that these tests do not import the training package."""
