"""Flow estimation on NumPy frames."""

import copy
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from solune import footage as footage_io
from solune.errors import SoluneError
from solune.files import PathLike
from solune.footage.frame_source import open_frame_source
from solune.hardware import choose_device, choose_precision, set_autocast
from solune.inference.estimate import Estimate, build_estimates
from solune.inference.frame_batch import FrameBatch
from solune.inference.nodata import inpaint_flow_near_nodata
from solune.inference.polish import polish_flow
from solune.inference.predictor import Predictor
from solune.inference.stream_start import StreamRefiner
from solune.inference.three_frames import fill_occluded_flow
from solune.networks import FlowNetwork, Iterations
from solune.ops.sampling import resize, resize_flow
from solune.prefetch import prefetch
from solune.tracking.queries import parse_queries
from solune.tracking.tracks import Tracks, track_queries
from solune.weights import WeightsInfo, read_weights

MAX_CACHED_PIXELS = 2**22  # above this, caching a frame's context for the next pair uses too much memory

FrameTuple = tuple[np.ndarray, ...]  # (first, second) or (first, second, previous)


class _EstimateOptions(NamedTuple):
    iterations: Iterations
    backward: bool
    scale: float
    mask: np.ndarray | None
    polish: bool
    stream_refiner: StreamRefiner | None = None  # for the forward flow


