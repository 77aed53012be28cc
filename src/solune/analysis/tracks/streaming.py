"""Tracks of points and regions, frame by frame."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from solune.estimator import Estimator
from solune.footage.frame_source import open_frame_source
from solune.networks import Iterations
from solune.tracking.queries import make_queries, parse_queries
from solune.tracking.regions import Region
from solune.tracking.tracks import TrackedFrame, track_queries


def follow(
    estimator: Estimator,
    footage: Any,
    points: Any,
    iterations: Iterations = None,
    scale: float = 1.0,
    mask: Any = None,
    polish: bool = False,
) -> Iterator[TrackedFrame]:
    """Track like `Estimator.track`, but yield each frame's points as soon as they are known, in bounded memory.

    Args:
        estimator: The flow estimator.
        footage: A path or a `Footage` with one sequence, or an iterable of frames.
        points: N×2 (x, y) in the first frame, N×3 (frame, x, y), or a CSV file.
        iterations: The iteration counts, or None for the estimator's.
        scale: The factor by which frames are resized for tracking. Positions stay in the frames' own pixels.
        mask: An H×W array or an image file that is not zero where the frames are ignored.
        polish: Whether to refine all flow to a fraction of a pixel.

    >>> import solune
    >>> scene = np.random.default_rng(0).integers(0, 256, (16, 20), np.uint8).repeat(3, axis=0).repeat(3, axis=1)
    >>> camera = (np.roll(scene, 3 * t, axis=1) for t in range(3))
    >>> [tracked.positions[0].round().tolist() for tracked in follow(solune.load(), camera, [(20, 24)])]
    [[20.0, 24.0], [23.0, 24.0], [26.0, 24.0]]
    """
    with closing(open_frame_source(footage)) as source:
        predictor, queries = estimator.with_hold_still(False).predictor, parse_queries(points, source)
        yield from track_queries(predictor, source, queries, iterations, scale, mask, polish)


def follow_region(
    estimator: Estimator, footage: Any, region: Any, start: int | None = None, **options: Any
) -> Iterator[np.ndarray]:
    """Yield the visible part of a region in each frame, as bool H×W.

    Args:
        estimator: The flow estimator.
        footage: A path or a `Footage` with one sequence, or an iterable of frames.
        region: An H×W array or an image file that is not zero on the pixels to track.
        start: The number of the frame that `region` refers to. The default is the first frame.
        **options: `iterations`, `scale`, `mask` and `polish`, as for `follow`.

    >>> import solune
    >>> scene = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
    >>> square = np.pad(np.ones((10, 10)), ((19, 19), (27, 27)))
    >>> [int(visible.sum()) for visible in follow_region(solune.load(), [scene, scene], square)]
    [100, 100]
    """
    with closing(open_frame_source(footage)) as source:
        region_pixels = Region(region, source.size)
        queries = make_queries(region_pixels.positions, start, source)
        for tracked in track_queries(estimator.with_hold_still(False).predictor, source, queries, **options):
            yield region_pixels.rasterize(tracked.positions, tracked.visible)
