"""The interface of all footage readers: a clip whose frames are decoded on demand."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

_NTSC_DENOMINATOR = 1001  # as in 30000/1001, the largest denominator of a standard frame rate


class Clip(ABC):
    """Consecutive frames of one file. A clip keeps no pixels and no open file, and can be pickled."""

    path: Path
    label: str = ""  # distinguishes the clips of one file, as in "_z03_c1"
    frame_rate: Fraction | None = None  # playback rate in frames per second; `read_calibration` has the true times
    double_exposure: bool = False  # according to the camera's tag, each frame has exposure A above exposure B
    is_depth: bool = False  # the frames are depth slices, selected with `time_axis`

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of frames."""

    @abstractmethod
    def read(self, indices: range) -> Iterator[np.ndarray]:
        """Decode frames.

        Args:
            indices: Increasing frame indices.

        Returns:
            H×W gray or H×W×3 RGB frames in display orientation and in the file's data type. A frame with no-data pixels
            is an `np.ma.MaskedArray`.
        """


def to_frame_rate(value: object) -> Fraction | None:
    """Convert a metadata value to a frame rate.

    Args:
        value: Frames per second.

    Returns:
        The rate, or None unless `value` is a positive, finite number.

    >>> to_frame_rate(29.97003), to_frame_rate(0)
    (Fraction(30000, 1001), None)
    """
    if not isinstance(value, int | float | Fraction) or not 0 < value < math.inf:
        return None
    return Fraction(value).limit_denominator(_NTSC_DENOMINATOR) or Fraction(value)
