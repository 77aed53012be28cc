"""The networks: plain `torch.nn.Module`s that share their parts and one refinement loop."""

from solune.networks.base import FlowNetwork, Iterations, Prediction, Scale
from solune.networks.lite import Lite
from solune.networks.pyramid import DDFlow, UFlow
from solune.networks.raft import MsRaft, MuunRaft, SunRaft
from solune.networks.recurrent import RecurrentNetwork
from solune.networks.registry import ARCHITECTURES, build, get_network_class, register_network

__all__ = [
    "ARCHITECTURES",
    "DDFlow",
    "FlowNetwork",
    "Iterations",
    "Lite",
    "MsRaft",
    "MuunRaft",
    "Prediction",
    "RecurrentNetwork",
    "Scale",
    "SunRaft",
    "UFlow",
    "build",
    "get_network_class",
    "register_network",
]
