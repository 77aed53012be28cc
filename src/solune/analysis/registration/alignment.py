"""Registration on arrays: the motion from a reference to every frame, and the frames warped onto the reference."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count, takewhile
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from solune.analysis.registration.aligner import FrameMotion, SequenceAligner, refine_against_mean
from solune.analysis.registration.fitting import PARAMETER_COUNTS
from solune.analysis.registration.images import FrameSampler, Template, compute_positions
from solune.analysis.registration.motion import Motion
from solune.errors import SoluneError
from solune.estimator import Estimator
from solune.footage import check_mask, load_mask, missing_pixels
from solune.footage.frame_source import DiskList, FrameSource, open_frame_source
from solune.inference.warping import warp
from solune.networks import Iterations

MODELS = ("dense", *PARAMETER_COUNTS)

Reference = int | Literal["mean"] | None
_AlignerFactory = Callable[[FrameSampler], SequenceAligner]


class AlignedFrame(NamedTuple):
    """One frame, warped onto the reference."""

    number: int  # of the frame in its source
    frame: np.ndarray  # in the source's type; where it is missing, NaN or an integer type's lowest value
    flow: np.ndarray  # float32 H×W×2: the reference at (x, y) is the source at (x + u, y + v); NaN outside the source
    missing: np.ndarray  # bool H×W: the source is outside its frame, or has no data
    transform: np.ndarray  # 2×3: maps (x, y, 1) in the reference to the source; for "dense", the flow's global part
    matched: bool  # if false, nothing of the reference was found, and the motion is that of the last matched frame
    correlation_before: float  # Pearson's, between the source and the reference
    correlation_after: float  # and between `frame` and the reference


def register(
    estimator: Estimator,
    footage: Any,
    reference: Reference = None,
    iterations: Iterations = None,
    scale: float = 1.0,
    mask: Any = None,
    polish: bool = True,
    *,
    model: str = "dense",
    nearest: bool = False,
) -> Iterator[AlignedFrame]:
    """Yield each frame of one sequence, warped onto a reference.

    Args:
        estimator: The network that proposes large and local motion.
        footage: A path, a `Footage` with one sequence, an array, or any iterable of frames.
        reference: The number of the frame that stays as it is, by default the first. "mean" aligns all frames in a
            second pass with the mean of the aligned frames, which lies on the first frame's grid.
        iterations: The network's iterations per scale.
        scale: The factor by which frames are resized for the network.
        mask: An H×W array or an image file, nonzero where the frames are ignored. The flow is interpolated there.
        polish: Whether the motion is refined on the intensities, to a small fraction of a pixel.
        model: "dense" for a smooth deformation, or "translation", "rigid" or "affine".
        nearest: Whether to resample by nearest neighbor, as label images need, instead of bilinearly.

    >>> import solune
    >>> scene = np.random.default_rng(0).integers(0, 256, (16, 20), np.uint8).repeat(3, axis=0).repeat(3, axis=1)
    >>> _, aligned = register(solune.load(), [scene, np.roll(scene, 3, axis=1)], model="translation")
    >>> round(aligned.transform[0, 2], 1).item(), aligned.missing[24, -4:].tolist()
    (3.0, [False, True, True, True])
    """
    if model not in MODELS:
        raise SoluneError(f"`model`: expected one of {', '.join(MODELS)}, got {model!r}")
    if isinstance(reference, str) and reference != "mean":
        raise SoluneError(f"`reference`: expected a frame number or 'mean', got {reference!r}")
    estimate_flow = partial(estimator, iterations=iterations, scale=scale)
    create_aligner = partial(SequenceAligner, estimate_flow=estimate_flow, model=model, polish=polish)
    with closing(open_frame_source(footage)) as source, closing(DiskList()) as stored_motions:
        if mask is not None:
            check_mask(mask := load_mask(mask), source.first_frame)
        motions: Iterator[tuple[np.ndarray, FrameMotion]]
        if isinstance(reference, str):
            mean = _build_mean(source, mask, create_aligner, stored_motions)
            reference_image = np.where(mean.image.validity > 0, mean.image.pixels, np.nan)
            motions = (
                (frame, refine_against_mean(mean, FrameSampler(frame, mask), stored_motions[index], model))
                for index, frame in enumerate(source.read_forward())
            )
        else:
            reference_index = 0 if reference is None else source.find_frame_index(reference, "`reference`")
            reference_image = _to_grayscale(source.read_frame(reference_index), mask)
            motions = _align_with_frame(source, reference_index, mask, create_aligner, stored_motions)

        for index, (frame, (motion, matched, _)) in enumerate(motions):
            flow = motion.compute_flow()
            is_inside = cv2.inRange(compute_positions(flow), (-0.5, -0.5), np.array(source.size[::-1]) - 0.5)
            flow[is_inside == 0] = np.nan
            aligned, missing = warp_frame(frame, flow, nearest)
            correlation_before = _correlate_images(reference_image, _to_grayscale(frame, mask))
            correlation_after = _correlate_images(reference_image, _to_grayscale(aligned, missing))
            number = source.get_frame_number(index)
            yield AlignedFrame(
                number, aligned, flow, missing, motion.transform, matched, correlation_before, correlation_after
            )


def warp_frame(frame: np.ndarray, flow: np.ndarray, nearest: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Warp a frame onto the reference.

    Args:
        frame: An H×W or H×W×C array.
        flow: The H×W×2 flow from the reference to `frame`, NaN where it has no source.
        nearest: Whether to resample by nearest neighbor instead of bilinearly.

    Returns:
        The warped frame in its own type, and a bool H×W array that is true where it has no source.

    >>> warp_frame(np.array([[10, 20]], np.int16), np.array([[(0.5, 0), (np.nan, np.nan)]]))
    (array([[    15, -32768]], dtype=int16), array([[False,  True]]))
    """
    nearest = nearest or not flow.any()  # the reference stays bit-exact
    nodata = missing_pixels(frame)
    missing = np.isnan(flow[..., 0] if nodata is None else warp(np.where(nodata, np.nan, 0), flow, nearest))
    aligned = warp(frame, flow, nearest)
    aligned[missing] = np.nan if frame.dtype.kind == "f" else np.iinfo(frame.dtype).min
    return aligned, missing