class Estimator:
    """A `Predictor` on a device, with the conversion between a user's frames and tensors.

    Args:
        network: The flow network.
        info: The metadata of its weights.
        device: "auto", or a PyTorch device.
        precision: "auto", "fp32", "bf16" or "fp16".

    >>> from solune.sample import FRAMES
    >>> estimate = load()(*FRAMES, backward=True, scale=0.25)
    >>> estimate.flow.shape == (*estimate.occlusion.shape, 2)
    True
    """

    def __init__(
        self, network: FlowNetwork, info: WeightsInfo, device: str | torch.device = "auto", precision: str = "auto"
    ) -> None:
        device = choose_device(device)
        choose_precision(precision, device)  # validates the name early
        self.predictor = Predictor(network, precision).to(device).eval()
        self.info = info

    @property
    def network(self) -> FlowNetwork:
        """The flow network, which neither scales nor pads frames."""
        return self.predictor.network

    @property
    def device(self) -> torch.device:
        """The device that the network runs on."""
        return self.predictor.device

    @property
    def precision(self) -> str:
        """The precision in use on this device: "fp32", "bf16" or "fp16"."""
        return choose_precision(self.predictor.precision, self.device)

    def __call__(
        self,
        frame1: Any,
        frame2: Any,
        iterations: Iterations = None,
        backward: bool = False,
        scale: float = 1.0,
        mask: Any = None,
        *,
        previous: Any = None,
        polish: bool = False,
    ) -> Estimate:
        """Estimate the flow between two frames.

        Args:
            frame1: An array (H×W or H×W×C, RGB), a path or a Pillow image.
            frame2: The second frame, of the same size.
            iterations: The iterations per level, or None for the default.
            backward: Whether to compute backward flow, occlusion and confidence too.
            scale: The resize factor for the network's input. The flow is resized back.
            mask: An H×W array or an image path, nonzero at pixels to ignore in both frames.
            previous: The frame before `frame1`, which improves the flow of pixels that are occluded in `frame2`.
            polish: Whether to refine the flow to sub-pixel accuracy at full resolution.

        Returns:
            The estimate. Its flow and uncertainty are NaN under `mask` and where frame 1 has no data.

        Raises:
            SoluneError: If a frame or option is invalid, or the network's flow is not finite.
        """
        names = (_describe_frame(frame1, "frame 1"), _describe_frame(frame2, "frame 2"))
        first = footage_io.load_frame(frame1, names[0])
        second = footage_io.load_frame(frame2, names[1])
        footage_io.check_pair(first, second, names)
        frames: FrameTuple = (first, second)
        if previous is not None:
            name = _describe_frame(previous, "the previous frame")
            frames += (footage_io.load_frame(previous, name),)
            footage_io.check_pair(frames[2], first, (name, names[0]))
        (estimate,) = self.estimate_batch([frames], iterations, backward, scale, mask, polish=polish)
        return estimate

    def stream(
        self,
        footage: Any,
        iterations: Iterations = None,
        backward: bool = False,
        scale: float = 1.0,
        mask: Any = None,
        *,
        three_frames: bool = False,
        polish: bool = False,
    ) -> Iterator[Estimate]:
        """Yield the estimate of each pair of frames. `fast` starts each pair from the flow of the one before.

        Args:
            footage: A video, directory, glob, TIFF stack, `Footage` or iterable of frames.
            iterations: The iterations per level, or None for the default.
            backward: Whether to compute backward flow, occlusion and confidence too.
            scale: The resize factor for the network's input.
            mask: An H×W array or an image path, nonzero at pixels to ignore.
            three_frames: Whether to use the previous frame for each pair except a sequence's first.
            polish: Whether to refine the flow to sub-pixel accuracy.

        >>> frames = np.zeros((3, 20, 30), np.uint8)
        >>> [estimate.flow.shape for estimate in load().stream(frames)]
        [(20, 30, 2), (20, 30, 2)]
        """
        if isinstance(footage, str | os.PathLike):
            footage = footage_io.open_footage(footage)
        # Other iterables are not prefetched: they may be live cameras, or bound to the calling thread.
        pairs = prefetch(footage.pairs()) if isinstance(footage, footage_io.Footage) else footage_io.pairs_of(footage)
        frames = _attach_previous_frames(pairs) if three_frames else ((pair.first, pair.second) for pair in pairs)
        return self.estimate_pairs(frames, iterations, backward, scale, mask, polish=polish, warm_start=True)

    def estimate_pairs(
        self,
        pairs: Iterable[FrameTuple],
        iterations: Iterations = None,
        backward: bool = False,
        scale: float = 1.0,
        mask: Any = None,
        *,
        polish: bool = False,
        warm_start: bool = False,
    ) -> Iterator[Estimate]:
        """Yield an estimate for each pair. Up to 4 megapixels, a frame shared by consecutive pairs is encoded once.

        Args:
            pairs: Tuples (first, second) or (first, second, previous) of validated frames.
            iterations: The iterations per level, or None for the default.
            backward: Whether to compute backward flow, occlusion and confidence too.
            scale: The resize factor for the network's input.
            mask: An H×W array or an image path, nonzero at pixels to ignore.
            polish: Whether to refine the flow to sub-pixel accuracy.
            warm_start: Whether `fast` replaces its coarse levels by the flow of the pair before, if they share a frame.
        """
        ignore_mask = None if mask is None else footage_io.load_mask(mask)
        refiner = StreamRefiner(self.predictor) if warm_start and self.network.magnification < 1 else None
        options = _EstimateOptions(iterations, backward, scale, ignore_mask, polish, refiner)
        cache: list[FrameBatch] = []
        last_frame = None
        for frames in pairs:
            if refiner is not None and frames[0] is not last_frame:
                refiner.reset()
            last_frame = frames[1]
            yield from self._estimate([frames], options, cache)

    def estimate_batch(
        self,
        pairs: Sequence[FrameTuple],
        iterations: Iterations = None,
        backward: bool = False,
        scale: float = 1.0,
        mask: Any = None,
        *,
        polish: bool = False,
    ) -> list[Estimate]:
        """Return an estimate for each pair, from one pass of the network.

        Args:
            pairs: Tuples as for `estimate_pairs`, all with the same length and frame size.
            iterations: The iterations per level, or None for the default.
            backward: Whether to compute backward flow, occlusion and confidence too.
            scale: The resize factor for the network's input.
            mask: An H×W array or an image path, nonzero at pixels to ignore.
            polish: Whether to refine the flow to sub-pixel accuracy.
        """
        options = _EstimateOptions(
            iterations, backward, scale, None if mask is None else footage_io.load_mask(mask), polish
        )
        return self._estimate(pairs, options, cache=None)

    def track(
        self,
        footage: Any,
        points: Any,
        iterations: Iterations = None,
        scale: float = 1.0,
        mask: Any = None,
        *,
        polish: bool = False,
    ) -> Tracks:
        """Track points through one sequence, forward and backward from the frames in which they are given.

        Args:
            footage: A path or a `Footage` with one sequence, or an iterable of frames.
            points: N×2 (x, y) in the first frame, N×3 (frame, x, y), or a CSV file.
            iterations: The iteration counts, or None for the predictor's.
            scale: The factor by which frames are resized for tracking. Positions stay in the frames' own pixels.
            mask: An H×W array or an image file that is not zero where the frames are ignored.
            polish: Whether to refine all flow to a fraction of a pixel.

        Returns:
            `positions`, T×N×2 in pixels, and `visible`, T×N.

        >>> tracks = load().track(np.zeros((3, 20, 30), np.uint8), [(12, 8)])
        >>> tracks.positions[-1].round().tolist(), tracks.visible.shape
        ([[12.0, 8.0]], (3, 1))
        """
        with closing(open_frame_source(footage)) as source:
            predictor, queries = self.with_hold_still(False).predictor, parse_queries(points, source)
            return Tracks.from_frames(track_queries(predictor, source, queries, iterations, scale, mask, polish))

    def with_hold_still(self, hold_still: bool) -> "Estimator":
        """Return a copy of this estimator that shares its weights.

        Args:
            hold_still: The copy's `predictor.hold_still`: whether to zero the flow in static regions.
        """
        estimator = copy.copy(self)
        estimator.predictor = copy.copy(self.predictor)
        estimator.predictor.hold_still = hold_still
        return estimator

    @contextmanager
    def inference_context(self) -> Iterator[None]:
        """Enable inference mode and the estimator's precision, for direct calls of `network`."""
        with torch.inference_mode(), set_autocast(self.device, self.precision):
            yield

    @torch.inference_mode()
    def _estimate(
        self, pairs: Sequence[FrameTuple], options: _EstimateOptions, cache: list[FrameBatch] | None
    ) -> list[Estimate]:
        """Estimate a batch of `pairs`. `cache` supplies the previous call's frames, and receives those for the next."""
        first, second, *previous_frames = self._build_frame_batches(pairs, options, cache)
        if math.prod(first.scaled_size) > MAX_CACHED_PIXELS:
            cache = None
        first.encode(context=True)
        second.encode(context=options.backward or cache is not None)

        flow, uncertainty = self._estimate_flow(first, second, options, *previous_frames)
        first.drop_context()
        backward_flow = self._estimate_backward(first, second, options) if options.backward else None

        if cache is not None:
            cache += [first, second] if previous_frames else [second]
        return build_estimates(flow, uncertainty, backward_flow, *_compute_no_flow_masks(first.missing, second.missing))

    def _build_frame_batches(
        self, pairs: Sequence[FrameTuple], options: _EstimateOptions, cache: list[FrameBatch] | None
    ) -> list[FrameBatch]:
        """Return batches of the first, second and any previous frames of `pairs`, reusing and then clearing `cache`."""
        mask = options.mask
        if mask is not None:
            footage_io.check_mask(mask, pairs[0][0])
        limits = [
            footage_io.compute_intensity_range(*(footage_io.apply_mask(frame, mask) for frame in pair[:2]))
            for pair in pairs
        ]
        batches = []
        for frames in zip(*pairs, strict=True):
            cached = next((batch for batch in cache or () if batch.has_frames(frames, limits)), None)
            batches.append(cached or FrameBatch(frames, limits, mask, options.scale, self.predictor))
        if cache:
            cache.clear()
        return batches

    def _estimate_backward(self, first: FrameBatch, second: FrameBatch, options: _EstimateOptions) -> Tensor:
        """Return the flow from `second` to `first`.

        It is not initialized from the forward flow, since correlated errors would pass the consistency check.
        """
        return self._estimate_flow(second, first, options._replace(stream_refiner=None))[0]

    def _estimate_flow(
        self, source: FrameBatch, target: FrameBatch, options: _EstimateOptions, previous: FrameBatch | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the final B×2×H×W flow from `source` to `target` at their full size, and its B×1×H×W uncertainty."""
        flow = self._run_network(source, target, options.iterations, options.stream_refiner)
        if options.polish or previous is not None or source.missing is not None or target.missing is not None:
            flow = _restore_size_and_inpaint(flow, source, target)
            if previous is not None:
                flow_to_previous = self._run_network(source, previous, options.iterations)
                flow_to_previous = _restore_size_and_inpaint(flow_to_previous, source, previous)
                images = (previous.get_images(), source.get_images(), target.get_images())
                flow = fill_occluded_flow(images, flow, flow_to_previous, previous.missing)
            frames = (source.get_frames(), target.get_frames())
            if options.polish:
                flow = polish_flow(*frames, flow, source.missing, target.missing)
            assessment = self.predictor.assess_flow(*frames, flow)
        else:  # Nothing changes the flow at full size, so it is assessed at the network's, which is faster.
            frames = (source.encode(context=False).frames, target.encode(context=False).frames)
            assessment = self.predictor.assess_flow(*frames, flow, self.network.magnification < 1)
        return resize_flow(assessment.apply_to(flow), source.size), _resize_lengths(assessment.uncertainty, source.size)

    def _run_network(
        self, source: FrameBatch, target: FrameBatch, iterations: Iterations, refiner: StreamRefiner | None = None
    ) -> Tensor:
        """Return the network's own flow, B×2×H×W at the frames' scaled size."""
        inputs = (source.encode(context=True), target.encode(context=False), iterations)
        flow = self.predictor.refine(*inputs).flow if refiner is None else refiner.refine(*inputs)
        if not flow.sum().isfinite():  # faster than an elementwise check
            hint = "check the weights" if self.precision == "fp32" else "try the precision fp32"
            raise SoluneError(f"the network's flow is not finite in {self.precision}: {hint}")
        return flow


def load(weights: PathLike = "lite", device: str | torch.device = "auto", precision: str = "auto") -> Estimator:
    """Load weights and return an estimator.

    Args:
        weights: "fast", "lite", "pro" or another known name, a file or an HTTP(S) URL.
        device: "auto", or a PyTorch device.
        precision: "auto", "fp32", "bf16" or "fp16".

    Raises:
        SoluneError: If an argument is invalid, or the weights cannot be read.

    >>> load("lite", device="cpu", precision="fp32").info.architecture
    'lite'
    """
    choose_precision(precision, choose_device(device))  # validates both before any download
    return Estimator(*read_weights(weights), device, precision)


def _describe_frame(frame: Any, default: str) -> str:
    return str(frame) if isinstance(frame, str | os.PathLike) else default


def _attach_previous_frames(pairs: Iterable[footage_io.FramePair]) -> Iterator[FrameTuple]:
    last_pair = None
    for pair in pairs:
        previous_frames = (last_pair.first,) if last_pair is not None and last_pair.second is pair.first else ()
        yield pair.first, pair.second, *previous_frames
        last_pair = pair


def _restore_size_and_inpaint(flow: Tensor, source: FrameBatch, target: FrameBatch) -> Tensor:
    flow = resize_flow(flow, source.size)
    if source.missing is None and target.missing is None:
        return flow
    return inpaint_flow_near_nodata(source.get_images(), target.get_images(), flow, source.missing, target.missing)


def _resize_lengths(lengths: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize a B×1×H×W map of `lengths` to `size`, and express it in the new pixels."""
    if lengths.shape[2:] == size:
        return lengths
    return resize(lengths * math.sqrt(math.prod(size) / math.prod(lengths.shape[2:])), size)


def _compute_no_flow_masks(missing1: Tensor | None, missing2: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Return each frame's mask of undefined flow: its missing pixels, or all pixels if the other frame has no data."""

    def combine_masks(own_mask: Tensor | None, other_mask: Tensor | None) -> Tensor | None:
        if other_mask is None:
            return own_mask
        is_other_empty = other_mask.all(dim=(2, 3), keepdim=True).expand_as(other_mask)
        return is_other_empty if own_mask is None else own_mask | is_other_empty

    return combine_masks(missing1, missing2), combine_masks(missing2, missing1)
