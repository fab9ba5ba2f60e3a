from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from histotailor.settings import Settings
from histotailor.training.settings import Augmentation, Recipe

ProtocolName = Literal["finetune", "linear", "cluster"]


class FinetuneSettings(Recipe):
    augment: Augmentation = Augmentation(flips=True, turns=True, stain=0.3)
    """Drawn for each tile."""
    dropout: float = Field(default=0.2, ge=0, lt=1)
    """Before the last layer."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """In the loss."""
    balanced: bool = True
    """Draw the classes equally often."""
    test_views: int = Field(default=2, ge=1, le=4)
    """Average predictions over this many quarter turns."""
    linear_c: PositiveFloat = 1.0
    """scikit-learn's C for the `linear` protocol: the less, the stronger the penalty."""
    refit: bool = False
    """Under any protocol, test and save a second fit that also trains on the validation labels."""

    @model_validator(mode="after")
    def _free_to_refit(self) -> Self:
        if self.refit and self.is_steered_by_validation:
            raise ValueError("refit leaves no validation labels for patience or a plateau")
        return self


class KMeansSettings(Settings):
    count: int = Field(default=50, ge=2)
    """k."""
    empty: str | None = None
    """The class of a cluster with no label; null for the commonest."""
