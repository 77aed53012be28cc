"""The frame pairing modes. This module has no heavy imports, so the command line can list them quickly."""

from typing import Literal

Pairing = Literal["auto", "consecutive", "chain", "pairs", "stacked"]

PAIRING_HELP = (
    "How to pair frames: by name (auto), by numbers that differ by 1 (consecutive), as one sequence (chain), "
    "as disjoint pairs (pairs), or the top half of each image with its bottom half (stacked)."
)
