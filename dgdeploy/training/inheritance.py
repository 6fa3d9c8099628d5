"""What a run takes over from the run whose weights it starts from."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from dgdeploy.data.copies import digests_of
from dgdeploy.data.digest_set import encode_digests
from dgdeploy.data.run_images import Inherited
from dgdeploy.data.samples import in_order
from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.accuracy.unseen import seen_domains
from dgdeploy.evaluation.check_images import of_run
from dgdeploy.files import sha256
from dgdeploy.manifest import RUN_MANIFEST, RUN_WEIGHTS, ClassifierInfo, Manifest, parse_stored, read_stored_text
from dgdeploy.runtime.stored.checkpoint import has_checkpoint, read_checkpoint
from dgdeploy.training.recipe import Recipe
from dgdeploy.training.storage.run_folder import HEADER_KEY


def inherited_by(recipe: Recipe) -> Inherited:
    """Nothing, unless `weights` is the checkpoint of a run."""
    weights = Path(recipe.weights)
    if not weights.is_file():
        return Inherited()
    for file in dict.fromkeys([weights.absolute(), weights.resolve()]):
        if manifest := _manifest_beside(file):
            return _inherited(manifest.classifier, file.parent)
    manifest = _manifest_inside(weights)
    return _inherited(manifest.classifier, None) if manifest else Inherited()


def _manifest_beside(weights: Path) -> Manifest | None:
    if weights.name == RUN_WEIGHTS and has_checkpoint(weights.parent):
        return read_checkpoint(weights.parent)[0]
    with suppress(OSError, DgdeployError):  # there may be none, or another program's
        manifest = parse_stored(Manifest, read_stored_text(weights.parent / RUN_MANIFEST), weights.parent)
        if manifest.weights_sha256 == sha256(weights.read_bytes()):
            return manifest
    return None


def _manifest_inside(weights: Path) -> Manifest | None:
    # A file of another kind, or a damaged one, is judged when it is loaded.
    with suppress(OSError, SafetensorError), safe_open(weights, "pt") as file:
        if text := (file.metadata() or {}).get(HEADER_KEY):
            return parse_stored(Manifest, text, weights)
    return None


def _inherited(info: ClassifierInfo | None, run: Path | None) -> Inherited:
    if info is None:
        return Inherited()
    training, validation = info.training_digests, info.validation_digests
    if training is None:  # an older run has no digests, but lists some of its images
        listed = map(digests_of, of_run(run))
        training, validation = (encode_digests(files + pictures) for files, pictures in listed)
    return Inherited(
        classes=info.classes,
        domains=in_order(seen_domains(info)),
        training_digests=training,
        validation_digests=validation,
    )
