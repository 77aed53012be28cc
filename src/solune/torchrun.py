"""Detecting a launch by torchrun. This module does not import PyTorch, which takes seconds."""

import os


def is_distributed_launch() -> bool:
    """Return whether torchrun started this process as one of several.

    `WORLD_SIZE` and `RANK` alone do not show that: cluster schedulers also set them for ordinary processes.
    """
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def is_main_process() -> bool:
    """Return false in all of torchrun's processes except rank 0."""
    return not is_distributed_launch() or os.environ.get("RANK", "0") == "0"
