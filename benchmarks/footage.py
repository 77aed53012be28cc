"""Synthetic footage for the cases: a pan over a sample frame, as arrays and as each kind of file.

Each writer imports its own library, so that the other cases run on a machine without it.
"""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from benchmarks.inference import Size, load_sample_pair

PAN_SPEED = 2  # px per frame


def generate_pan(size: Size, frame_count: int) -> np.ndarray:
    """Return uint8 T×H×W×3."""
    height, width = size
    scene, _ = load_sample_pair((height, width + PAN_SPEED * frame_count))
    return np.stack([scene[:, start : start + width] for start in range(0, PAN_SPEED * frame_count, PAN_SPEED)])


def generate_particle_images(size: Size, frame_count: int) -> np.ndarray:
    """Return particle images of a vortex, uint8 T×H×W."""
    from solune.data.vortex import Vortex

    return np.asarray(Vortex(size=size, core=min(size) / 5, peak=0.05, drift=1.5).film(frame_count))


@cache
def get_work_directory() -> Path:
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory)
    return directory


@cache
def write_pan(kind: str, size: Size, frame_count: int) -> Path:
    """Return the file or directory that holds a pan, as one of the `WRITERS` writes it."""
    suffix, write = WRITERS[kind]
    path = Path(tempfile.mkdtemp(dir=get_work_directory()), f"pan{suffix}")
    write(path, generate_pan(size, frame_count))
    return path


def _to_12_bit(clip: np.ndarray) -> np.ndarray:
    return clip[..., 1].astype(np.uint16) * 16


def _write_video(path: Path, clip: np.ndarray) -> None:
    from solune.formats.video_writer import SegmentEncoder

    video = SegmentEncoder(path, clip.shape[1:3], Fraction(24))
    for frame in clip:
        video.add_frame(frame)
    video.close()


def _write_png(path: Path, clip: np.ndarray) -> None:
    path.mkdir()
    for index, frame in enumerate(clip):
        cv2.imwrite(str(path / f"{index}.png"), cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))


def _write_exr(path: Path, clip: np.ndarray) -> None:
    import OpenEXR

    path.mkdir()
    for index, frame in enumerate(clip):
        image = OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION}, {"RGB": (frame / 255).astype(np.float16)})
        image.write(str(path / f"{index}.exr"))


def _write_ome_tiff(path: Path, clip: np.ndarray) -> None:
    import tifffile

    tifffile.imwrite(path, _to_12_bit(clip), compression="zlib", metadata={"axes": "TYX"})


def _write_dicom(path: Path, clip: np.ndarray) -> None:
    from pydicom import Dataset, uid

    dataset = Dataset()
    dataset.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    dataset.set_pixel_data(_to_12_bit(clip), "MONOCHROME2", 12)
    dataset.FrameTime = 40
    dataset.save_as(path, enforce_file_format=True)


def _write_animation(path: Path, clip: np.ndarray) -> None:
    from PIL import Image

    first, *others = (Image.fromarray(frame) for frame in clip)
    first.save(path, save_all=True, append_images=others, duration=40, method=0)


def _write_numpy(path: Path, clip: np.ndarray) -> None:
    np.save(path, _to_12_bit(clip))


WRITERS: dict[str, tuple[str, Callable[[Path, np.ndarray], None]]] = {
    "MP4": (".mp4", _write_video),
    "PNG": ("", _write_png),
    "EXR": ("", _write_exr),
    "OME-TIFF": (".ome.tif", _write_ome_tiff),
    "DICOM": (".dcm", _write_dicom),
    "WebP": (".webp", _write_animation),
    "NumPy": (".npy", _write_numpy),
}
