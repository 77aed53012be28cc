"""Pixel sizes, frame times and map coordinates from file metadata.

Only measured values count: a print resolution or a playback rate is not a scale. An ambiguous value is unknown.
"""

from pathlib import Path

from solune.formats.calibration.base import Calibration, PixelSize, make_calibration
from solune.formats.calibration.dicom import read_dicom_calibration
from solune.formats.calibration.tiff import read_tiff_calibration
from solune.formats.calibration.video import read_video_calibration
from solune.formats.clips import Clip
from solune.formats.decoding import translate_read_errors
from solune.formats.dicom import is_dicom
from solune.formats.exr import is_exr, read_exr_aspect
from solune.formats.images import SUFFIXES as IMAGE_SUFFIXES
from solune.formats.images import read_image_aspect
from solune.formats.tiff import is_tiff
from solune.formats.video_reader import Video

__all__ = ["Calibration", "PixelSize", "read_calibration"]


def read_calibration(source: Clip | list[Path], reference_index: int | None = None) -> Calibration:
    """Read the calibration of a clip or of a list of images.

    Args:
        source: The clip, or the images in temporal order.
        reference_index: The index of the image that supplies the georeference. If None, all must have the same one.

    Returns:
        The scales of the frames in display orientation.

    Raises:
        SoluneError: If the metadata is damaged, or GeoTIFFs do not share a grid.

    >>> import tempfile, tifffile, numpy as np
    >>> from solune.formats.tiff import find_stacks
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path, metadata = Path(directory, "cells.tif"), {"axes": "TYX", "unit": "um", "finterval": 0.5}
    ...     tifffile.imwrite(path, np.zeros((3, 8, 8), np.uint8), imagej=True, resolution=(4, 2), metadata=metadata)
    ...     calibration = read_calibration(find_stacks(path)[0])
    >>> calibration.pixel_size, calibration.times.tolist()
    ((2.5e-07, 5e-07), [0.0, 0.5, 1.0])
    """
    path = source[0] if isinstance(source, list) else source.path
    with translate_read_errors(path, "calibrated footage"):
        if isinstance(source, Video):
            return read_video_calibration(source)
        if is_dicom(path):
            return read_dicom_calibration(source)
        if is_tiff(path):
            return read_tiff_calibration(source, reference_index)
        if is_exr(path):
            return make_calibration("OpenEXR header", aspect=read_exr_aspect(path))
        if path.suffix.lower() in IMAGE_SUFFIXES:
            return make_calibration("image header", aspect=read_image_aspect(path))
    return Calibration()
