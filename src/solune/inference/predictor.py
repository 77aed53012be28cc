"""The path from frames to flow: validate, pad, encode, refine, crop, and assess the result."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from solune.errors import SoluneError
from solune.formats.pixels import check_size
from solune.hardware import choose_precision, match_weight_dtype, set_autocast
from solune.inference.replay import can_replay, run_with_replay
from solune.inference.uncertainty.model import Assessment, load_uncertainty_model
from solune.networks import FlowNetwork, Iterations, Lite, Prediction, Scale
from solune.networks.lite_tiling import estimate_tiled, needs_tiling
from solune.ops.conversion import convert_frames, convert_to_grayscale
from solune.ops.padding import Padding

RANGE_TOLERANCE = 0.25  # beyond [0, 1]: bicubic resizing or added noise can overshoot in correctly scaled frames


@dataclass(frozen=True)
class Encoding:
    """A batch of frames, encoded for matching with other frames of the same size.

    It is indexed like the batch: `encoding[1:]` and `encoding[[0, 0, 2]]` are the encodings of those frames.
    """

    scales: list[Scale]  # the network's features of the padded frames; empty for frames that are encoded in tiles
    frames: Tensor  # B×C×H×W, as uint8 or float32, not padded
    padding: Padding
    has_context: bool  # required for use as first frames

    @property
    def images(self) -> Tensor:
        """The frames as float32 B×3×H×W in [0, 1]."""
        return convert_frames(self.frames)

    @property
    def grey(self) -> Tensor:
        """The frames' luminance, B×1×H×W."""
        return convert_to_grayscale(self.frames)

    def __len__(self) -> int:
        return self.frames.shape[0]

    def __getitem__(self, frames: int | slice | list[int] | Tensor) -> "Encoding":
        index = [frames] if isinstance(frames, int) else frames
        return _combine_encodings([self], lambda tensors: tensors[0][index])

    @staticmethod
    def cat(encodings: Sequence["Encoding"]) -> "Encoding":
        """Concatenate encodings along the batch. The result has context features only if all inputs do.

        Args:
            encodings: Encodings of frames of one size.
        """
        return _combine_encodings(encodings, torch.cat)

    def without_context(self) -> "Encoding":
        """Return a much smaller encoding without context features, usable as second frames only."""
        return replace(self, scales=[Scale(scale.features) for scale in self.scales], has_context=False)


