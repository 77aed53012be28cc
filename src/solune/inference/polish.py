"""Sub-pixel polish: Lucas-Kanade refinement of a network's flow at full resolution.

The flow is fitted in a narrow window first, and then in successively wider ones. A wider window suppresses more noise
but resolves less detail, so it is accepted only where the photometric residual does not grow much. The first fit must
pass the same test against the network's flow.

Each step is damped by the remaining residual, so it vanishes where the frames are textureless or do not match.
Smoothing preserves motion edges.

Only the frame difference is computed per pixel. It is averaged over cells of 2×2 pixels, the update is fitted per cell,
and the result is upsampled.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from solune.errors import SoluneError
from solune.ops.filters import (
    X_DIM,
    Y_DIM,
    compute_edge_odds,
    compute_image_gradient,
    compute_window_mean,
    correlate,
    smooth_within_edges,
    upsample_lanczos,
)
from solune.ops.pooling import compute_block_means
from solune.ops.resampling import resample
from solune.ops.sampling import compute_target_points, is_in_bounds, to_grayscale, upsample_2x
from solune.ops.symmetric import add_symmetric_product
from solune.ops.tiling import ALIGNMENT, Tile, map_tiles

# Window sizes are levels of `compute_window_mean` on cells: 1 is 6 px wide, 2 is 14 px, 3 is 30 px and 4 is 62 px.
NARROW_LEVEL = 1
WARP_COUNT = 2  # of the second frame, while fitting in the narrow window
STEP_COUNT = 2  # Lucas-Kanade steps after each warp, and in each wider window
RESIDUAL_TOLERANCE_BY_LEVEL = {2: 1.4, 3: 1.2, 4: 1.1}  # residual ratio at which a level gets weight 1/2
RESIDUAL_LEVEL = 3  # of the window in which the residuals of two flows are compared
ODDS_EXPONENT = 12  # converts the ratio of two residuals to blending odds
EVIDENCE_LEVEL = 3  # wide enough to bridge the gaps between sparse particles

ANTI_ALIAS_KERNEL = (0.17, 0.66, 0.17)  # Gaussian with σ = 0.6 px: aliased detail does not translate with the scene
BRIGHTNESS_LEVEL = 2  # on pixels: the mean over 7 px is treated as illumination, and removed
BORDER_WIDTH = 2  # px at the frame border, where the filters read padding
UPSAMPLING_FACTOR = 2  # of the second frame, which removes the sub-pixel bias of bilinear sampling
CONTRAST_FLOOR = 0.3  # fraction of the mean contrast, below which texture gets less weight
QUANTIZATION_VARIANCE = (0.25 / 255) ** 2  # approximate squared residual from 8-bit quantization

EXPECTED_ERROR = 0.7  # px, of the flow before a step
MOTION_EDGE_THRESHOLD = 0.6  # px: a larger second difference of the flow is a motion edge
CELL_EDGE_THRESHOLD = 0.6  # px: a larger variation within a cell is a motion edge
MAX_RESIDUAL_SHIFT = 0.65  # px: a residual equivalent to this shift halves the evidence
EPSILON = 1e-9

# Larger frames are polished in tiles, since the intermediate tensors take about 150 bytes a pixel.
MAX_UNTILED_PIXELS = 2**22
TILE_SIZE = 1536  # px
TILE_MARGIN = 96  # px beyond the longest vector: the reach of the widest window
MAX_TILED_FLOW = 384  # px: a longer vector that leaves its tile is not polished


@torch.no_grad()
def polish_flow(
    images1: Tensor, images2: Tensor, flow: Tensor, missing1: Tensor | None = None, missing2: Tensor | None = None
) -> Tensor:
    """Refine flow to sub-pixel accuracy. Vectors that are exactly zero, as set by `hold_still`, stay zero.

    Args:
        images1: The first frames, B×C×H×W, grayscale or RGB, as floats in [0, 1] or as uint8.
        images2: The second frames, in the same form.
        flow: B×2×H×W flow, accurate to about one pixel.
        missing1: bool B×1×H×W, true where the first frames have no data, or None.
        missing2: The same for the second frames.

    Returns:
        The refined B×2×H×W flow, without gradient.

    Raises:
        SoluneError: If the shapes do not match.

    >>> image = compute_window_mean(torch.rand(1, 1, 48, 48, generator=torch.Generator().manual_seed(0)), 1)
    >>> initial_flow = torch.full((1, 2, 48, 48), 1.3)
    >>> polish_flow(image, image.roll((1, 1), dims=(2, 3)), initial_flow)[0, :, 24, 24].round(decimals=1)
    tensor([1., 1.])
    """
    _check_shapes(images1, images2, flow)
    flow = flow.float()
    if math.prod(flow.shape[2:]) <= MAX_UNTILED_PIXELS:
        return _polish_tile(images1, images2, flow, missing1, missing2)

    def polish_crops(tile: Tile) -> list[Tensor]:
        masks = (None if missing is None else tile.crop(missing) for missing in (missing1, missing2))
        return [_polish_tile(tile.crop(images1), tile.crop(images2), tile.crop(flow).contiguous(), *masks)]

    max_flow = min(MAX_TILED_FLOW, float(flow[..., ::ALIGNMENT, ::ALIGNMENT].abs().nan_to_num().max()))
    halo = TILE_MARGIN + ALIGNMENT * math.ceil(max_flow / ALIGNMENT)
    return map_tiles(polish_crops, flow.shape[2:], [1], TILE_SIZE, halo)[0]


def _polish_tile(
    images1: Tensor, images2: Tensor, flow: Tensor, missing1: Tensor | None, missing2: Tensor | None
) -> Tensor:
    pair = _TexturePair(
        _extract_texture(images1, flow.device), _extract_texture(images2, flow.device), flow, missing1, missing2
    )

    linearization = pair.linearize(pair.initial_flow)
    best, min_residual = pair.initial_flow, linearization.compute_residual(pair.initial_flow)
    for _ in range(WARP_COUNT):
        linearization = pair.linearize(linearization.fit(linearization.flow, NARROW_LEVEL))
    best, min_residual = _blend_by_residual(
        best, min_residual, linearization.flow, linearization.compute_residual(linearization.flow), tolerance=1
    )
    for level, tolerance in RESIDUAL_TOLERANCE_BY_LEVEL.items():
        fitted = linearization.fit(best, level)
        best, min_residual = _blend_by_residual(
            best, min_residual, fitted, linearization.compute_residual(fitted), tolerance
        )

    is_nonzero = (flow[:, :1].abs() + flow[:, 1:].abs()).sign_()
    return flow.lerp(pair.upsample_flow(best), is_nonzero * _upsample_cells(linearization.compute_evidence(), flow))


def _blend_by_residual(
    flow: Tensor, residual: Tensor, candidate: Tensor, candidate_residual: Tensor, tolerance: float
) -> tuple[Tensor, Tensor]:
    """Blend `flow` and `candidate` per cell in favor of the lower residual. Also return the minimum residual."""
    log_odds_against = (candidate_residual / (tolerance * residual)).log_().mul_(ODDS_EXPONENT)
    return flow.lerp(candidate, log_odds_against.neg_().sigmoid_()), torch.minimum(residual, candidate_residual)


@dataclass(frozen=True)
class _Linearization:
    """The photometric error, linearized at `flow`.

    The fields are weighted means per cell, where g is the image gradient and d the frame difference.
    """

    flow: Tensor  # B×2×h×w, in px
    structure: Tensor  # gx², gx·gy and gy²
    error_gradient: Tensor  # gx·d and gy·d
    energy: Tensor  # d²

    def fit(self, flow: Tensor, level: int) -> Tensor:
        """Return `flow` after damped Lucas-Kanade steps and smoothing in windows of `level`."""
        xx, xy, yy = compute_window_mean(self.structure, level).split(1, dim=1)
        damping = compute_window_mean(self.energy, level) / EXPECTED_ERROR**2 + EPSILON
        xx, yy = xx + damping, yy + damping
        inverse = torch.cat([yy, -xy, xx], dim=1) / (xx * yy - xy * xy)
        flow = _smooth_flow(flow, level)
        for _ in range(STEP_COUNT):
            error_gradient = compute_window_mean(self._compute_error_gradient(flow), level)
            flow = _smooth_flow(add_symmetric_product(flow, inverse, error_gradient, gain=-1), level)
        return flow

    def compute_residual(self, flow: Tensor) -> Tensor:
        """Return the windowed mean squared frame difference under `flow`, B×1×h×w."""
        terms = self._compute_error_gradient(flow).add_(self.error_gradient).mul_(flow - self.flow)
        energy_change = terms[:, :1] + terms[:, 1:]
        return compute_window_mean(self.energy + energy_change, RESIDUAL_LEVEL).relu() + EPSILON

    def compute_evidence(self) -> Tensor:
        """Return about 1 where both frames have the same texture, and 0 where they are flat, noisy or different."""
        contrast = compute_window_mean(self.structure[:, :1] + self.structure[:, 2:], EVIDENCE_LEVEL)
        residual_ratio = compute_window_mean(self.energy, EVIDENCE_LEVEL) / (MAX_RESIDUAL_SHIFT**2 * contrast + EPSILON)
        return 1 / (1 + residual_ratio.square_().square_())

    def _compute_error_gradient(self, flow: Tensor) -> Tensor:
        return add_symmetric_product(self.error_gradient, self.structure, flow - self.flow)


class _TexturePair:
    """Two batches of band-passed images, with the terms that stay constant for flows near `flow`."""

    def __init__(
        self, first: Tensor, second: Tensor, flow: Tensor, missing1: Tensor | None, missing2: Tensor | None
    ) -> None:
        self.first = first
        self.upsampled_second = upsample_lanczos(second, UPSAMPLING_FACTOR)
        self.initial_flow = _average_cells(flow)
        # Within a cell, a large variation of the flow is a motion edge, and a small one is the network's noise.
        detail = flow - _upsample_cells(self.initial_flow, flow)
        self.edges = detail * (1 - 1 / (1 + compute_edge_odds(detail, CELL_EDGE_THRESHOLD)))

        self.valid = _is_interior(compute_target_points(flow)).float()
        for dim in (X_DIM, Y_DIM):
            rows = self.valid.movedim(dim, 0)
            rows[:BORDER_WIDTH] = rows[-BORDER_WIDTH:] = 0
        if missing1 is not None:
            self.valid *= 1 - _dilate_missing(missing1)
        if missing2 is not None:
            self.valid *= 1 - resample(_dilate_missing(missing2), flow)
        self.gradient = self.valid * torch.cat(compute_image_gradient(first), dim=1)

        gx, gy = self.gradient.split(1, dim=1)
        structure = torch.cat([_average_cells(gx * gx), _average_cells(gx * gy), _average_cells(gy * gy)], dim=1)
        contrast = compute_window_mean(structure[:, :1] + structure[:, 2:], NARROW_LEVEL)
        self.weights = 1 / (contrast + CONTRAST_FLOOR * contrast.mean(dim=(2, 3), keepdim=True) + QUANTIZATION_VARIANCE)
        self.structure = self.weights * structure

    def upsample_flow(self, cell_flow: Tensor) -> Tensor:
        """Upsample `cell_flow` to pixels, restoring the motion edges of the initial flow."""
        return _upsample_cells(cell_flow, self.edges) + self.edges

    def linearize(self, cell_flow: Tensor) -> _Linearization:
        second = resample(self.upsampled_second, self.upsample_flow(cell_flow), UPSAMPLING_FACTOR)
        difference = second.sub_(self.first).mul_(self.valid)
        error_gradient = self.weights * _average_cells(self.gradient * difference)
        energy = self.weights * (_average_cells(difference * difference) + QUANTIZATION_VARIANCE)
        return _Linearization(cell_flow, self.structure, error_gradient, energy)


def _average_cells(image: Tensor) -> Tensor:
    """Average 2×2 pixels, repeating an odd last row or column."""
    height, width = image.shape[2:]
    if height % 2 or width % 2:
        image = F.pad(image, (0, width % 2, 0, height % 2), mode="replicate")
    return compute_block_means(image)


def _upsample_cells(cells: Tensor, reference: Tensor) -> Tensor:
    height, width = reference.shape[2:]
    return upsample_2x(cells)[..., :height, :width]


def _is_interior(points: Tensor) -> Tensor:
    return is_in_bounds(points - BORDER_WIDTH, [side - 2 * BORDER_WIDTH for side in points.shape[2:]])


def _smooth_flow(flow: Tensor, level: int) -> Tensor:
    """Smooth `flow` and add back the smoothed remainder (twicing), which preserves the amplitude of a vortex."""
    smoothed = smooth_within_edges(flow, level, MOTION_EDGE_THRESHOLD)
    return smoothed + smooth_within_edges(flow - smoothed, level, MOTION_EDGE_THRESHOLD)


def _extract_texture(images: Tensor, device: torch.device) -> Tensor:
    """Return the band-passed luminance of `images`, B×1×H×W."""
    normalized = images.to(device).float() / (255 if images.dtype == torch.uint8 else 1)
    luminance = to_grayscale(normalized) if normalized.shape[1] == 3 else normalized
    luminance = correlate(correlate(luminance, ANTI_ALIAS_KERNEL, Y_DIM), ANTI_ALIAS_KERNEL, X_DIM)
    radius = 2**BRIGHTNESS_LEVEL - 1
    brightness = compute_window_mean(F.pad(luminance, [radius] * 4, mode="replicate"), BRIGHTNESS_LEVEL)
    return luminance - brightness[..., radius:-radius, radius:-radius]


def _dilate_missing(missing: Tensor) -> Tensor:
    """Return 1 where the filters' support includes a `missing` pixel, otherwise 0."""
    return (compute_window_mean(missing.float(), 2) > 0).float()


def _check_shapes(images1: Tensor, images2: Tensor, flow: Tensor) -> None:
    for images in (images1, images2):
        if images.ndim != 4 or images.shape[1] not in (1, 3) or flow.shape != (len(images), 2, *images.shape[2:]):
            raise SoluneError(
                "expected B×C×H×W images with 1 or 3 channels and B×2×H×W flow, "
                f"got {tuple(images1.shape)}, {tuple(images2.shape)} and {tuple(flow.shape)}"
            )
