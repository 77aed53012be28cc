"""The interface of a flow network: how it is called, and the attributes that it declares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from solune.errors import SoluneError
from solune.networks.layers import freeze_batch_norm_stats
from solune.ops.sampling import swap_directions

Iterations = int | Sequence[int] | None


class Scale(NamedTuple):
    """A frame's encoding at one scale. A complete encoding is a list of these, coarsest first."""

    features: tuple[Tensor, ...]  # for matching, in both frames
    context: Tensor | None = None  # in a first frame only, as is the guide
    guide: Tensor | None = None  # the mask of the context-based upsampling step that follows the update's own


class Prediction(NamedTuple):
    """What a network returns. Flow is B×2×H×W in fp32, in pixels of its own grid, u to the right and v down."""

    estimates: list[Tensor]  # in order: every iteration's flow, or only the last
    coarse: Tensor  # the final flow on the coarsest grid, from which a warm start is made
    features: tuple[Tensor, ...] = ()  # the first frames' matching features at each scale, for a loss on them
    before_upsampling: Tensor | None = None  # the final flow with its gradient, for a loss on the network's own grid
    uncertainty: Tensor | None = None  # B×1×H×W in px; set by `Predictor.predict`, never by a network

    @property
    def flow(self) -> Tensor:
        """The final estimate."""
        return self.estimates[-1]


