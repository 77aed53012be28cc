from contextlib import nullcontext

import pytest

from solune.ops.dispatch import plain_definitions


@pytest.fixture(params=[nullcontext, plain_definitions], ids=["kernels", "plain"])
def both_backends(request):
    with request.param():
        yield