class Predictor(nn.Module):
    """Flow between batches of frames, as a module that supports `.to`, pickling, training and autocast.

    Frames are B×C×H×W of any size, grayscale (C = 1) or RGB, as uint8 or as floats in [0, 1]. Flow is float32 B×2×H×W
    in pixels, on the predictor's device: frame 1 at (x, y) matches frame 2 at (x + u, y + v).

    Args:
        network: The flow network.
        precision: "auto", "fp32", "bf16" or "fp16".
        iterations: The default iterations per level, or None for the network's.
        hold_still: Whether to zero the flow where the scene is probably at rest. It has no effect in training mode.

    >>> import solune
    >>> predictor = solune.load(device="cpu").predictor
    >>> frames = torch.rand(3, 1, 30, 50)
    >>> predictor(frames[:-1], frames[1:]).shape
    torch.Size([2, 2, 30, 50])

    A frame that takes part in several pairs needs encoding only once:

    >>> encoded = predictor.encode(frames)
    >>> predictor.match(encoded[[0, 0]], encoded[1:]).shape  # from frame 0 to frames 1 and 2
    torch.Size([2, 2, 30, 50])
    """

    def __init__(
        self, network: FlowNetwork, precision: str = "fp32", iterations: Iterations = None, hold_still: bool = True
    ) -> None:
        super().__init__()
        self.network = network
        self.precision = precision
        self.iterations = network.resolve_iterations(iterations)
        self.hold_still = hold_still
        self.uncertainty_model = load_uncertainty_model().to(self.device)
        self.train(network.training)

    @property
    def device(self) -> torch.device:
        """The device of the network's parameters."""
        return next(self.parameters()).device

    @property
    def zeroes_rest(self) -> bool:
        """Whether `hold_still` is in effect. In training it would cut the gradient."""
        return self.hold_still and not self.training

    def forward(self, frames1: Tensor, frames2: Tensor, iterations: Iterations = None) -> Tensor:
        """Return the B×2×H×W flow between two batches of frames.

        Args:
            frames1: The first frames, B×C×H×W.
            frames2: The second frames, of the same size.
            iterations: The iterations per level, or None for the predictor's default.
        """
        return self.match(self.encode(frames1), self.encode(frames2, context=False), iterations)

    def encode(
        self,
        frames: Tensor,
        *,
        context: bool = True,
        every: bool = False,
        pad_at_bottom: bool = False,
        copy: bool = True,
    ) -> Encoding:
        """Encode a batch of frames.

        Args:
            frames: B×C×H×W frames.
            context: Whether to compute the context features. Without them, the result serves as second frames only.
            every: Whether to prepare for `predict(every=True)`.
            pad_at_bottom: Whether to add all padding rows at the bottom, as is conventional on KITTI.
            copy: Whether the encoding keeps a copy of `frames`. Without one, they must not change while it is in use.

        Raises:
            SoluneError: If the shape, dtype or value range of `frames` is invalid.
        """
        frames = _validate_frames(frames, self.device, copy)
        size = (frames.shape[2], frames.shape[3])
        padding = Padding(size, self.network.multiple, self.network.smallest, pad_at_bottom)
        if not (every or self._needs_gradient(frames) or _is_in_graph()) and needs_tiling(self.network, size):
            return Encoding([], frames, padding, context)
        scales = self._run(self._encode, frames, convert_frames(frames, padding.sides), context, every)
        return Encoding(scales, frames.detach(), padding, context)

    def match(self, first: Encoding, second: Encoding, iterations: Iterations = None) -> Tensor:
        """Return the B×2×H×W flow between two batches of encoded frames.

        Args:
            first: The encoding of the first frames, with context features.
            second: The encoding of the second frames.
            iterations: The iterations per level, or None for the predictor's default.
        """
        return (self.predict if self.zeroes_rest else self.refine)(first, second, iterations).flow

    def predict(
        self,
        first: Encoding,
        second: Encoding,
        iterations: Iterations = None,
        *,
        start: Tensor | None = None,
        every: bool = False,
    ) -> Prediction:
        """Return the flow and its uncertainty for two batches of encoded frames.

        Args:
            first: The encoding of the first frames, with context features.
            second: The encoding of the second frames.
            iterations: The iterations per level, or None for the predictor's default.
            start: The initial flow on the coarsest grid, for a warm start.
            every: Whether to keep the estimate of every iteration.

        Returns:
            The prediction, with its B×1×H×W `uncertainty`. `hold_still` applies the final flow's mask to all
            estimates, and leaves `coarse` unchanged.
        """
        prediction = self.refine(first, second, iterations, start=start, every=every)
        assessment = self.assess_flow(first.frames, second.frames, prediction.flow, self.network.magnification < 1)
        estimates = [assessment.apply_to(estimate) for estimate in prediction.estimates]
        return prediction._replace(estimates=estimates, uncertainty=assessment.uncertainty)

    def refine(
        self,
        first: Encoding,
        second: Encoding,
        iterations: Iterations = None,
        *,
        start: Tensor | None = None,
        every: bool = False,
    ) -> Prediction:
        """Return the network's own prediction, which has no uncertainty and ignores `hold_still`.

        Args:
            first: The encoding of the first frames, with context features.
            second: The encoding of the second frames.
            iterations: The iterations per level, or None for the predictor's default.
            start: The initial flow on the coarsest grid, for a warm start.
            every: Whether to keep the estimate of every iteration.

        Raises:
            SoluneError: If the batches differ in shape, or `first` has no context features.
        """
        if len(first) != len(second) or first.frames.shape[2:] != second.frames.shape[2:]:
            raise SoluneError(f"the two batches differ: {_describe_batch(first)} and {_describe_batch(second)}")
        if not first.has_context:
            raise SoluneError("the first frames were encoded without context, so they can only be second frames")
        iteration_counts = self.iterations if iterations is None else self.network.resolve_iterations(iterations)
        start = None if start is None else start.to(self.device)
        if not (first.scales and second.scales):
            return self._refine_tiled(first, second, iteration_counts, start)
        inputs = (first.scales, second.scales, first.padding, iteration_counts, start, every)
        return self._run(self._refine, first.frames, *inputs)

    def compute_uncertainty(self, frames1: Tensor, frames2: Tensor, flow: Tensor) -> Tensor:
        """Return the uncertainty of any flow in px, B×1×H×W. Most errors are within twice it.

        Args:
            frames1: The first frames, B×C×H×W.
            frames2: The second frames, of the same size.
            flow: B×2×H×W in px.

        Raises:
            SoluneError: If the frames are invalid, or the three sizes differ.
        """
        images1, images2 = (_validate_frames(frames, self.device, copy=False) for frames in (frames1, frames2))
        if any(flow.shape != (len(images), 2, *images.shape[2:]) for images in (images1, images2)):
            shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (frames1, frames2, flow))
            raise SoluneError(f"expected two B×C×H×W batches and B×2×H×W flow, got {shapes}")
        return self.uncertainty_model.assess(images1, images2, flow.to(self.device), hold_still=False).uncertainty

    def assess_flow(self, images1: Tensor, images2: Tensor, flow: Tensor, half_size: bool = False) -> Assessment:
        """Return the uncertainty of a flow and, if `hold_still` is in effect, where to zero it.

        Args:
            images1: The first frames, B×C×H×W, as uint8 or as floats in [0, 1].
            images2: The second frames.
            flow: B×2×H×W in px.
            half_size: Whether to work at half the resolution, for a flow that was estimated there.
        """
        inputs = (images1.to(flow.device), images2.to(flow.device), flow.detach(), self.zeroes_rest, half_size)
        return self._run(self.uncertainty_model.assess, flow, *inputs)

    def _encode(self, padded: Tensor, context: bool, every: bool) -> list[Scale]:
        with self._select_autocast():
            return self.network.encode(padded, context=context, every=every)

    def _refine(
        self,
        first: list[Scale],
        second: list[Scale],
        padding: Padding,
        iteration_counts: tuple[int, ...],
        start: Tensor | None,
        every: bool,
    ) -> Prediction:
        with self._select_autocast():
            prediction = self.network.refine(first, second, iteration_counts, start=start, every=every)
        return Prediction([padding.crop(estimate).float() for estimate in prediction.estimates], prediction.coarse)

    def _refine_tiled(
        self, first: Encoding, second: Encoding, iteration_counts: tuple[int, ...], start: Tensor | None
    ) -> Prediction:
        assert isinstance(self.network, Lite)
        with self._select_autocast():
            tiled = estimate_tiled(self.network, first.frames, second.frames, first.padding, iteration_counts, start)
        return Prediction([first.padding.crop(tiled.flow)], tiled.coarse)

    def _needs_gradient(self, frames: Tensor) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (frames, *self.parameters()))

    def _run[Result](self, step: Callable[..., Result], images: Tensor, *inputs: Any) -> Result:
        """Return `step(*inputs)`. On a GPU, repeated calls on `images` of one shape may replay a CUDA graph."""
        if not can_replay(self.network, images):
            return step(*inputs)
        return run_with_replay(self.network, (step.__name__, self.precision), step, *inputs)

    def _select_autocast(self) -> AbstractContextManager[None]:
        """Return an autocast context for converted weights, else for `self.precision` unless the caller has one."""
        device, weight_dtype = self.device, next(self.parameters()).dtype
        if weight_dtype != torch.float32:
            return match_weight_dtype(device, weight_dtype)
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            return nullcontext()
        return set_autocast(device, choose_precision(self.precision, device))


