"""A researcher's own network, from a package of their own."""

import sys

import numpy as np
import pytest
import torch

import solune
from solune import SoluneError
from solune.networks import ARCHITECTURES, FlowNetwork, build, get_network_class, register_network
from solune.weights import WeightsInfo, save_weights

TOY = """
import torch
from solune.networks import FlowNetwork

class Toy(FlowNetwork):
    architecture = "toy"

    def __init__(self, kernel=5):
        super().__init__()
        self.layer = torch.nn.Conv2d(6, 2, kernel, padding="same")

    def estimate(self, frame1, frame2):
        return self.layer(torch.cat([frame1, frame2], dim=1))
"""
ENTRY_POINTS = """
[solune.networks]
toy = toy_flow:Toy
misnamed = toy_flow:Toy
broken = toy_flow_that_is_missing:Toy
"""


def unregister_toy():
    ARCHITECTURES.pop("toy", None)
    sys.modules.pop("toy_flow", None)


@pytest.fixture
def installed_toy(tmp_path, monkeypatch):
    site = tmp_path / "site"
    (site / "toy_flow-1.dist-info").mkdir(parents=True)
    (site / "toy_flow-1.dist-info/METADATA").write_text("Name: toy-flow\nVersion: 1\n")
    (site / "toy_flow-1.dist-info/entry_points.txt").write_text(ENTRY_POINTS)
    (site / "toy_flow.py").write_text(TOY)
    monkeypatch.syspath_prepend(site)
    yield
    unregister_toy()


def test_an_installed_network_is_saved_and_loaded_with_its_options(installed_toy, tmp_path):
    network = build("toy", kernel=3)
    save_weights(tmp_path / "toy.safetensors", network, WeightsInfo("toy"))
    unregister_toy()
    estimator = solune.load(tmp_path / "toy.safetensors")
    torch.testing.assert_close(estimator.network.state_dict(), network.state_dict())
    frame1, frame2 = np.random.default_rng(0).integers(0, 255, (2, 21, 34), np.uint8)
    assert estimator(frame1, frame2, backward=True).flow.shape == (21, 34, 2)


def test_one_method_gives_both_directions_and_gradients(installed_toy):
    network = build("toy")
    frame1, frame2 = torch.rand(2, 1, 3, 9, 11)
    both = network(frame1, frame2, backward=True, every=True, full_size=False).flow
    torch.testing.assert_close(both, torch.cat([network.estimate(frame1, frame2), network.estimate(frame2, frame1)]))
    assert both.requires_grad


@pytest.mark.parametrize("name", ["toy_flow", "toy_flow:Toy", "toy_flow.Toy"])
def test_a_name_is_never_imported(installed_toy, name):
    with pytest.raises(SoluneError, match=r"unknown architecture .* lite, .*toy; for another, install its package"):
        get_network_class(name)
    assert "toy_flow" not in sys.modules


@pytest.mark.parametrize(("name", "cause"), [("misnamed", "architecture='toy'"), ("broken", "cannot be imported")])
def test_a_faulty_entry_point_is_named(installed_toy, name, cause):
    with pytest.raises(SoluneError, match=cause):
        build(name)


def test_a_network_needs_a_name_of_its_own():
    with pytest.raises(SoluneError, match="needs a name"):
        register_network(type("Nameless", (FlowNetwork,), {}))
    with pytest.raises(SoluneError, match="'lite' is already"):
        register_network(type("Wider", (get_network_class("lite"),), {}))
    with pytest.raises(SoluneError, match="must be a subclass"):
        register_network(torch.nn.Identity)
