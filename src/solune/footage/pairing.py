"""Ordering the images of one directory in time.

`exposure_names` pairs the names that mark an A and a B. `chains` orders the rest by their numbers (`name_fields`) and
timestamps (`timestamps`). `similarity` compares a few of the images, only where the names are ambiguous.
"""

import re
from pathlib import Path
from typing import Any

from solune.errors import SoluneError
from solune.footage.chains import ChainOptions, ChainSet, chain_by_name, sort_by_time
from solune.footage.discovery import get_stem
from solune.footage.exposure_names import pair_exposures
from solune.footage.grouping import group_by
from solune.pairing_modes import Pairing

_DIGITS = re.compile(r"(\d+)")


def make_natural_sort_key(path: Path) -> tuple[list[list[str | int]], Path]:
    """Return a sort key that puts 2.png before 10.png.

    Args:
        path: The file.

    >>> [path.name for path in sorted(map(Path, ["10.png", "2.png"]), key=make_natural_sort_key)]
    ['2.png', '10.png']
    """
    parts = [_DIGITS.split(part.casefold()) for part in (*path.parts[:-1], get_stem(path))]
    # The split gives text at even indices and numbers at odd ones.
    return [[int(token) if index % 2 else token for index, token in enumerate(part)] for part in parts], path


def find_chains(
    files: list[Path], pairing: Pairing = "auto", time_axis: str | None = None, is_single_pair: bool = False
) -> ChainSet:
    """Split the images of one directory into chains in time order. An image without a neighbor is a chain of one.

    Args:
        files: The images, in any order.
        pairing: The pairing mode.
        time_axis: The label before the number that is time, or its index in the name.
        is_single_pair: Whether the whole footage is these two files, which then pair whatever their numbers.

    Raises:
        SoluneError: If the names are ambiguous.

    >>> chain_set = find_chains([Path(f"t={time}.png") for time in (-0.5, 0, 0.5, 1.5, 2)])
    >>> [[path.stem for path in chain] for chain in chain_set.chains]
    [['t=-0.5', 't=0', 't=0.5'], ['t=1.5', 't=2']]
    >>> [path.stem for path in chain_set.gaps[0]]
    ['t=0.5', 't=1.5']
    """
    files = sorted(files, key=make_natural_sort_key)
    check_unique_stems(files)
    if pairing == "chain":
        return ChainSet([sort_by_time(files)])
    options = ChainOptions(consecutive=pairing == "consecutive", is_single_pair=is_single_pair, time_axis=time_axis)
    pairs, others = pair_exposures(files, options, pairs_requested=pairing == "pairs")
    chain_set = ChainSet(pairs)
    chain_set.extend(_pair_consecutive_files(others) if pairing == "pairs" else chain_by_name(others, options))
    if pairing != "pairs" or pairs:
        _sort_chains(chain_set)
    return chain_set


def check_unique_stems(files: list[Path]) -> None:
    """Raise `SoluneError` for files such as 1.jpg and 1.png, whose result names would collide.

    Args:
        files: The images of one directory.
    """
    for duplicates in group_by(files, get_stem):
        if len(duplicates) > 1:
            pattern = duplicates[0].with_stem("*")
            raise SoluneError(
                f"{duplicates[0]} and {duplicates[1].name} have the same stem; select with a glob like '{pattern}'"
            )


def _sort_chains(chain_set: ChainSet) -> None:
    """Sort `chain_set` by name, keeping each chain after the one that precedes its gap."""
    before_gap = {later: earlier for earlier, later in chain_set.gaps}
    keys: dict[Path, Any] = {}  # by each chain's last image
    for chain in chain_set.chains:
        key = make_natural_sort_key(chain[0])
        keys[chain[-1]] = max(key, keys[before_gap[chain[0]]]) if chain[0] in before_gap else key
    chain_set.chains.sort(key=lambda chain: keys[chain[-1]])


def _pair_consecutive_files(files: list[Path]) -> ChainSet:
    if len(files) % 2:
        raise SoluneError(f"--pairing pairs needs an even count of images, not {len(files)}", files[0].parent)
    ordered = sort_by_time(files) if files else []
    return ChainSet([ordered[index : index + 2] for index in range(0, len(ordered), 2)])
