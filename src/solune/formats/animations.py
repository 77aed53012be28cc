"""Animated WebP and AVIF, which Pillow decodes. GIF and animated PNG are read as video."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from solune.formats.clips import Clip, to_frame_rate
from solune.formats.decoding import VIDEO_CONVERSION_HINT, translate_iterator_errors, translate_read_errors
from solune.formats.images import convert_pillow_image, open_image
from solune.formats.pixels import check_size

SUFFIXES = frozenset({".avif", ".avifs", ".webp"})

_FORMAT_NAME = "an animation"


class Animation(Clip):
    """The composited frames of an animation.

    Args:
        path: An animated WebP or AVIF file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        durations_ms = []
        with translate_read_errors(path, _FORMAT_NAME, VIDEO_CONVERSION_HINT), open_image(path) as image:
            check_size(image.height, image.width, path)
            for index in range(getattr(image, "n_frames", 1)):
                image.seek(index)
                image.load()  # decoding sets the duration and detects truncation
                durations_ms.append(image.info.get("duration", 0))
        self._length = len(durations_ms)
        duration = sum(durations_ms[:-1])  # the last duration often includes a pause before the next repetition
        self.frame_rate = to_frame_rate(1000 * (self._length - 1) / duration) if duration else None

    def __len__(self) -> int:
        return self._length

    def read(self, indices: range) -> Iterator[np.ndarray]:
        return translate_iterator_errors(self._decode_frames(indices), self.path, _FORMAT_NAME, VIDEO_CONVERSION_HINT)

    def _decode_frames(self, indices: range) -> Iterator[np.ndarray]:
        with open_image(self.path) as image:
            for index in indices:
                image.seek(index)
                yield convert_pillow_image(image, self.path)