def _align_with_frame(
    source: FrameSource,
    reference_index: int,
    mask: np.ndarray | None,
    create_aligner: _AlignerFactory,
    stored_motions: DiskList,
) -> Iterator[tuple[np.ndarray, FrameMotion]]:
    """Yield each frame with its motion. Those before the reference are first aligned backward into `stored_motions`."""
    reference = FrameSampler(source.read_frame(reference_index), mask)
    stored_motions.append(FrameMotion(Motion(source.size), True, Motion(source.size)))
    aligner = create_aligner(reference)
    for frame in source.read_backward(reference_index - 1):
        stored_motions.append(aligner.align_frame(FrameSampler(frame, mask)))
    aligner = create_aligner(reference)
    for index, frame in enumerate(source.read_forward()):
        is_stored = index <= reference_index
        yield (
            frame,
            stored_motions[reference_index - index] if is_stored else aligner.align_frame(FrameSampler(frame, mask)),
        )


def _build_mean(
    source: FrameSource, mask: np.ndarray | None, create_aligner: _AlignerFactory, stored_motions: DiskList
) -> Template:
    """Align all frames, append their motions to `stored_motions`, and return the mean of those that match."""
    frame_count = sum(1 for _ in takewhile(source.has_frame, count()))  # buffers an iterable for the second pass
    unmatched = FrameMotion(Motion(source.size), False, Motion(source.size))
    aligner, mean = None, None
    for frame in source.read_forward(0, frame_count):
        sampler = FrameSampler(frame, mask)
        result = unmatched if aligner is None else aligner.align_frame(sampler)
        stored_motions.append(result)
        if result.matched and mean is not None:
            mean.add_image(sampler.warp(result.template_motion))
        elif result.matched:
            mean = Template(sampler.warp(result.template_motion))
        elif mean is None:  # start here, since the frames so far match nothing: they may be blank
            aligner = create_aligner(sampler)
    return mean or Template(sampler.warp(unmatched.motion))


def _to_grayscale(frame: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return the mean of the channels of `frame` as float64, NaN under `mask` and where it has no data."""
    pixels = np.ma.getdata(frame)
    image = pixels.mean(axis=2, dtype=float) if pixels.ndim == 3 else pixels.astype(float)
    for ignored in (mask, missing_pixels(frame)):
        if ignored is not None:
            image[ignored] = np.nan
    return image


def _correlate_images(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Pearson correlation over the pixels at which neither image is NaN, or NaN if either is constant."""
    is_valid = ~np.isnan(first + second)
    if not is_valid.any():
        return np.nan
    first, second = (values - values.mean() for values in (first[is_valid].astype(float), second[is_valid]))
    norm = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / norm) if norm else np.nan
