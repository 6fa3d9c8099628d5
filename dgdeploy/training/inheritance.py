"""What a run takes over from the run whose weights it starts from."""

from pathlib import Path

from dgdeploy.data.digest_set import encode_digests
from dgdeploy.data.run_images import Inherited
from dgdeploy.data.samples import in_order
from dgdeploy.evaluation.accuracy.unseen import seen_domains
from dgdeploy.evaluation.check_images import of_run
from dgdeploy.manifest import RUN_WEIGHTS
from dgdeploy.runtime.stored.checkpoint import has_checkpoint, read_checkpoint
from dgdeploy.training.recipe import Recipe


def inherited_by(recipe: Recipe) -> Inherited:
    """Nothing, unless `weights` is the file of a run, with its manifest beside it."""
    weights = Path(recipe.weights)
    if weights.name != RUN_WEIGHTS or not weights.is_file() or not has_checkpoint(weights.parent):
        return Inherited()
    info = read_checkpoint(weights.parent)[0].classifier
    assert info
    training, validation = info.training_digests, info.validation_digests
    if training is None:  # an older run has no digests, but lists some of its images
        training, validation = (encode_digests(image.digest() for image in part) for part in of_run(weights.parent))
    return Inherited(
        classes=info.classes,
        domains=in_order(seen_domains(info)),
        training_digests=training,
        validation_digests=validation,
    )
