"""The registry of networks: built-in, registered by a program, or provided by an installed package."""

import inspect
from typing import Any

import torch

from solune.errors import SoluneError
from solune.networks.base import FlowNetwork
from solune.registry import Registry

ARCHITECTURES = Registry(
    FlowNetwork, "architecture", "solune.networks", noun="architecture", decorator="solune.networks.register_network"
)


def register_network[Network: type[FlowNetwork]](network: Network) -> Network:
    """Register `network`, a subclass of `FlowNetwork`, under its `architecture`, for recipes and `solune.load`.

    >>> from solune.networks import FlowNetwork, build, register_network
    >>> @register_network
    ... class Toy(FlowNetwork):
    ...     architecture = "toy"
    ...
    ...     def __init__(self, kernel=5):
    ...         super().__init__(kernel=kernel)
    ...         self.layer = torch.nn.Conv2d(6, 2, kernel, padding="same")
    ...
    ...     def estimate(self, frame1, frame2):
    ...         return self.layer(torch.cat([frame1, frame2], dim=1))
    >>> frame1, frame2 = torch.rand(2, 1, 3, 20, 30)
    >>> build("toy", kernel=3)(frame1, frame2).flow.shape
    torch.Size([1, 2, 20, 30])
    >>> del ARCHITECTURES["toy"]  # unregisters it

    The command line, and any program that has not imported the class, finds it through a line in its package's
    pyproject.toml, with or without this decorator:

        [project.entry-points."solune.networks"]
        toy = "my_package.networks:Toy"
    """
    ARCHITECTURES.add(network)
    return network


def get_network_class(architecture: str) -> type[FlowNetwork]:
    """Return the class that is registered, or that an installed package provides, under the name `architecture`.

    A name is never imported as a module, so a weights file cannot execute code.

    Raises:
        SoluneError: If the name is unknown.

    >>> get_network_class("muun-raft").iterations
    (8, 8, 4)
    """
    return ARCHITECTURES.find(architecture)


def build(architecture: str, **options: Any) -> FlowNetwork:
    """Return a network with random weights.

    Args:
        architecture: The network's registered name.
        **options: The keyword arguments of its constructor.

    Raises:
        SoluneError: If the name or an option is unknown.

    >>> build("lite", width=32).options["width"]
    32
    """
    network_type = get_network_class(architecture)
    try:
        inspect.signature(network_type).bind(**options)
    except TypeError as error:
        raise SoluneError(f"{architecture} does not take the options {options} ({error})") from error
    network = network_type(**options)
    network.options = options | network.options  # so that its weights load even if it did not pass them on
    return network.to(memory_format=torch.channels_last)
