"""Grouping files, and listing them in messages."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group items by key, preserving their order.

    Args:
        items: The items to group.
        key: Returns an item's group key.
    """
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def format_names(files: list[Path]) -> str:
    """Format the first three file names for a message.

    Args:
        files: The files to list.
    """
    return ", ".join(path.name for path in files[:3]) + (", …" if len(files) > 3 else "")
