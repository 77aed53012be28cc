"""The fields of an estimate, each in its own file."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from solune.formats.flow import read_flow, write_flow
from solune.formats.images import read_image, write_image
from solune.visualization.color import colorize

if TYPE_CHECKING:
    from solune.estimator import Estimate

EXTRA_FIELDS = ("backward", "occlusion", "confidence", "uncertainty")
# The formats with one file for each pair, and their suffixes in a directory.
FILE_FORMATS = {
    "flo": ".flo",
    "color": ".png",
    "kitti": ".png",
    "pfm": ".pfm",
    "flo5": ".flo5",
    "npy": ".npy",
    "exr": ".exr",
}
_IMAGE_FIELD_SUFFIXES = {"occlusion": ".png", "confidence": ".png", "uncertainty": ".tif"}
_OCCLUDED_VALUE = 255
_MAX_CONFIDENCE_VALUE = 65535


def get_extra_fields(settings: Mapping[str, Any]) -> list[str]:
    """Return the fields besides the flow that a manifest's `settings` request."""
    return [field for field in EXTRA_FIELDS if settings.get(f"--{field}")]


def get_field_suffix(field: str, flow_suffix: str) -> str:
    """Return the file suffix of `field`. Scalar fields are grayscale images for any `flow_suffix`."""
    return _IMAGE_FIELD_SUFFIXES.get(field, flow_suffix)


def write_fields(paths: Mapping[str, Path], estimate: "Estimate", radius: float | None) -> None:
    """Write each field of `estimate` that has an entry in `paths`. Flow is written in color if there is a `radius`."""
    for field, path in paths.items():
        values = getattr(estimate, field)
        if field == "occlusion":
            write_image(path, values.astype(np.uint8) * _OCCLUDED_VALUE)
        elif field == "confidence":
            write_image(path, np.rint(np.nan_to_num(values) * _MAX_CONFIDENCE_VALUE).astype(np.uint16))
        elif field == "uncertainty":
            write_image(path, values.astype(np.float32))
        elif radius is None:
            write_flow(path, values)
        else:
            write_image(path, colorize(values, radius))


def read_field(field: str, path: Path) -> np.ndarray:
    """Return the values of `field` from the file `path`, which `write_fields` wrote without a radius."""
    if field == "occlusion":
        return read_image(path) > 0
    if field == "confidence":
        return np.divide(read_image(path), _MAX_CONFIDENCE_VALUE, dtype=np.float32)
    if field == "uncertainty":
        return np.ma.filled(read_image(path), np.nan)
    return read_flow(path)
