"""Selecting training pairs and a holdout from the footage, in bounded time and memory."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from solune.data.cropping import get_missing_mask
from solune.data.sources import Frames, read_masked_pair
from solune.errors import SoluneError
from solune.estimator import Estimator
from solune.footage import Footage, compute_intensity_range, normalize_intensity
from solune.footage.scene_cuts import is_scene_cut

MAX_PAIRS, MAX_FRAME_BYTES = 256, 2**29  # limits on the pairs that are kept in memory
MAX_REJECTED_PAIRS = 4 * MAX_PAIRS
MIN_PAIRS_FOR_PAIR_HOLDOUT = 8  # with fewer, the holdout is a strip of each pair instead of whole pairs
HOLDOUT_PAIR_DIVISOR, HOLDOUT_STRIP_DIVISOR = 4, 5  # the holdout is 1/4 of the pairs, or 1/5 of the longer side
MAX_HOLDOUT_PAIRS, MAX_HOLDOUT_SIZE = 6, (720, 1280)
MIN_FRAME_SIDE = 32  # px; the holdout strip must be wider than the border that the census loss excludes
STATISTICS_PIXELS = 2**16  # frames are scaled down to this area for their statistics
GOLDEN_RATIO = 0.618

# The threshold for repeated frames is a fraction of a percentile of the pairs' differences, which may all be small.
REPEAT_FRACTION, REPEAT_PERCENTILE = 0.1, 97  # a high percentile, because a fixed camera's frames may be mostly static
MAX_REPEAT_MOTION = 0.25  # px

REPEATED, CUT, BLANK, NO_DATA = "repeated frames", "scene cuts", "blank frames", "pairs with too little data"
REJECTION_MESSAGES = {
    REPEATED: "the frames of each pair are identical",
    BLANK: "a frame of each pair is blank",
    NO_DATA: f"no pair has data, outside any mask, over {MIN_FRAME_SIDE}×{MIN_FRAME_SIDE} px",
}

Region = tuple[slice, slice]
FULL_FRAME: Region = (slice(None), slice(None))


class HoldoutPair(NamedTuple):
    """A pair, and its region that is excluded from training."""

    first: np.ndarray
    second: np.ndarray
    region: Region


class Selection(NamedTuple):
    """The result of `select_pairs`."""

    training: list[Frames]
    holdout: list[HoldoutPair]
    motion: float  # px: the median over the pairs of the 90th percentile of the flow magnitude
    summary: str


class _PairStatistics(NamedTuple):
    frames: Frames
    difference: float  # the mean absolute difference between the frames
    is_cut: bool
    motion: float  # px: the 90th percentile of the flow magnitude


def select_pairs(footage: Footage, estimator: Estimator, deadline: float, mask: np.ndarray | None = None) -> Selection:
    """Sample pairs evenly from the footage, reject those without usable motion, and split off a holdout.

    Args:
        footage: The pairs to sample from.
        estimator: Estimates each pair's flow at a small size.
        deadline: The `time.monotonic()` value after which sampling stops, once there are enough pairs.
        mask: bool H×W, true where the frames are ignored, like pixels without data.

    Raises:
        SoluneError: If the frames are too small, or every pair is rejected.
    """
    pairs: list[_PairStatistics] = []
    rejections = Counter(dict.fromkeys((REPEATED, CUT, BLANK, NO_DATA), 0))
    byte_count = 0
    for index in _iterate_low_discrepancy(len(footage)):
        frames = read_masked_pair(footage, mask, index)
        height, width = frames[0].shape[:2]
        if min(height, width) < MIN_FRAME_SIDE:
            reason = f"adaptation needs sides of at least {MIN_FRAME_SIDE} px, got {height}×{width}"
            raise SoluneError(reason, footage[index].paths[0])
        has_data = ~(get_missing_mask(frames[0]) | get_missing_mask(frames[1]))
        box = _get_bounding_box(has_data)  # so that no crop or holdout strip lies in a border without data
        if rejection := _find_rejection_reason(frames, has_data, box):
            rejections[rejection] += 1
        else:
            pairs.append(_compute_statistics((frames[0][box], frames[1][box]), has_data[box], estimator))
            byte_count += 2 * frames[0].nbytes
        timed_out = time.monotonic() > deadline and len(pairs) >= 2 * MIN_PAIRS_FOR_PAIR_HOLDOUT
        is_full = byte_count > MAX_FRAME_BYTES or len(pairs) == MAX_PAIRS
        if timed_out or is_full or rejections.total() == MAX_REJECTED_PAIRS:
            break
    if not pairs:
        causes = " or ".join(message for reason, message in REJECTION_MESSAGES.items() if rejections[reason])
        raise SoluneError(f"{causes}, so there is no motion to learn", footage[0].paths[0])

    without_cuts = [pair for pair in pairs if not pair.is_cut] or pairs  # very noisy footage may look like all cuts
    usable = _remove_repeated_frames(without_cuts)
    rejections.update({CUT: len(pairs) - len(without_cuts), REPEATED: len(without_cuts) - len(usable)})
    training, holdout = _split_holdout([pair.frames for pair in usable])
    summary = f"training on {len(training)} of {len(footage):,} pairs, holding out "
    summary += "a fifth of each" if len(usable) < MIN_PAIRS_FOR_PAIR_HOLDOUT else f"{len(holdout)} more"
    summary += "".join(f"; {reason} excluded: {count}" for reason, count in rejections.items() if count)
    motion = float(np.median([pair.motion for pair in usable]))
    return Selection(training, holdout, motion, summary)


def _iterate_low_discrepancy(count: int) -> Iterator[int]:
    """Yield a permutation of `range(count)` in which every prefix covers the range about evenly."""
    step = max(1, round(GOLDEN_RATIO * count))
    while math.gcd(step, count) > 1:
        step += 1
    return (index * step % count for index in range(count))


def _get_bounding_box(mask: np.ndarray) -> Region:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def _find_rejection_reason(frames: Frames, has_data: np.ndarray, box: Region) -> str | None:
    """Return why `frames` are unusable, from the tests that need no flow, or None."""
    if min(has_data[box].shape) < MIN_FRAME_SIDE:
        return NO_DATA
    first, second = (np.ma.getdata(frame) for frame in frames)
    if has_data.all():  # the common case, which needs no copy
        first, second = (frame.reshape(has_data.size, -1) for frame in (first, second))
    else:
        first, second = first[has_data], second[has_data]
    if np.array_equal(first, second):
        return REPEATED
    if any(np.array_equal(pixels[1:], pixels[:-1]) for pixels in (first, second)):
        return BLANK
    return None


def _compute_statistics(frames: Frames, has_data: np.ndarray, estimator: Estimator) -> _PairStatistics:
    """Compute the statistics of `frames` at a small size, over the pixels where `has_data` is true."""
    scale = min(1, math.sqrt(STATISTICS_PIXELS / has_data.size))
    size = [max(1, round(side * scale)) for side in has_data.shape[::-1]]

    def downscale_image(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)

    intensity_range = compute_intensity_range(*frames)
    first, second = (downscale_image(normalize_intensity(frame, intensity_range)) for frame in frames)
    data_fraction = downscale_image(has_data.astype(np.float32))
    valid = data_fraction > data_fraction.max() / 2
    flow = estimator(first, second).flow
    motion = np.percentile(np.linalg.norm(flow[valid], axis=-1), 90) / scale
    difference = np.abs(first - second)[valid].mean()
    return _PairStatistics(frames, float(difference), is_scene_cut(first, second, flow), float(motion))


def _remove_repeated_frames(pairs: list[_PairStatistics]) -> list[_PairStatistics]:
    """Remove those of `pairs` whose frames differ only by compression noise."""
    threshold = REPEAT_FRACTION * np.percentile([pair.difference for pair in pairs], REPEAT_PERCENTILE)
    return [pair for pair in pairs if pair.difference >= threshold or pair.motion > MAX_REPEAT_MOTION]


def _split_holdout(pairs: list[Frames]) -> tuple[list[Frames], list[HoldoutPair]]:
    """Return the training pairs and the holdout, whose entries are from the start of `pairs` in the same order."""
    if len(pairs) >= MIN_PAIRS_FOR_PAIR_HOLDOUT:
        count = min(MAX_HOLDOUT_PAIRS, len(pairs) // HOLDOUT_PAIR_DIVISOR)
        return pairs[count:], [_crop_holdout_pair(*pair, FULL_FRAME) for pair in pairs[:count]]
    training, holdout = [], []
    for index, (first, second) in enumerate(pairs):
        remainder, strip = _split_off_strip(first.shape[0], first.shape[1], at_start=index % 2 == 1)
        training.append((first[remainder], second[remainder]))
        holdout.append(_crop_holdout_pair(first, second, strip))
    return training, holdout


def _split_off_strip(height: int, width: int, at_start: bool) -> tuple[Region, Region]:
    """Split a `height`×`width` frame into the remainder and a strip at one end of its longer side."""
    thickness = max(1, max(height, width) // HOLDOUT_STRIP_DIVISOR)
    if at_start:
        remainder, strip = slice(thickness, None), slice(None, thickness)
    else:
        remainder, strip = slice(None, -thickness), slice(-thickness, None)
    full = slice(None)
    return ((full, remainder), (full, strip)) if width >= height else ((remainder, full), (strip, full))


def _crop_holdout_pair(first: np.ndarray, second: np.ndarray, region: Region) -> HoldoutPair:
    """Crop a pair to `MAX_HOLDOUT_SIZE` around the center of `region`, which bounds the time of a validation."""
    window, cropped_region = [], []
    for side, max_side, span in zip(first.shape[:2], MAX_HOLDOUT_SIZE, region, strict=True):
        start, stop, _ = span.indices(side)
        offset = max(0, min((start + stop - max_side) // 2, side - max_side))
        window.append(slice(offset, offset + max_side))
        cropped_region.append(slice(max(0, start - offset), stop - offset))
    return HoldoutPair(first[tuple(window)], second[tuple(window)], (cropped_region[0], cropped_region[1]))
