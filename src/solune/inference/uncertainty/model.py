"""The uncertainty model: a U-Net on cells of 4×4 px, and its weights file."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from solune.inference.uncertainty.features import (
    CELL_SIZE,
    choose_tile_side,
    compute_cell_statistics,
    compute_frame_residual,
    iterate_levels,
)
from solune.networks.initialization import fork_init_rng
from solune.networks.layers import Conv
from solune.networks.weight_cache import cache_packed_weights
from solune.ops.conversion import convert_to_grayscale
from solune.ops.moments import FEATURE_CHANNELS, compute_window_features
from solune.ops.pooling import compute_block_means
from solune.ops.sampling import downsample_2x, resize
from solune.ops.tiling import ALIGNMENT, Tile, map_tiles

BUNDLED_PATH = Path(__file__).with_name("model.safetensors")
LEVEL_WIDTHS = (16, 32, 32, 32, 32)  # channels, from cells of 4 px to cells of 64 px
REST_LOGIT_THRESHOLD = 0.0  # flow is zeroed where rest is more likely than not
# The model locates the outline of a moving object only roughly, so likely motion vetoes rest in the cells around it.
VETO_RADIUS, VETO_LOGIT = 3, 2  # cells, and the logit of motion from which a cell vetoes


class ModelOutput(NamedTuple):
    """The maps that the model predicts, each B×1×h×w."""

    log_uncertainty: Tensor  # of half the error's 95th percentile, in px
    log_median_error: Tensor  # used only in training, where it gives a steadier gradient than a percentile does
    rest_logit: Tensor


class Assessment(NamedTuple):
    """The model's verdict on a flow. Both maps are B×1×H×W."""

    uncertainty: Tensor  # px
    is_moving: Tensor | None  # 0 where the flow is to be zeroed, else 1; None unless `hold_still` was set

    def apply_to(self, flow: Tensor) -> Tensor:
        """Return the flow with zeros where the scene is at rest.

        Args:
            flow: B×2×H×W.
        """
        # Multiply instead of using `torch.where`, so NaN reaches the finiteness check. Adding 0 clears -0.0.
        return flow if self.is_moving is None else (flow * self.is_moving).add_(0.0)


