"""Unsupervised losses and their masks, as functions on tensors.

Images are B×3×H×W in [0, 1], flow is B×2×H×W in pixels, and masks are B×1×H×W without gradient.
The modules `photometric`, `self_supervision`, `slow_motion` and `labels` apply them to all of a network's estimates
with a recipe's settings, and `registry` adds terms from other packages.
"""

from solune.losses.masks import consistency, forward_backward_visibility, range_map_visibility
from solune.losses.terms import census_loss, self_supervision_loss, sequence_loss, smoothness_loss

__all__ = [
    "census_loss",
    "consistency",
    "forward_backward_visibility",
    "range_map_visibility",
    "self_supervision_loss",
    "sequence_loss",
    "smoothness_loss",
]
