"""The regions of a label image, and sums over them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from solune.errors import SoluneError
from solune.footage import load_frame
from solune.formats.images import open_image

MAX_REGIONS = 1000
_MAX_LISTED_LABELS = 20


@dataclass(frozen=True, eq=False)
class Regions:
    """Named sets of pixels. Every pixel counts, so a region may be thinner than a grid cell."""

    names: list[str]
    labels: np.ndarray  # uint16 H×W: 0 outside all regions, else the region's index in `names` plus 1

    @cached_property
    def pixel_counts(self) -> np.ndarray:
        """The area of each region, in px."""
        if len(self.names) == 1:
            return np.array([np.count_nonzero(self.labels)])
        return np.bincount(self.labels.ravel())[1:]

    def sum_values(self, values: np.ndarray, is_included: np.ndarray, rows: slice) -> np.ndarray:
        """Return 2×K: for each region, the sum of the included values and their count.

        Args:
            values: The float32 values in `rows`.
            is_included: bool, of the same shape.
            rows: The rows of the frame that both arrays cover.

        >>> regions = Regions(["left", "right"], np.array([[1, 1, 2]]))
        >>> regions.sum_values(np.array([[3.0, 9, 4]]), np.array([[True, False, True]]), slice(None)).tolist()
        [[3.0, 4.0], [1.0, 1.0]]
        """
        is_included = is_included & (self.labels[rows] != 0)
        if len(self.names) == 1:  # several times faster than `bincount`
            count = np.count_nonzero(is_included)
            return np.array([[count * cv2.mean(values, is_included.view(np.uint8))[0]], [count]])
        labels, length = self.labels[rows][is_included], len(self.names) + 1
        return np.array([np.bincount(labels, weights, length)[1:] for weights in (values[is_included], None)])


def read_regions(image: Any, names: Mapping[Any, str], size: tuple[int, int]) -> Regions:
    """Return one region for each gray value or color of an image except black.

    Args:
        image: A path or an array. None gives one region, "whole frame".
        names: New names by gray value, such as 2, or by color, such as "#ff0000".
        size: The (H, W) of the frames.

    Raises:
        SoluneError: The image has another size or no valid labels, or `names` does not fit it.

    >>> read_regions(np.array([[0, 7, 2]]), {7: "jet"}, (1, 3)).names
    ['region 2', 'jet']
    """
    if image is None:
        if names:
            raise SoluneError("--name: names a region, but no `regions` image is given")
        return Regions(["whole frame"], np.broadcast_to(np.uint16(1), size))
    source = str(image) if isinstance(image, str | os.PathLike) else "regions"
    values, is_color = _read_label_values(image, source)
    if values.shape != size:
        raise SoluneError(f"is {values.shape[0]}×{values.shape[1]} but the frames are {size[0]}×{size[1]}", source)
    unique_values = np.unique(values[values != 0])
    if not 0 < len(unique_values) <= MAX_REGIONS:
        raise SoluneError(f"has {len(unique_values)} values besides black; expected 1 to {MAX_REGIONS}", source)
    keys = [f"#{value:06x}" if is_color else str(value) for value in unique_values]
    names_by_key = {str(key).strip().lower(): name for key, name in names.items()}
    if unknown_keys := sorted(names_by_key.keys() - keys):
        listed_keys = ", ".join(keys[:_MAX_LISTED_LABELS])
        raise SoluneError(f"--name: {source} has no region {unknown_keys[0]}; it has {listed_keys}")
    region_names = [names_by_key.get(key, f"region {key}") for key in keys]
    if len(set(region_names)) < len(region_names):
        raise SoluneError("--name: two regions have the same name; to merge them, give them one label")
    labels = np.where(values != 0, np.searchsorted(unique_values, values) + 1, 0)
    return Regions(region_names, labels.astype(np.uint16))


def _read_label_values(image: Any, source: str) -> tuple[np.ndarray, bool]:
    """Return an integer for each pixel of `image`, and whether it is a color as 0xRRGGBB. `source` names the image."""
    pixels = np.ma.filled(load_frame(image, source), 0)
    suffix = Path(source).suffix.lower()
    if suffix in (".jpg", ".jpeg"):
        raise SoluneError("JPEG compression changes the label values; save the image as PNG or TIFF", source)
    if suffix == ".png":
        with open_image(Path(source)) as png:
            if png.mode == "P" and (png.getpalette() or [])[:3] == [0, 0, 0] and png.size == pixels.shape[1::-1]:
                pixels = np.array(png)  # the labels of a segmentation are its palette indices
    if not (pixels == np.round(pixels)).all():
        raise SoluneError("the labels of regions must be integers", source)
    values = np.atleast_3d(pixels).astype(np.int64)
    if (values == values[..., :1]).all():
        return values[..., 0], False
    base = 256 if values.max() < 256 else 65536
    return values @ [base**2, base, 1], True