class FlowNetwork(nn.Module):
    """A network from two frames to flow. There are three ways to write one:

    - Define `estimate`, from two batches of frames to their flow.
    - Define `encode` and `refine`, as a pyramid network would. A video's frames are then encoded only once.
    - Derive from `RecurrentNetwork`, which has RAFT's loop.

    The constructor's keyword arguments are the network's options. They are set by a recipe's `network` table and
    saved with the weights, so they are numbers, text or booleans. `register_network` has an example.
    """

    architecture: ClassVar[str]  # its name in recipes and weights files
    multiple: int = 1  # frames are padded to sides that are multiples of this
    smallest: int = 1  # the minimum side of a frame
    magnification: float = 1  # of the finest level that it works on, relative to the frames
    iterations: tuple[int, ...] = (1,)  # the default counts, coarsest scale first; an option may change them
    warm_starts: ClassVar[bool] = False  # whether it can begin from a given flow
    replayable: ClassVar[bool] = False  # as a CUDA graph: it never synchronizes with the device or branches on a tensor

    # For `evaluate`: the data sets on which its published protocol departs from the default iterations.
    dataset_iterations: ClassVar[Mapping[str, tuple[int, ...]]] = {}
    # For `adapt`: the name of a recipe that comes with `solune.adaptation`, or an absolute path.
    adaptation_recipe: ClassVar[str | Path] = "raft.toml"
    # For `study`: named changes to its options.
    ablations: ClassVar[Mapping[str, Mapping[str, int | str]]] = {}

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = options
        self.recompute = False  # whether to use activation checkpointing

    def forward(
        self,
        frame1: Tensor,
        frame2: Tensor,
        iterations: Iterations = None,
        *,
        start: Tensor | None = None,
        backward: bool = False,
        every: bool = False,
        full_size: bool = True,
    ) -> Prediction:
        """Estimate the flow between two batches of frames.

        Args:
            frame1: RGB in [0, 1], B×3×H×W.
            frame2: The second frames, of the same shape.
            iterations: The iteration counts; see `resolve_iterations`.
            start: An initial flow on the coarsest grid.
            backward: Whether to double the batch: all pairs forward, then all pairs backward.
            every: Whether each iteration gives an estimate.
            full_size: If false, an estimate from a coarser scale stays that much smaller, in its own pixels.

        Raises:
            SoluneError: If the shapes or `iterations` do not suit the network.

        >>> from solune.networks import build
        >>> frame1, frame2 = torch.rand(2, 1, 3, 32, 48)
        >>> build("lite")(frame1, frame2, backward=True).flow.shape
        torch.Size([2, 2, 32, 48])
        """
        self._check_frames(frame1, frame2)
        if backward:
            first = self.encode(torch.cat([frame1, frame2]), every=every)
            second = [Scale(tuple(map(swap_directions, scale.features))) for scale in first]
        else:
            first = self.encode(frame1, every=every)
            second = self.encode(frame2, context=False)
        return self.refine(first, second, iterations, start=start, every=every, full_size=full_size)

    def estimate(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        """Return B×2×H×W flow in pixels from `frame1` to `frame2`, both B×3×H×W. Only the default `refine` calls it."""
        raise NotImplementedError(f"{type(self).__name__} must define `estimate`, or `encode` and `refine`")

    def encode(self, frames: Tensor, *, context: bool = True, every: bool = False) -> list[Scale]:
        """Compute everything that depends on only one frame of a pair. The default returns the frames.

        Args:
            frames: RGB in [0, 1], B×3×H×W.
            context: Whether the frames will serve as first frames.
            every: Whether flow will be upsampled from every scale.
        """
        return [Scale((frames,))]

    def refine(
        self,
        first: list[Scale],
        second: list[Scale],
        iterations: Iterations = None,
        *,
        start: Tensor | None = None,
        every: bool = False,
        full_size: bool = True,
    ) -> Prediction:
        """Estimate flow from the encodings of two batches of frames.

        Args:
            first: The encoding of the first frames, with context.
            second: The encoding of the second frames.
            iterations: As for `forward`.
            start: As for `forward`.
            every: As for `forward`.
            full_size: As for `forward`.
        """
        flow = self.estimate(first[-1].features[0], second[-1].features[0]).float()
        return Prediction([flow], coarse=flow.detach())

    def resolve_iterations(self, iterations: Iterations) -> tuple[int, ...]:
        """Return the iteration count of each scale, coarsest first.

        Args:
            iterations: None for the defaults, one count for all scales, or a count for each.

        Raises:
            SoluneError: If a count is not positive, or their number is wrong.

        >>> from solune.networks import build
        >>> build("lite").resolve_iterations(3)
        (3, 3)
        """
        if iterations is None:
            return self.iterations
        counts = tuple(iterations) if isinstance(iterations, Sequence) else (iterations,)
        are_positive = all(isinstance(count, int) and count > 0 for count in counts)
        if not are_positive or len(counts) not in (1, len(self.iterations)):
            example = ",".join(map(str, self.iterations))
            raise SoluneError(f"iterations: {self.architecture} takes positive counts like {example}, got {iterations}")
        return counts * len(self.iterations) if len(counts) == 1 else counts

    def scales(self, size: Sequence[int]) -> int:
        """Return the number of scales, an octave apart, with estimates for frames of `size`, (height, width)."""
        return len(self.iterations)

    def heads(self) -> Iterable[nn.Module]:
        """Return the modules that output flow or upsampling masks."""
        return ()

    def get_hidden_weights(self) -> dict[str, nn.Parameter]:
        """Return, by name, the convolution weights outside `heads`: those that Muon trains.

        >>> from solune.networks import build
        >>> hidden = build("lite").get_hidden_weights()
        >>> "update.first.weight" in hidden, "update.head.weight" in hidden
        (True, False)
        """
        head_weights = {weight for head in self.heads() for weight in head.parameters()}
        return {
            name: weight for name, weight in self.named_parameters() if weight.ndim == 4 and weight not in head_weights
        }

    def call_with_checkpointing(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Return `function(*inputs)`, under activation checkpointing if `recompute` is set."""
        if not (self.recompute and torch.is_grad_enabled()):
            return function(*inputs)

        def make_contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
            return nullcontext(), freeze_batch_norm_stats(self)  # so that batch norm counts a batch once

        return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False, context_fn=make_contexts)

    def _check_frames(self, frame1: Tensor, frame2: Tensor) -> None:
        if frame1.shape != frame2.shape or frame1.ndim != 4 or frame1.shape[1] != 3:
            raise SoluneError(f"expected two B×3×H×W batches, got {tuple(frame1.shape)} and {tuple(frame2.shape)}")
        if any(side % self.multiple or side < self.smallest for side in frame1.shape[2:]):
            raise SoluneError(
                f"{self.architecture} needs sides that are multiples of {self.multiple} and at least {self.smallest}, "
                f"got {frame1.shape[2]}×{frame1.shape[3]}"
            )
