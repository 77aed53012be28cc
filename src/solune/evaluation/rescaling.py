"""The network input size for rescaled evaluation, as used by SMURF and UFlow."""

from typing import Literal

from solune.errors import SoluneError
from solune.formats.pixels import check_size

Size = tuple[int, int] | Literal["smurf"] | None

# All assumed: SMURF's release states none. A third party's code agrees for Sintel and KITTI.
SMURF_SIZES = {"chairs": (480, 640), "sintel": (480, 928), "kitti2015": (488, 1144), "kitti2012": (488, 1144)}


def resolve_evaluation_size(size: Size, dataset: str) -> tuple[int, int] | None:
    """Return the (H, W) of the network's input, or None for the frames' size.

    Args:
        size: (H, W), "smurf" or None.
        dataset: The dataset's name, which determines SMURF's size.

    Raises:
        SoluneError: If `size` is invalid, or SMURF has no size for `dataset`.

    >>> resolve_evaluation_size("smurf", "sintel")
    (480, 928)
    """
    match size:
        case None:
            return None
        case "smurf" if dataset in SMURF_SIZES:
            return SMURF_SIZES[dataset]
        case "smurf":
            raise SoluneError(f"size: SMURF has one for {', '.join(SMURF_SIZES)}; for {dataset}, give height and width")
        case (int(height), int(width)):
            check_size(height, width, "size")
            return height, width
    raise SoluneError(f"size: expected a height and a width, or 'smurf', got {size!r}")
