"""Frames in the form that the tracker stores and samples."""

from dataclasses import dataclass

import cv2
import numpy as np

from solune.footage import apply_mask, compute_intensity_range, missing_pixels, normalize_intensity

THUMBNAIL_SIZE = 192  # px on the longer side


@dataclass(frozen=True, eq=False)
class PreparedFrame:
    """A frame at the tracker's resolution. Points are (x, y), with (0, 0) at the center of the top left pixel."""

    pixels: np.ndarray  # H×W×C with C = 1 or 3: uint8, or float32 in [0, 1]
    missing: np.ndarray | None  # bool H×W, true where there is no data
    thumbnail: np.ndarray  # float32 h×w×C in [0, 1]

    @property
    def size(self) -> tuple[int, int]:
        """The height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def is_blank(self) -> bool:
        """Whether all pixels have one color, as after a dropout or a flash."""
        return not (self.thumbnail != self.thumbnail[0, 0]).any()

    def has_data(self, points: np.ndarray) -> np.ndarray:
        """Return which of the …×2 `points` lie inside the frame, on a pixel that is not missing."""
        inside = is_inside(points, self.size)
        if self.missing is None:
            return inside
        x, y = np.moveaxis(np.rint(points).astype(int), -1, 0)
        return np.asarray(inside & ~self.missing[y.clip(0, self.size[0] - 1), x.clip(0, self.size[1] - 1)])

    def extract_window(self, center: np.ndarray, size: int, step: int = 1, pose: complex = 1) -> np.ndarray:
        """Return a square window as float32 C×`size`×`size` in [0, 1]. Outside the frame, its border repeats.

        Args:
            center: The (x, y) of the window's center.
            size: The side of the window, in window pixels.
            step: The number of frame pixels that are averaged along each side of a window pixel.
            pose: The rotation and zoom: an offset x + iy in the window is `step * pose` times that in the frame.
        """
        side = size * step
        origin = complex(*center) - pose * (side - 1) * (0.5 + 0.5j)
        matrix = np.array([[pose.real, -pose.imag, origin.real], [pose.imag, pose.real, origin.imag]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        window = cv2.warpAffine(self.pixels, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return to_unit_range(resize_image(window, (size, size)).transpose(2, 0, 1))


def prepare_frame(frame: np.ndarray, size: tuple[int, int], mask: np.ndarray | None = None) -> PreparedFrame:
    """Normalize and resize a frame. Each frame gets its own intensity range, which also compensates for bleaching.

    Args:
        frame: A checked H×W or H×W×3 frame of any type.
        size: The height and width at which to track.
        mask: bool H×W, true where the frame is ignored.
    """
    frame = apply_mask(frame, mask)
    missing = missing_pixels(frame)
    if frame.dtype == np.uint8 and missing is None:
        pixels = np.array(frame, order="C")  # 8 bits take a quarter of the memory
    else:
        pixels = normalize_intensity(frame, compute_intensity_range(frame, frame))
        pixels = pixels if frame.ndim == 3 else pixels[..., 0].copy()
    if missing is not None:
        missing = resize_image(missing.astype(np.float32), size)[..., 0] >= 0.5
    pixels = resize_image(pixels, size)
    height, width = (max(1, side * min(THUMBNAIL_SIZE, max(size)) // max(size)) for side in size)
    return PreparedFrame(pixels, missing, to_unit_range(resize_image(pixels, (height, width))))


def resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return an H×W or H×W×C `image` with three axes, and with the height and width in `size`."""
    if image.shape[:2] != size:
        interpolation = cv2.INTER_AREA if size[1] <= image.shape[1] else cv2.INTER_LINEAR
        image = cv2.resize(image, size[::-1], interpolation=interpolation)
    return np.atleast_3d(image)


def to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """Return uint8 or float32 `pixels` as a new, contiguous float32 array in [0, 1]."""
    return np.divide(pixels, 255 if pixels.dtype == np.uint8 else 1, dtype=np.float32, order="C")


def is_inside(points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return which of the …×2 `points` (x, y) lie on a pixel of a frame of `size` = (H, W)."""
    x, y = points[..., 0], points[..., 1]
    return np.asarray((x >= -0.5) & (x <= size[1] - 0.5) & (y >= -0.5) & (y <= size[0] - 0.5))


def make_pixel_grid(size: tuple[int, ...]) -> np.ndarray:
    """Return the (x, y) of each pixel of a frame of `size` = (H, W), as float32 H×W×2."""
    return np.dstack(np.meshgrid(np.arange(size[1], dtype=np.float32), np.arange(size[0], dtype=np.float32)))
