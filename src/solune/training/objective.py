"""The terms of the objective, and the schedules of their weights."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, SerializeAsAny, ValidationError, field_validator, model_validator

from solune.losses.labels import LabelSettings
from solune.losses.photometric import PhotometricSettings, SmoothnessSettings, Visibility
from solune.losses.registry import LossTerm, get_loss_class
from solune.losses.self_supervision import SelfSupervisionSettings
from solune.losses.slow_motion import SlowMotionSettings
from solune.settings import Settings, format_validation_error


class LossSettings(Settings):
    """A recipe's `loss` table."""

    gamma: PositiveFloat = 0.8  # the factor by which each earlier estimate is weighted down
    size: Literal["full", "own"] = "full"  # the resolution at which the loss of a coarse estimate is computed
    photometric: PhotometricSettings = PhotometricSettings()
    visibility: Visibility = "range-map"
    smoothness: SmoothnessSettings = SmoothnessSettings()
    self_supervision: SelfSupervisionSettings = SelfSupervisionSettings()
    slow_motion: SlowMotionSettings = SlowMotionSettings()
    labels: LabelSettings = LabelSettings()
    terms: dict[str, SerializeAsAny[LossTerm]] = Field(default_factory=dict)  # custom terms, by name

    def get_weights(self, progress: float) -> dict[str, float]:
        """Return the weight of each term except the photometric one at `progress`, the completed fraction of the stage.

        >>> LossSettings().get_weights(0.05)
        {'smoothness': 2, 'self_supervision': 0.6, 'slow_motion': 0.0}
        """
        return {
            "smoothness": self.smoothness.get_weight(progress),
            "self_supervision": self.self_supervision.get_weight(progress),
            "slow_motion": self.slow_motion.get_weight(progress),
            **({"labels": self.labels.get_weight(progress)} if self.labels.weight else {}),
            **{name: term.get_weight(progress) for name, term in self.terms.items()},
        }

    @model_validator(mode="after")
    def _check_labels_only(self) -> Self:
        if self.photometric.measure != "none":
            return self
        if not self.labels.get_weight(0) or self.labels.form != "l1":
            raise ValueError('photometric.measure = "none" needs labels of the form "l1", with weight from the start')
        other_terms = {
            name: getattr(self, name) for name in ("smoothness", "self_supervision", "slow_motion")
        } | self.terms
        if weighted := [name for name, term in other_terms.items() if term.weight]:
            raise ValueError(f'photometric.measure = "none" trains on labels only: set {weighted[0]}.weight to 0')
        return self

    @field_validator("terms", mode="before")
    @classmethod
    def _validate_custom_terms(cls, tables: Any) -> Any:
        """Validate each of `tables` with the term class that is registered under its name."""
        if not isinstance(tables, dict):
            return tables  # pydantic then rejects it
        terms = {}
        for name, table in tables.items():
            term_class = get_loss_class(name)
            try:
                terms[name] = term_class.model_validate(table)
            except ValidationError as error:
                raise ValueError(f"{name}: {format_validation_error(error, term_class)}") from error
        return terms
