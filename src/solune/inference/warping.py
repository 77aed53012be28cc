"""Backward warping of frames or label maps, for arrays and for batches of tensors."""

from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from solune.errors import SoluneError
from solune.footage import load_frame, missing_pixels
from solune.ops import sampling

MAX_MISSING_WEIGHT = 1e-6  # interpolation weight of a missing pixel that rounding can cause at an integer shift


@overload
def warp(frame2: Tensor, flow: Any, nearest: bool = False) -> Tensor: ...
@overload
def warp(frame2: Any, flow: Any, nearest: bool = False) -> np.ndarray: ...
def warp(frame2: Any, flow: Any, nearest: bool = False) -> Any:
    """Warp `frame2` backward along `flow`, aligning it with frame 1: result(x, y) = frame2(x + u, y + v).

    Args:
        frame2: An H×W or H×W×C array, a path, a Pillow image, or a B×C×H×W tensor.
        flow: Flow in pixels: B×2×H×W for a tensor, otherwise H×W×2.
        nearest: Whether to use nearest-neighbor instead of bilinear interpolation, as label maps need.

    Returns:
        A tensor for a tensor, otherwise an array, in the dtype of `frame2`. Targets outside the frame take its border
        values. Unknown flow, and an array's missing data, give NaN, or 0 in integer types. Gradients reach `frame2`
        and, without `nearest`, `flow`.

    Raises:
        SoluneError: If the shapes do not match.

    >>> warp(np.array([[10, 20, 30]], np.uint8), np.full((1, 3, 2), (0.5, 0)))
    array([[15, 25, 30]], dtype=uint8)
    >>> labels = torch.tensor([[[[7, 7, 2]]]])
    >>> warp(labels, torch.full((1, 2, 1, 3), 0.6), nearest=True)
    tensor([[[[7, 2, 2]]]])
    """
    if isinstance(frame2, Tensor) and frame2.ndim == 4:
        return _warp_batch(frame2, torch.as_tensor(flow, device=frame2.device), nearest)
    if isinstance(flow, Tensor):
        flow = flow.detach().cpu().double()
    frame = frame2 if isinstance(frame2, np.ndarray) else load_frame(frame2, "frame 2")
    return _warp_array(frame, np.asarray(flow), nearest)


def _warp_batch(frames: Tensor, flow: Tensor, nearest: bool) -> Tensor:
    batch, _, height, width = frames.shape
    if flow.shape != (batch, 2, height, width):
        raise SoluneError(
            f"expected B×C×H×W frames and B×2×H×W flow, got {tuple(frames.shape)} and {tuple(flow.shape)}"
        )
    unknown = ~flow.isfinite().all(dim=1, keepdim=True)
    # Half precision cannot resolve adjacent pixel coordinates, and float32 cannot represent every integer.
    is_integer = not frames.is_floating_point()
    needs_float64 = frames.dtype == torch.float64 or (is_integer and frames.element_size() > 1 and not nearest)
    compute_dtype = torch.float64 if needs_float64 else torch.float32
    flow = flow.to(compute_dtype).masked_fill(unknown, 0)
    if nearest:
        warped = _copy_nearest(frames, flow)
    else:
        warped = sampling.warp(frames.to(compute_dtype), flow)
        warped = (warped.round() if is_integer else warped).to(frames.dtype)
    return torch.where(unknown, warped.new_full((), 0 if is_integer else torch.nan), warped)


def _copy_nearest(frames: Tensor, flow: Tensor) -> Tensor:
    """Sample `frames` by indexing, which preserves every value of every dtype."""
    batch, _, height, width = frames.shape
    x, y = (sampling.compute_target_points(flow) + 0.5).floor().unbind(1)
    rows, columns = y.clamp(0, height - 1).long(), x.clamp(0, width - 1).long()
    batch_indices = torch.arange(batch, device=frames.device).view(batch, 1, 1)
    return frames[batch_indices, :, rows, columns].permute(0, 3, 1, 2)


def _warp_array(frame: np.ndarray, flow: np.ndarray, nearest: bool) -> np.ndarray:
    if frame.ndim not in (2, 3) or flow.shape != (*frame.shape[:2], 2):
        raise SoluneError(f"expected an H×W or H×W×C frame and H×W×2 flow, got {frame.shape} and {flow.shape}")
    is_integer = frame.dtype.kind != "f"
    # Float64 keeps a whole-pixel shift exact far from the origin too.
    pixels = _convert_to_batch(np.ma.getdata(frame), np.int64 if is_integer and nearest else np.float64)
    vectors = _convert_to_batch(flow, np.float64)
    unknown = ~vectors.isfinite().all(dim=1, keepdim=True)
    if (missing := missing_pixels(frame)) is not None:
        missing_mask = _convert_to_batch(missing, np.float64)
        unknown |= _warp_batch(missing_mask, vectors, nearest) > MAX_MISSING_WEIGHT
        pixels = pixels.masked_fill(missing_mask > 0, 0)
    warped = _warp_batch(pixels, vectors, nearest).masked_fill(unknown, 0 if is_integer else np.nan)
    result = warped[0].permute(1, 2, 0).numpy().reshape(frame.shape)
    return (result.round() if is_integer else result).astype(frame.dtype, order="C")


def _convert_to_batch(array: np.ndarray, dtype: type) -> Tensor:
    return torch.from_numpy(np.atleast_3d(array).astype(dtype)).permute(2, 0, 1)[None]
