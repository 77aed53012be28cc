"""Reading footage from any supported source as sequences and pairs of frames."""

from solune.footage.frames import check_pair, load_frame
from solune.footage.intensity import compute_intensity_range, normalize_intensity
from solune.footage.masks import check_mask, load_mask
from solune.footage.missing import apply_mask, missing_pixels
from solune.footage.opening import open_footage
from solune.footage.sequences import Footage, FramePair, FrameSequence, pairs_of
from solune.pairing_modes import Pairing

__all__ = [
    "Footage",
    "FramePair",
    "FrameSequence",
    "Pairing",
    "apply_mask",
    "check_mask",
    "check_pair",
    "compute_intensity_range",
    "load_frame",
    "load_mask",
    "missing_pixels",
    "normalize_intensity",
    "open_footage",
    "pairs_of",
]
