"""`lite`: a small member of the family that trains on a CPU.

One encoder runs on every level of an image pyramid and one update block serves every level, so the network trains
on small crops with three levels and runs on 4K frames with eight. On each level, flow is estimated for cells of 4×4
pixels.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from solune.errors import SoluneError
from solune.networks.base import Scale
from solune.networks.layers import BILINEAR_UPSAMPLING_ABLATION, Conv, PlainBlock, uses_context_upsampling
from solune.networks.lite_update import LiteUpdate
from solune.networks.recurrent import RecurrentNetwork, Update, expand_iterations
from solune.networks.registry import register_network
from solune.networks.replay import replay_kernels
from solune.networks.weight_cache import cache_packed_weights
from solune.ops.activations import normalize_channels, relu
from solune.ops.alignment import CELL_SIZE
from solune.ops.candidates import FEATURE_CHANNELS
from solune.ops.contrast import PACKED_CHANNELS, normalize_contrast, pack_encoder_input
from solune.ops.sampling import downsample_2x, resize_flow, to_grayscale, upsample_2x, upsample_bicubic_2x
from solune.ops.search import search_best_match
from solune.ops.upsampling import convex_upsample, count_mask_channels, make_bilinear_mask

MAX_COARSEST_CELLS = 12  # on the longer side, so that the first lookup reaches a quarter of the frame
MAGNIFICATIONS = (0.5, 1, 2)  # of the pyramid's finest level, relative to the frames
STEM_CHANNELS = 32
NORM_EPSILON = 0.1  # added to a feature's squared norm, so that a weak feature is not amplified to norm 1


def _build_mask_layer(input_channels: int) -> Conv:
    """Return a mask layer initialized to bilinear upsampling, since random masks would make every flow noisy."""
    layer = Conv(input_channels, count_mask_channels(2), 1)
    nn.init.zeros_(layer.weight)
    layer.bias = nn.Parameter(make_bilinear_mask())
    return layer


class LiteEncoder(nn.Module):
    """Encodes one level of the image pyramid at 1/4 resolution, in two space-to-depth steps.

    Args:
        width: The channel count at 1/4 resolution.
        depth: The number of residual blocks.
        has_guide: Whether it has a head for the upsampling mask from 1/2 to full resolution.
    """

    def __init__(self, width: int, depth: int, has_guide: bool) -> None:
        super().__init__()
        self.stem = Conv(PACKED_CHANNELS, STEM_CHANNELS, 3)
        self.reduce = Conv(STEM_CHANNELS, width, 1, block_size=2)
        self.first = Conv(width, width, 3)
        self.second = Conv(width, width, 3)
        self.deeper = nn.Sequential(*(PlainBlock(width) for _ in range(depth - 1)))
        self.matching = Conv(width, FEATURE_CHANNELS, 1)
        self.context = Conv(width, width, 1)
        self.guide = _build_mask_layer(STEM_CHANNELS) if has_guide else None
        for layer in (self.stem, self.reduce, self.first):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, image: Tensor, context: bool, guide: bool) -> Scale:
        """Return the encoding of one level, whose `features` are the matching features and the contrast image.

        Args:
            image: RGB in [0, 1], B×3×H×W.
            context: Whether to compute the context.
            guide: Whether to compute the upsampling mask along with the context.
        """
        matching, contrast, *first_frame_maps = replay_kernels(self, self._encode, [image.contiguous()], context, guide)
        return Scale((matching, contrast), *first_frame_maps)

    def _encode(self, image: Tensor, context: bool, guide: bool) -> list[Tensor]:
        contrast = normalize_contrast(to_grayscale(image))
        half = self.stem(pack_encoder_input(image, contrast), relu=True)
        cells = self.reduce(half, relu=True)
        masks = [self.guide(half)] if context and guide and self.guide else []
        del half  # 270 MB at 4K
        cells = self.second(self.first(cells, relu=True), add=cells)
        cells = self.deeper(cells)
        matching = normalize_channels(self.matching(cells).float(), NORM_EPSILON)
        return [matching, contrast, self.context(relu(cells)), *masks] if context else [matching, contrast]


def downsample_level(frames: Tensor) -> Tensor:
    """Downsample `frames` by 2, after padding them so that the result's sides are multiples of `CELL_SIZE`."""
    rows, columns = (-side % (2 * CELL_SIZE) for side in frames.shape[2:])
    return downsample_2x(frames, padding=(rows, columns))


