"""Detecting a collapsed run, and keeping the last weights from before the collapse."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from solune.errors import SoluneError
from solune.settings import Settings, UnitInterval

# The defaults are fractions of the run's length, clamped to these numbers of steps.
TIMEOUT_FRACTION, MIN_TIMEOUT_STEPS, MAX_TIMEOUT_STEPS = 0.1, 40, 200
GRACE_FRACTION, MAX_GRACE_STEPS = 1 / 3, 5000
# A run fails if it ends with this many skipped steps. fp16 skips fewer while it adjusts its loss scale.
FINAL_SKIP_FRACTION, MIN_FINAL_SKIPS, MAX_FINAL_SKIPS = 0.25, 2, 20

NO_GRADIENT = "no step has a finite gradient"


class CollapseError(SoluneError):
    """Training diverged or reached a degenerate solution."""


class CollapseSettings(Settings):
    """A recipe's `collapse` table."""

    least_visible: UnitInterval = 0.05  # minimum fraction of visible pixels
    shortest_flow: NonNegativeFloat = 0.02  # minimum mean magnitude, in px
    longest_flow: PositiveFloat = 1  # maximum mean magnitude, in diagonals of the crop
    patience: PositiveInt | None = None  # timeout: the number of steps that a violation may last
    grace: NonNegativeInt | None = None  # the number of initial steps in which `shortest_flow` does not apply

    def get_timeout_steps(self, total_steps: int) -> int:
        """Return `patience`, or its default for a run of `total_steps`.

        >>> [CollapseSettings().get_timeout_steps(steps) for steps in (60, 1200, 75_000)]
        [40, 120, 200]
        """
        return self.patience or _clamp_fraction(total_steps, TIMEOUT_FRACTION, MIN_TIMEOUT_STEPS, MAX_TIMEOUT_STEPS)

    def get_grace_steps(self, total_steps: int) -> int:
        """Return `grace`, or its default for a run of `total_steps`.

        >>> [CollapseSettings().get_grace_steps(steps) for steps in (60, 1200, 75_000)]
        [20, 400, 5000]
        """
        return _clamp_fraction(total_steps, GRACE_FRACTION, 0, MAX_GRACE_STEPS) if self.grace is None else self.grace

    def find_violation(
        self, magnitude: float, visible: float, crop_size: Sequence[int], allow_zero: bool = False
    ) -> str | None:
        """Return a message about the first threshold that a flow violates, or None.

        Args:
            magnitude: The mean flow magnitude in px.
            visible: The fraction of visible pixels.
            crop_size: The height and width of the training crop.
            allow_zero: Whether to ignore `shortest_flow`.
        """
        if not math.isfinite(magnitude):
            return "the flow is not finite"
        if magnitude > self.longest_flow * math.hypot(*crop_size):
            limit = f"collapse.longest_flow={self.longest_flow:g} crop diagonals"
            return f"mean flow magnitude {magnitude:.3g} px is above {limit}"
        if visible < self.least_visible:
            return f"visible fraction {visible:.3f} is below collapse.least_visible={self.least_visible:g}"
        if magnitude < self.shortest_flow and not allow_zero:
            return f"mean flow magnitude {magnitude:.3f} px is below collapse.shortest_flow={self.shortest_flow:g}"
        return None


class Watchdog:
    """Tracks how long a run has violated the collapse thresholds, and keeps a copy of its last good weights.

    Args:
        settings: The thresholds.
        network: The network that is trained.
        total_steps: The length of the run, or an estimate of it.
    """

    def __init__(self, settings: CollapseSettings, network: nn.Module, total_steps: int) -> None:
        self.settings, self.network, self.total_steps = settings, network, total_steps
        self.last_good_step = 0
        self.consecutive_skips = 0
        # The candidate becomes the last good weights only if the next check passes too.
        self.last_good_weights = self.candidate_weights = self._copy_weights()

    def detect_collapse(
        self, step: int, metrics: Mapping[str, float], finite: Sequence[bool], crop_size: Sequence[int]
    ) -> str | None:
        """Record the steps since the previous call, and return the cause if the run has collapsed.

        Args:
            step: The number of completed steps.
            metrics: The mean metrics over those new steps that had a finite gradient.
            finite: For each new step, whether its gradient was finite.
            crop_size: The height and width of the training crop.
        """
        for is_finite in finite:
            self.consecutive_skips = 0 if is_finite else self.consecutive_skips + 1
        in_grace_period = step <= self.settings.get_grace_steps(self.total_steps)
        violation = self.settings.find_violation(metrics["flow"], metrics["visible"], crop_size, in_grace_period)
        if not any(finite):
            violation = NO_GRADIENT
        if violation is None:
            self.last_good_step = step
            self.last_good_weights, self.candidate_weights = self.candidate_weights, self._copy_weights()
            return None
        self.candidate_weights = self.last_good_weights
        return violation if step - self.last_good_step >= self.settings.get_timeout_steps(self.total_steps) else None

    def has_skipped_last_steps(self, step: int) -> bool:
        """Return whether a run that ends at `step` skipped too many consecutive steps at its end."""
        limit = _clamp_fraction(step, FINAL_SKIP_FRACTION, MIN_FINAL_SKIPS, MAX_FINAL_SKIPS)
        return self.consecutive_skips >= min(step, limit)

    def state_dict(self) -> dict[str, Any]:
        """Return the state, with the keys of the checkpoint format."""
        return {
            "healthy_at": self.last_good_step,
            "skipped_in_a_row": self.consecutive_skips,
            "good": self.last_good_weights,
            "candidate": self.candidate_weights,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state` from `state_dict`."""
        self.last_good_step, self.consecutive_skips = state["healthy_at"], state["skipped_in_a_row"]
        self.last_good_weights, self.candidate_weights = state["good"], state["candidate"]

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.network.state_dict().items()}


def _clamp_fraction(steps: int, fraction: float, minimum: int, maximum: int) -> int:
    return max(minimum, min(round(fraction * steps), maximum))
