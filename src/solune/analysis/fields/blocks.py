"""Conversion between pixels and blocks of 4×4 px, on which validation and local fits run whatever the output grid."""

import cv2
import numpy as np

# About the resolution of the flow. On smaller blocks, the errors of neighbors are correlated; on blocks of 16 px, the
# true field of a turbulent flow fails the median test in a quarter of them.
BLOCK_SIZE = 4  # px


def average_blocks(image: np.ndarray) -> np.ndarray:
    """Return the float32 mean of each block, starting at the top left. Incomplete blocks repeat the border.

    Args:
        image: H×W or H×W×2.

    >>> average_blocks(np.arange(6.0).reshape(1, 6))
    array([[1.5 , 4.75]], dtype=float32)
    """
    image = image.astype(np.float32, copy=False)
    extra_rows, extra_columns = (-side % BLOCK_SIZE for side in image.shape[:2])
    if extra_rows or extra_columns:
        image = cv2.copyMakeBorder(image, 0, extra_rows, 0, extra_columns, cv2.BORDER_REPLICATE)
    return cv2.resize(image, None, fx=1 / BLOCK_SIZE, fy=1 / BLOCK_SIZE, interpolation=cv2.INTER_AREA)


def repeat_blocks(blocks: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return an image in which each pixel has the value of its block.

    Args:
        blocks: R×C, of any dtype.
        size: The (H, W) of the image.
    """
    return blocks.repeat(BLOCK_SIZE, axis=1).repeat(BLOCK_SIZE, axis=0)[: size[0], : size[1]]


def interpolate_blocks(blocks: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return a float32 image by bilinear interpolation. A linear function is exact, also at the border.

    Args:
        blocks: R×C or R×C×2.
        size: The (H, W) of the image.

    >>> interpolate_blocks(np.array([[1.5, 5.5]]), (1, 8))
    array([[0., 1., 2., 3., 4., 5., 6., 7.]], dtype=float32)
    """
    padding = [(1, 1), (1, 1), (0, 0)][: blocks.ndim]
    padded = np.pad(blocks.astype(np.float32), padding, mode="reflect", reflect_type="odd")
    image = cv2.resize(padded, None, fx=BLOCK_SIZE, fy=BLOCK_SIZE, interpolation=cv2.INTER_LINEAR)
    return image[BLOCK_SIZE : BLOCK_SIZE + size[0], BLOCK_SIZE : BLOCK_SIZE + size[1]]


def make_pixel_grid(size: tuple[int, ...]) -> np.ndarray:
    """Return the float32 H×W×2 coordinates (x, y) of all pixels.

    Args:
        size: (H, W).
    """
    return cv2.merge(np.meshgrid(np.arange(size[1], dtype=np.float32), np.arange(size[0], dtype=np.float32)))


def sample_image(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate an image bilinearly. Points outside it take the value of the border.

    Args:
        image: float32 H×W or H×W×2.
        points: float32 R×C×2 (x, y).
    """
    return cv2.remap(image, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
