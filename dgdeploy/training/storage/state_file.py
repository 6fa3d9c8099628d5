"""The resumable state as one file: tensors, with the history and a checksum in its header."""

import zlib
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dgdeploy.errors import DgdeployError
from dgdeploy.files import write_bytes
from dgdeploy.manifest import parse_stored
from dgdeploy.training.storage.records import History


def write_state(file: Path, state: dict[str, Tensor], history: History) -> None:
    text = history.model_dump_json()
    write_bytes(file, save(state, metadata={"history": text, "checksum": _checksum(state, text)}))


def read_state(file: Path) -> tuple[dict[str, Tensor], History]:
    try:
        with safe_open(file, "pt") as opened:
            header = opened.metadata() or {}
            history = parse_stored(History, header.get("history", ""), file)
            # Copied, or each would keep the file mapped, which on Windows stops it from being replaced.
            state = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise damaged_state(file) from error
    if "checksum" in header and header["checksum"] != _checksum(state, header["history"]):  # 0.2 wrote none
        raise damaged_state(file)
    return state, history


def damaged_state(file: Path) -> DgdeployError:
    return DgdeployError(f"{file} is damaged, or is another run's", "Restore it, or start again with --force.")


def _checksum(state: dict[str, Tensor], history: str) -> str:
    checksum = zlib.crc32(history.encode())
    for name in sorted(state):
        checksum = zlib.crc32(state[name].numpy().data, zlib.crc32(name.encode(), checksum))
    return str(checksum)