@register_network
class Lite(RecurrentNetwork):
    """The network of `fast`, `lite` and `pro`.

    Its two iteration counts are for each coarser level and for the finest level that is not magnified.

    Args:
        width: The channel count at 1/4 resolution.
        upsampling: "context" for a learned last upsampling step, or "bilinear".
        depth: The number of residual blocks in the encoder and in the update.
        coarse_iterations: The default count on each coarser level.
        fine_iterations: The default count on the finest level that is not magnified.
        magnification: With 0.5, the pyramid ends at half the frames' size. With 2, it has one more level, of the frames
            magnified by 2, which refines the flow on cells of 2×2 px.
        magnified_iterations: The iteration count on the magnified level.

    Raises:
        SoluneError: If an option is out of range.

    >>> Lite().scales((436, 1024)), Lite().scales((2160, 3840))
    (6, 8)
    """

    architecture = "lite"
    multiple = CELL_SIZE
    smallest = 4 * CELL_SIZE
    iterations = (4, 2)
    replayable = True
    adaptation_recipe = "lite.toml"
    ablations = BILINEAR_UPSAMPLING_ABLATION

    def __init__(
        self,
        width: int = 64,
        upsampling: str = "context",
        depth: int = 1,
        coarse_iterations: int = iterations[0],
        fine_iterations: int = iterations[1],
        magnification: float = 1,
        magnified_iterations: int = 1,
    ) -> None:
        if magnification not in MAGNIFICATIONS:
            raise SoluneError(f"magnification: expected one of {MAGNIFICATIONS}, got {magnification!r}")
        counts = {
            "width": width,
            "depth": depth,
            "coarse_iterations": coarse_iterations,
            "fine_iterations": fine_iterations,
            "magnified_iterations": magnified_iterations,
        }
        for name, count in counts.items():
            if not isinstance(count, int) or count < 1:
                raise SoluneError(f"{name}: expected a positive integer, got {count!r}")
        super().__init__(**counts, upsampling=upsampling, magnification=magnification)
        self.magnification = magnification
        self.multiple = 2 * CELL_SIZE if magnification == 0.5 else CELL_SIZE
        self.smallest = 4 * self.multiple
        self.iterations = (coarse_iterations, fine_iterations)
        self.encoder = LiteEncoder(width, depth, uses_context_upsampling(upsampling))
        self.update = LiteUpdate(width, depth)
        self.mask_head = _build_mask_layer(width)
        if magnification == 2:  # Magnified frames are smoother than any other level's, so it has weights of its own.
            self.magnified_encoder = LiteEncoder(width, depth, False)
            self.magnified_update = LiteUpdate(width, depth)

    def heads(self) -> Iterable[nn.Module]:
        guides = [self.encoder.guide] if self.encoder.guide else []
        magnified_heads = [self.magnified_update.head] if self.magnification == 2 else []
        return [self.update.head, self.mask_head, *guides, *magnified_heads]

    def scales(self, size: Sequence[int]) -> int:
        octave_count = ((max(size) - 1) // (MAX_COARSEST_CELLS * CELL_SIZE)).bit_length()
        return max(1, 1 + octave_count + round(math.log2(self.magnification)))

    def get_level_iterations(self, counts: tuple[int, ...], level_count: int) -> tuple[int, ...]:
        if self.magnification == 2:
            return (*expand_iterations(counts, level_count - 1), self.options["magnified_iterations"])
        return expand_iterations(counts, level_count)

    @cache_packed_weights()
    def encode(self, frames: Tensor, *, context: bool = True, every: bool = False) -> list[Scale]:
        level_count = self.scales(frames.shape[2:])
        if self.magnification == 2:  # The update's mask alone reaches the frames' resolution, so there is no guide.
            scales = [self.call_with_checkpointing(self.magnified_encoder, upsample_bicubic_2x(frames), context, False)]
        else:
            frames = frames if self.magnification == 1 else downsample_level(frames)
            scales = [self.call_with_checkpointing(self.encoder, frames, context, True)]
        for level in range(1, level_count):
            if level > 1 or self.magnification != 2:
                frames = downsample_level(frames)
            scales.insert(0, self.call_with_checkpointing(self.encoder, frames, context, every))
        return scales

    def begin(
        self, first: Scale, second: Scale, hidden: Tensor | None, flow: Tensor, finest: bool
    ) -> tuple[Tensor, Update]:
        assert first.context is not None
        height, width = first.context.shape[2:]
        if hidden is None:
            hidden = torch.zeros_like(first.context)
        else:
            hidden = F.interpolate(hidden, scale_factor=2)[..., :height, :width]
        # On the finest level a search would cost as much as all the rest.
        search_flow = flow.detach() if finest else search_best_match(first.features[0], second.features[0], flow)
        update = self.magnified_update if finest and self.magnification == 2 else self.update
        return hidden, partial(update, first=first, second=second, search_flow=search_flow)

    def mask(self, hidden: Tensor) -> Tensor:
        return self.mask_head(hidden)

    def to_finer_scale(self, flow: Tensor, mask: Tensor) -> Tensor:
        return convex_upsample(flow, mask, "replicate")

    def upsample(self, flow: Tensor, mask: Tensor, scales: list[Scale], full_size: bool) -> Tensor:
        # A level's pixels are two octaves above its cells, and each finer level is one more octave.
        flow = self.to_finer_scale(flow, mask)
        if self.magnification == 2:
            if len(scales) == 1:
                return flow
            scales = scales[:-1]
        guide = scales[0].guide
        flow = 2 * upsample_2x(flow) if guide is None else self.to_finer_scale(flow, guide)
        if full_size:
            for scale in scales[1:]:
                _, contrast = scale.features
                height, width = contrast.shape[2:]
                flow = 2 * upsample_2x(flow)[..., :height, :width]
        if self.magnification == 0.5 and (full_size or len(scales) == 1):
            flow = upsample_2x(2 * flow)
        return flow

    def coarsen(self, flow: Tensor, upsampled: Tensor, size: Sequence[int]) -> Tensor:
        return resize_flow(flow, size)
