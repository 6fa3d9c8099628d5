"""Importing either TensorRT, and hearing what it says."""

import logging
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from dgdeploy.errors import DgdeployError, first_line, is_out_of_memory
from dgdeploy.runtime.backends import BACKENDS, require_installed

log = logging.getLogger(__name__)

OLDEST_TENSORRT = (10, 3)
HARMLESS_WARNING = "will not be queryable"  # the parser's, for each node of a function that is called twice


@dataclass(frozen=True)
class Library:
    name: str
    trt: Any  # the module
    logger: Any
    errors: list[str]  # logged since `take_error` was last called

    @property
    def version(self) -> str:
        return str(self.trt.__version__)

    @property
    def is_rtx(self) -> bool:
        return self.name == "tensorrt-rtx"

    def supports(self, compute_capability: str) -> bool:
        """TensorRT-RTX lists its GPUs. Turing is left out, since it has no FP32 matrix product there."""
        code = "SM" + compute_capability.replace(".", "")
        return not self.is_rtx or (code != "SM75" and hasattr(self.trt.ComputeCapability, code))

    def take_error(self) -> str:
        """Why the last call failed. Its return value says only that it did."""
        logged = self.errors.copy()  # other threads log and take them too
        self.errors.clear()
        # A want of memory has a remedy of its own, and may be logged after other errors.
        reasons = [*filter(is_out_of_memory, logged), *logged, "it gave no reason"]
        return " ".join(reasons[0].split())


@cache  # TensorRT keeps the first logger that it is given for the life of the process
def open_library(name: str) -> Library:
    require_installed(name)
    try:
        trt: Any = import_module(BACKENDS[name].library)
    except (ImportError, OSError) as error:
        raise DgdeployError(f"{name} fails to import ({first_line(error)})", BACKENDS[name].install) from error
    if name == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST_TENSORRT:
        raise DgdeployError(
            f"TensorRT {trt.__version__} is too old", "Install 10.3 or later; on a Jetson, JetPack 6.1 or later."
        )
    errors: list[str] = []
    warned: set[str] = set()

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                errors.append(message)
            elif severity == trt.ILogger.WARNING and HARMLESS_WARNING not in message and message not in warned:
                warned.add(message)  # some come with every batch
                log.warning("%s: %s", name, " ".join(message.split()))

    logger = Logger()
    trt.init_libnvinfer_plugins(logger, "")  # DFT is one; a model that needs a missing plugin fails by name later
    return Library(name, trt, logger, errors)
