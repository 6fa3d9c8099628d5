"""The contract that every backend meets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from dgdeploy.manifest import TensorSpec

Tensors = dict[str, np.ndarray]
Pending = Callable[[], Tensors]  # waits for a batch's outputs


class Backend(ABC):
    """A loaded model. `Session` has checked the feeds, made them contiguous and split them to fit `max_batch`."""

    name: str
    device: str  # "cpu" or "cuda:N": where it really runs
    inputs: Sequence[TensorSpec]
    max_batch: int | None = None
    half: bool = False  # whether it computes an FP32 model in FP16
    tf32: bool = False  # whether its FP32 products round their inputs to 10 bits
    load_for_streams: Callable[[], "Backend"] | None = None  # the same model, where each `run` uses one core
    probe_remedy: str | None = None  # set to have each load checked by the model's probe; what to do if that fails

    @abstractmethod
    def run(self, feeds: Tensors) -> Tensors:
        """Return every output, in the model's order, as arrays that the caller owns. Threads may call it at once."""

    def submit(self, feeds: Tensors) -> Pending:
        """Start a batch. The feeds are free for reuse on return. Override it if the device can work meanwhile."""
        outputs = self.run(feeds)
        return lambda: outputs

    def warm_up(self) -> None:  # noqa: B027 - most backends prepare nothing for a batch size
        """Do now what would delay the first batch of each size. Only for a model whose rows are independent."""

    def close(self) -> None:  # noqa: B027 - most backends hold nothing that the garbage collector does not free
        """Free the device's resources."""
