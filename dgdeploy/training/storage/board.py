"""Logging a run to TensorBoard as it trains."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from dgdeploy.errors import DgdeployError
from dgdeploy.training.storage.records import Validation


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise DgdeployError("--tensorboard needs TensorBoard", "Run `pip install tensorboard`, or leave it out.")


class Board:
    def __init__(self, folder: Path, steps_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Hides what an interrupted or replaced run logged past this point.
        self._writer = SummaryWriter(str(folder), purge_step=steps_done + 1)

    def add_losses(self, losses: Sequence[float], last_step: int) -> None:
        for step, loss in enumerate(losses, start=last_step - len(losses) + 1):
            self._writer.add_scalar("loss", loss, step)

    def add_validation(self, line: Validation) -> None:
        scalars = line.model_dump(exclude={"step", "seconds", "train_losses", "figures"}, exclude_none=True)
        for name, value in (scalars | line.figures).items():
            self._writer.add_scalar(name, value, line.step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