def _is_in_graph() -> bool:
    """Return whether the code is being compiled or traced, and so cannot branch on values or sizes."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def _validate_frames(frames: Tensor, device: torch.device, copy: bool) -> Tensor:
    """Validate `frames`, and return them on `device` as uint8 or float32, in new memory if `copy`."""
    if not isinstance(frames, Tensor):
        raise SoluneError(f"frames: expected a B×C×H×W tensor, got {type(frames).__name__}; the estimator takes arrays")
    if frames.ndim != 4 or frames.shape[1] not in (1, 3) or frames.numel() == 0:
        raise SoluneError(f"frames: expected B×C×H×W with 1 or 3 channels, got {tuple(frames.shape)}")
    if frames.dtype != torch.uint8 and not frames.is_floating_point():
        raise SoluneError(f"frames: expected uint8, or floats in [0, 1], got {frames.dtype}")
    if not _is_in_graph():
        check_size(frames.shape[2], frames.shape[3], "frames")
        if frames.is_floating_point():
            _check_range(frames)
    return frames.to(device, torch.float32 if frames.is_floating_point() else torch.uint8, copy=copy)


def _check_range(images: Tensor) -> None:
    low, high = (float(bound) for bound in images.detach().aminmax())
    if not -RANGE_TOLERANCE <= low <= high <= 1 + RANGE_TOLERANCE:  # NaN fails too
        raise SoluneError(
            f"frames: floats must lie in [0, 1], got {low:.3g} to {high:.3g}; "
            "pass uint8 unchanged, and do not normalize"
        )


def _describe_batch(encoding: Encoding) -> str:
    return f"{len(encoding)} of {encoding.padding.height}×{encoding.padding.width}"


def _combine_encodings(encodings: Sequence[Encoding], combine: Callable[[list[Tensor]], Tensor]) -> Encoding:
    """Apply `combine` to each group of corresponding tensors in `encodings`."""

    def combine_nested(parts: Sequence[Any]) -> Any:
        if any(part is None for part in parts):
            return None
        if isinstance(parts[0], Tensor):
            return combine(list(parts))
        return tuple(combine_nested(members) for members in zip(*parts, strict=True))

    scales = [Scale(*scale) for scale in combine_nested([encoding.scales for encoding in encodings])]
    frames = [encoding.frames for encoding in encodings]
    if len({(batch.dtype, batch.shape[1]) for batch in frames}) > 1:
        frames = [encoding.images for encoding in encodings]
    return Encoding(scales, combine(frames), encodings[0].padding, all(encoding.has_context for encoding in encodings))
