"""Encoding of a pair's frames and fields as Base64 text. `static/data.js` decodes it."""

import base64
import hashlib
import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image

from solune.footage import FramePair, compute_intensity_range, normalize_intensity
from solune.jobs.flow import compact
from solune.viewer.decimation import subsample_field
from solune.viewer.sources import PairData, PairLocation
from solune.visualization.color import compute_color_radius
from solune.visualization.color_scale import compute_matched_radius

if TYPE_CHECKING:
    from solune.estimator import Estimate

BAND_ROWS = 32  # rows that are compressed together, so that reading one pixel decodes only one band
_CONFIDENCE_STEP = 1 / 100
_LOG2_UNCERTAINTY_STEP = 1 / 16  # the uncertainty spans decades, so its logarithm is stored
_MIN_UNCERTAINTY = 2**-10  # px
_JPEG_QUALITY = 88


@dataclass(frozen=True)
class EncodedPair:
    """A pair as the page stores it."""

    metadata: dict[str, Any]  # for the page's script; it refers to frames and fields by their keys in `blocks`
    blocks: dict[str, str]  # Base64 text by its hash, so that a frame shared by two pairs is stored once
    radius: float | None  # px: the color radius that fits the flow; None across a scene cut


def encode_pair(location: PairLocation, data: PairData, spacing: int, flow_step: float, lossless: bool) -> EncodedPair:
    """Encode the frames and fields of one pair.

    Args:
        location: The pair's position in its sequence.
        data: Its frames and estimates.
        spacing: The distance in px between stored vectors. The frames are downscaled by the same factor.
        flow_step: The quantization step of the flow in px.
        lossless: Whether the frames are stored as PNG instead of JPEG.
    """
    blocks = {}

    def store_block(text: str) -> str:
        key = hash_text(text)
        blocks[key] = text
        return key

    panes = [
        {name: store_block(text) for name, text in _encode_fields(estimate, spacing, flow_step).items()}
        for estimate in data.estimates
    ]
    height, width = data.estimates[0].flow.shape[:2]
    metadata = {
        "sequence": location.sequence,
        "name": location.name,
        "isSinglePair": len(location.frame_numbers) == 2,
        "frameIndices": list(location.frame_numbers[location.index : location.index + 2]),
        "height": height,
        "width": width,
        "spacing": spacing,
        "frames": list(map(store_block, _encode_frames(data.pair, spacing, lossless))) if data.pair else None,
        "panes": panes,
    }
    radii = [radius for estimate in data.estimates if (radius := _compute_radius(estimate, spacing))]
    return EncodedPair(metadata, blocks, max(radii, default=None))


def get_quantization_steps(flow_step: float) -> dict[str, float]:
    """Return the quantization step of each field of an `Estimate` that a page shows, given the `flow_step` in px."""
    return {"flow": flow_step, "uncertainty": _LOG2_UNCERTAINTY_STEP, "occlusion": 1, "confidence": _CONFIDENCE_STEP}


def encode_field(values: np.ndarray, step: float) -> str:
    """Encode a field as in the compact format, with one line of Base64 for each band of `BAND_ROWS` rows.

    Args:
        values: An H×W or H×W×C array, NaN where missing.
        step: The quantization step.

    >>> len(encode_field(np.zeros((70, 10, 2)), step=1 / 32).splitlines())
    3
    """
    values = np.atleast_3d(values).astype(np.float32)
    bands = (values[top : top + BAND_ROWS] for top in range(0, len(values), BAND_ROWS))
    return "\n".join(base64.b64encode(compact.compress(*compact.encode(band, step))).decode() for band in bands)


def hash_text(text: str) -> str:
    """Return a short hexadecimal hash of `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _encode_fields(estimate: "Estimate", spacing: int, flow_step: float) -> dict[str, str]:
    texts = {}
    for name, step in get_quantization_steps(flow_step).items():
        if (values := getattr(estimate, name)) is not None:
            values = subsample_field(values, spacing)
            if name == "uncertainty":
                values = np.log2(values.clip(min=_MIN_UNCERTAINTY))
            texts[name] = encode_field(values, step)
    return texts


def _encode_frames(pair: FramePair, spacing: int, lossless: bool) -> list[str]:
    limits = compute_intensity_range(pair.first, pair.second)  # shared, or flipping between the frames would flicker
    texts = []
    for frame in (pair.first, pair.second):
        image = Image.fromarray(cv2.convertScaleAbs(normalize_intensity(frame, limits), alpha=255)).reduce(spacing)
        if frame.ndim == 2:
            image = image.convert("L")
        buffer = io.BytesIO()
        if lossless:
            image.save(buffer, "PNG")
        else:
            image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
        texts.append(base64.b64encode(buffer.getvalue()).decode())
    return texts


def _compute_radius(estimate: "Estimate", spacing: int) -> float | None:
    flow = subsample_field(estimate.flow, spacing)
    if estimate.occlusion is None:
        return compute_color_radius(flow)
    return compute_matched_radius(flow, subsample_field(estimate.occlusion, spacing))
