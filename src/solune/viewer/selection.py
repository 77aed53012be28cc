"""Reading and encoding as many evenly spaced pairs of a source as fit on a page."""

import math
from dataclasses import dataclass
from pathlib import Path

from solune.errors import SoluneError
from solune.footage.file_footage import SkippedInput
from solune.jobs.options import ProgressCallback
from solune.viewer.decimation import COARSE_FLOW_STEP, FINE_FLOW_STEP, MAX_PAIRS, SizeBudget
from solune.viewer.encoding import EncodedPair, encode_pair
from solune.viewer.page import compute_encoded_size
from solune.viewer.sources import PairSource


@dataclass(frozen=True)
class Selection:
    """The pairs of a page."""

    pairs: list[EncodedPair]
    interval: int  # every `interval`th pair of the source was kept
    flow_step: float  # px: the quantization step of the flow
    skipped: list[SkippedInput]


def select_pairs(source: PairSource, budget: SizeBudget, on_progress: ProgressCallback) -> Selection:
    """Choose the interval from the first pair's size, and double it whenever the page exceeds the budget.

    Args:
        source: The pairs to choose from. Those that cannot be read are skipped.
        budget: The size limit.
        on_progress: Called with the count of visited pairs and their total.

    Raises:
        SoluneError: If no pair can be read.
    """
    pair_count = len(source.locations)
    skip_reasons: dict[Path, str] = dict(source.skipped)
    selected: dict[int, EncodedPair] = {}  # by index, relative to the first readable pair
    interval = math.ceil(pair_count / MAX_PAIRS)
    first_index, byte_count = 0, 0
    first_error = None
    for index, location in enumerate(source.locations):
        on_progress(index + 1, pair_count)
        if (index - first_index) % interval:
            continue
        try:
            data = source.read_pair(location)
        except SoluneError as error:
            path = source.find_failed_file(location, error)
            skip_reasons.setdefault(path, str(error).removeprefix(f"{path}: "))
            first_error = first_error or error
            continue
        height, width = data.estimates[0].flow.shape[:2]
        if not selected:
            first_index = index
            interval = budget.choose_interval(height, width)
            lossless = budget.fits_lossless(height, width)
            flow_step = max(source.flow_step, FINE_FLOW_STEP if lossless else COARSE_FLOW_STEP)

        pair = encode_pair(location, data, budget.choose_spacing(height, width), flow_step, lossless)
        previous = [next(reversed(selected.values()))] if selected else []  # it may share a frame with `pair`
        byte_count += compute_encoded_size([*previous, pair]) - compute_encoded_size(previous)
        selected[index - first_index] = pair
        while byte_count > budget.byte_count and len(selected) > 1:
            interval *= 2
            selected = {offset: pair for offset, pair in selected.items() if offset % interval == 0}
            byte_count = compute_encoded_size(list(selected.values()))

    if first_error and not selected:
        raise first_error
    skipped = [SkippedInput(path, reason) for path, reason in skip_reasons.items()]
    return Selection(list(selected.values()), interval, flow_step, skipped)
