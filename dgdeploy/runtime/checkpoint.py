"""A run's weights and manifest, written and read as a pair.

Two files cannot be replaced in one step. So the new manifest is written first, under another name, then the weights,
and then it takes its place. Wherever that stops, the checksum tells which manifest belongs to the weights.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from dgdeploy.errors import DgdeployError
from dgdeploy.files import write_bytes, write_text
from dgdeploy.manifest import RUN_MANIFEST, RUN_WEIGHTS, Manifest, parse_stored

NEXT_MANIFEST = "manifest.next.json"


def write_checkpoint(run: Path, weights: bytes, manifest: Manifest) -> None:
    settle_checkpoint(run)
    paired = manifest.model_copy(update={"weights_sha256": _sha256(weights)})
    write_text(run / NEXT_MANIFEST, paired.model_dump_json(indent=2))
    write_bytes(run / RUN_WEIGHTS, weights)
    (run / NEXT_MANIFEST).replace(run / RUN_MANIFEST)


def settle_checkpoint(run: Path) -> None:
    """Finish or take back a write that was cut short. Only the process that holds the run may."""
    waiting, weights = run / NEXT_MANIFEST, run / RUN_WEIGHTS
    if not waiting.exists():
        return
    expected = parse_stored(Manifest, waiting.read_bytes(), waiting).weights_sha256
    if weights.exists() and _sha256(weights.read_bytes()) == expected:
        waiting.replace(run / RUN_MANIFEST)
    else:
        waiting.unlink()


def has_checkpoint(run: Path) -> bool:
    return (run / NEXT_MANIFEST).is_file() or (run / RUN_MANIFEST).is_file()


def read_checkpoint(run: Path) -> tuple[Manifest, bytes]:
    """The content of the weights file, and the manifest that was written with it."""
    remedy = "Copy the whole run again, or train it again."
    before = _manifest_texts(run)
    weights = (run / RUN_WEIGHTS).read_bytes() if (run / RUN_WEIGHTS).is_file() else None
    # Read on both sides of the weights, since training may be saving a better pair meanwhile.
    manifests = [parse_stored(Manifest, text, run) for text in dict.fromkeys(before + _manifest_texts(run))]
    if weights is None:
        raise DgdeployError(f"{run / RUN_WEIGHTS} is missing", remedy)
    for checksum in (_sha256(weights), None):  # format 1 has none
        for manifest in manifests:
            if manifest.weights_sha256 == checksum:
                return manifest, weights
    raise DgdeployError(f"{run / RUN_WEIGHTS} is damaged, or is not the file that {RUN_MANIFEST} describes", remedy)


def _manifest_texts(run: Path) -> list[bytes]:
    texts = []
    for name in (NEXT_MANIFEST, RUN_MANIFEST):
        with suppress(FileNotFoundError):
            texts.append((run / name).read_bytes())
    return texts


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
