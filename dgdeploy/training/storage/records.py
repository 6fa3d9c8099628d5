"""What a run stores about its progress."""

from pydantic import Field

from dgdeploy.manifest import Record


class Validation(Record):
    """One line of the metrics log."""

    format_version: int = 4
    step: int
    seconds: float
    lr: float
    train_loss: float
    train_losses: list[float] = Field(default_factory=list)  # its means over equal parts of the same steps
    val_loss: float
    val_accuracy: float
    val_balanced_accuracy: float | None = None  # the mean over classes
    augmented_val_accuracy: float | None = None
    augmented_val_loss: float | None = None
    figures: dict[str, float] = Field(default_factory=dict)  # style weights, and the method's own losses

    @property
    def merit(self) -> tuple[bool, float, float]:
        """What the best checkpoint is chosen by. Augmented figures do not compare with plain ones, so they outrank."""
        if self.augmented_val_accuracy is None or self.augmented_val_loss is None:
            return False, self.val_accuracy, -self.val_loss
        return True, self.augmented_val_accuracy, -self.augmented_val_loss


class History(Record):
    """How far training has come."""

    format_version: int = 2
    step: int = 0
    seconds: float = 0
    losses: list[float] = Field(default_factory=list)  # since the last validation
    validations: list[Validation] = Field(default_factory=list)

    @property
    def best(self) -> Validation:
        return max(self.validations, key=lambda validation: validation.merit)

    @property
    def validations_since_best(self) -> int:
        return sum(validation.step > self.best.step for validation in self.validations)


class TrainingResult(Record):
    format_version: int = 3
    steps: int
    seconds: float
    best_step: int
    val_accuracy: float
    stopped_early: bool
    near_chance: bool | None = None  # None if the run did not record it
