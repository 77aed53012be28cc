"""Building a network from stored tensors, whose keys and shapes must match it exactly."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from solune.errors import SoluneError
from solune.networks import FlowNetwork, build
from solune.networks.initialization import fork_init_rng


def restore_network(
    architecture: str, options: Mapping[str, Any], tensors: Mapping[str, Tensor], name: str
) -> FlowNetwork:
    """Build a network in evaluation mode and load its state.

    Args:
        architecture: The network's name in `solune.networks.build`.
        options: The keyword arguments of `build`.
        tensors: The state dict.
        name: The prefix of error messages.

    Raises:
        SoluneError: If the options are invalid, a key or shape differs, or a value is not finite.

    >>> state = build("lite", width=16).state_dict()
    >>> restore_network("lite", {"width": 16}, state, "mine").training
    False
    """
    try:
        with fork_init_rng():  # Initialization must not advance the RNG of a seeded run.
            network = build(architecture, **options)
    except (ValueError, RuntimeError) as error:
        raise SoluneError(f"{name}: {str(error).splitlines()[0]}") from error
    expected, actual = _get_shapes(network.state_dict()), _get_shapes(tensors)
    for key in expected | actual:
        if expected.get(key) != actual.get(key):
            raise SoluneError(
                f"{name}: does not match {architecture}: "
                f"for {key!r} expected {expected.get(key, 'nothing')}, got {actual.get(key, 'nothing')}"
            )
    network.load_state_dict(tensors)
    check_finite(network.state_dict(), name)
    return network.eval()


def _get_shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(tensor.shape) for key, tensor in tensors.items()}


def check_finite(tensors: Mapping[str, Tensor], name: str) -> None:
    """Raise `SoluneError` if a tensor contains NaN or infinity.

    Args:
        tensors: The state dict.
        name: The prefix of the error message.
    """
    for key, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise SoluneError(f"{name}: the weights are not finite (NaN or infinity in {key!r})")
