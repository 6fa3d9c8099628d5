"""A run's weights and manifest, written and read as a pair."""

from pathlib import Path

from dgdeploy.errors import DgdeployError
from dgdeploy.files import sha256, write_text
from dgdeploy.manifest import RUN_MANIFEST, RUN_WEIGHTS, Manifest, parse_stored, stored_text
from dgdeploy.runtime.stored.pairs import FilePair

NEXT_MANIFEST = "manifest.next.json"


def write_checkpoint(run: Path, weights: bytes, manifest: Manifest) -> None:
    paired = manifest.model_copy(update={"weights_sha256": sha256(weights)})
    _files(run).write(weights, stored_text(paired, run, indent=2))


def mark_finished(run: Path) -> None:
    """Say in the manifest that training has ended, since the checkpoint may be copied without the rest of the run."""
    manifest = read_checkpoint(run)[0]
    assert manifest.classifier
    finished = manifest.model_copy(update={"classifier": manifest.classifier.model_copy(update={"finished": True})})
    write_text(run / RUN_MANIFEST, stored_text(finished, run, indent=2))


def settle_checkpoint(run: Path) -> None:
    """Finish or take back a write that was cut short. Only the process that holds the run may."""
    _files(run).settle()


def has_checkpoint(run: Path) -> bool:
    return _files(run).has_record()


def read_checkpoint(run: Path) -> tuple[Manifest, bytes]:
    """The content of the weights file, and the manifest that was written with it."""
    remedy = "Copy the whole run again, or train it again."
    weights, texts = _files(run).read()
    manifests = [parse_stored(Manifest, text, run) for text in texts]
    if any(manifest.export or not manifest.classifier for manifest in manifests):
        raise DgdeployError(f"{run / RUN_MANIFEST} is not the manifest of a run", remedy)
    if weights is None:
        raise DgdeployError(f"{run / RUN_WEIGHTS} is missing", remedy)
    for checksum in (sha256(weights), None):  # format 1 has none
        for manifest in manifests:
            if manifest.weights_sha256 == checksum:
                return manifest, weights
    raise DgdeployError(f"{run / RUN_WEIGHTS} is damaged, or is not the file that {RUN_MANIFEST} describes", remedy)


def _files(run: Path) -> FilePair:
    return FilePair(
        run / RUN_WEIGHTS, run / RUN_MANIFEST, lambda text: parse_stored(Manifest, text, run).weights_sha256
    )
