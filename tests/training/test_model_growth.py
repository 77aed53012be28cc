import pytest
import torch

from solune import SoluneError
from solune.training.preparation import build_initial_network
from solune.weights import read_weights
from tests.training import tiny


@pytest.mark.parametrize("options", [{"width": 80}, {"depth": 2}, {"width": 96, "depth": 3}])
def test_grown_network_computes_the_same_flow(options):
    frames = torch.rand(2, 1, 3, 32, 64, generator=torch.Generator().manual_seed(0))
    grown, _ = build_initial_network(tiny.make_recipe(start="lite", network=options))
    assert options.items() <= grown.options.items()
    torch.testing.assert_close(grown(*frames).flow, read_weights("lite")[0](*frames).flow, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("options", "cause"), [({"width": 32}, "cannot grow"), ({"upsampling": "bilinear"}, "holds")])
def test_other_option_changes_are_rejected(options, cause):
    with pytest.raises(SoluneError, match=cause):
        build_initial_network(tiny.make_recipe(start="lite", network=options))


def test_a_new_magnified_level_starts_as_a_copy():
    grown, _ = build_initial_network(tiny.make_recipe(start="lite", network={"magnification": 2}))
    assert torch.equal(grown.magnified_update.head.weight, read_weights("lite")[0].update.head.weight)


def test_an_unknown_frozen_submodule_is_rejected():
    with pytest.raises(SoluneError, match="frozen: unknown submodule 'decoder'; expected one of encoder"):
        build_initial_network(tiny.make_recipe(stages={"only": tiny.make_stage(frozen=["decoder"])}))