class UncertaintyModel(nn.Module):
    """Predicts the error of a flow, and whether the scene is at rest, from the frames and the flow alone."""

    def __init__(self) -> None:
        super().__init__()
        finer_and_coarser = list(pairwise(LEVEL_WIDTHS))
        self.inputs = nn.ModuleList(Conv(FEATURE_CHANNELS, width, 1) for width in LEVEL_WIDTHS)
        self.down = nn.ModuleList(Conv(finer, coarser, 1) for finer, coarser in finer_and_coarser)
        self.encoder = nn.ModuleList(Conv(width, width, 3) for width in LEVEL_WIDTHS)
        self.frame_context = Conv(LEVEL_WIDTHS[-1], LEVEL_WIDTHS[-1], 1)
        self.up = nn.ModuleList(Conv(coarser, finer, 1) for finer, coarser in finer_and_coarser)
        self.decoder = nn.ModuleList(Conv(width, width, 3) for width in LEVEL_WIDTHS)
        self.head = Conv(LEVEL_WIDTHS[0], len(ModelOutput._fields), 1)

    @cache_packed_weights()
    def forward(self, features: Sequence[Tensor]) -> ModelOutput:
        """Return the prediction for each cell.

        Args:
            features: The result of `compute_feature_pyramid`, with a level for each of `LEVEL_WIDTHS`.
        """
        return self._run_unet([self._project(level, level_features) for level, level_features in enumerate(features)])

    def _project(self, level: int, features: Tensor) -> Tensor:
        """Apply the input layer of `level` to `features`. On coarser levels, ReLU follows the finer level's term."""
        return self.inputs[level](features.to(self.head.weight.dtype), relu=level == 0)

    def _run_unet(self, projections: Sequence[Tensor]) -> ModelOutput:
        skips: list[Tensor] = []
        for level, hidden in enumerate(projections):
            if level:
                hidden = self.down[level - 1](F.avg_pool2d(skips[-1], 3, 2, 1), add=hidden, relu=True)
            skips.append(self.encoder[level](hidden, add=hidden, relu=True))
        # A blank region is judged by the whole frame: at rest in a static scene, and moving during a pan.
        hidden = self.frame_context(skips[-1].mean(dim=(2, 3), keepdim=True).expand_as(skips[-1]), add=skips[-1])
        for level in reversed(range(len(skips))):
            if level < len(self.up):
                hidden = skips[level] + resize(self.up[level](hidden), skips[level].shape[2:])
            hidden = self.decoder[level](hidden, add=hidden, relu=True)
        return ModelOutput(*self.head(hidden).split(1, dim=1))

    @torch.no_grad()
    def assess(
        self, images1: Tensor, images2: Tensor, flow: Tensor, hold_still: bool, half_size: bool = False
    ) -> Assessment:
        """Return the uncertainty of a flow, and where the scene moves. The result has no gradient.

        Args:
            images1: The first frames, B×1×H×W or B×3×H×W, as uint8 or as floats in [0, 1].
            images2: The second frames.
            flow: B×2×H×W in px.
            hold_still: Whether the flow will be zeroed where rest is likely.
            half_size: Whether to work at half the resolution, for a flow that was estimated there.
        """
        height, width = flow.shape[2:]
        stride = 2 if half_size else 1
        with _disable_autocast(flow.device), cache_packed_weights():
            projections, squared_length, frames_differ = self._compute_inputs(images1, images2, flow, stride)
            output = self._run_unet(projections)
        del projections
        uncertainty, rest_logit = output.log_uncertainty.float().exp(), output.rest_logit.float()

        def upsample(cells: Tensor) -> Tensor:
            padded_size = [side * stride * CELL_SIZE for side in cells.shape[2:]]
            return resize(cells.contiguous(), padded_size)[..., :height, :width]

        if not hold_still:
            return Assessment(upsample(stride * uncertainty), None)
        nearby_motion_logit = F.max_pool2d(-rest_logit, 2 * VETO_RADIUS + 1, 1, VETO_RADIUS)
        rest_logit = torch.minimum(rest_logit, VETO_LOGIT - nearby_motion_logit)
        # If a zeroed cell moves after all, its error is the length of the flow that was dropped.
        dropped = squared_length * (-rest_logit).sigmoid() * (rest_logit > REST_LOGIT_THRESHOLD)
        uncertainty = (uncertainty.square() + dropped).sqrt()
        motion_margin = (REST_LOGIT_THRESHOLD - rest_logit) * frames_differ
        return Assessment(upsample(stride * uncertainty), upsample(motion_margin).sign_().relu_())

    def _compute_inputs(
        self, images1: Tensor, images2: Tensor, flow: Tensor, stride: int
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return the U-Net's projected features, each cell's squared flow, and 1 for pairs that are not identical."""
        statistics, frames_differ = _compute_pair_statistics(images1, images2, flow.float(), stride)
        frame_residual = compute_frame_residual(statistics)

        def project_tile(level: int, cells: Tensor, tile: Tile) -> list[Tensor]:
            return [self._project(level, compute_window_features(tile.crop(cells), frame_residual))]

        projections = []
        for level, cells in enumerate(iterate_levels(statistics, len(LEVEL_WIDTHS))):
            side = choose_tile_side(cells.shape[2:], CELL_SIZE)
            projections += map_tiles(partial(project_tile, level, cells), cells.shape[2:], [1], side, ALIGNMENT)
        return projections, statistics[:, -3:-1].square().sum(dim=1, keepdim=True), frames_differ


def _compute_pair_statistics(images1: Tensor, images2: Tensor, flow: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Return the cell statistics at 1/`stride` resolution, and B×1×1×1 that is 0 for identical frames, else 1."""
    height, width = flow.shape[2:]
    multiple = stride * CELL_SIZE
    padding = (0, (multiple - width % multiple) % multiple, 0, (multiple - height % multiple) % multiple)
    gray1, gray2 = (convert_to_grayscale(images, padding) for images in (images1, images2))
    frames_differ = (gray1 - gray2).abs_().amax(dim=(2, 3), keepdim=True).sign()
    if torch.jit.is_tracing() or any(padding):
        flow = F.pad(flow, padding, mode="replicate")
    if stride == 2:
        gray1, gray2, flow = downsample_2x(gray1), downsample_2x(gray2), compute_block_means(flow, gain=0.5)
    return compute_cell_statistics(gray1, gray2, flow), frames_differ


def _disable_autocast(device: torch.device) -> AbstractContextManager[object]:
    is_available = torch.amp.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if is_available else nullcontext()


def load_uncertainty_model() -> UncertaintyModel:
    """Return a copy of the bundled model, frozen: it adds no parameters and no state to the module that holds it."""
    return copy.deepcopy(_read_bundled_model())


@cache
def _read_bundled_model() -> UncertaintyModel:
    with fork_init_rng(), torch.inference_mode(False):
        model = UncertaintyModel()
        for name, tensor in safetensors.torch.load_file(BUNDLED_PATH).items():
            layer_name, _, attribute = name.rpartition(".")
            layer = model.get_submodule(layer_name)
            delattr(layer, attribute)
            layer.register_buffer(attribute, tensor.float(), persistent=False)
    return model.eval()
