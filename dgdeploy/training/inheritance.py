"""What a run takes over from the run whose weights it starts from."""

from pathlib import Path

from dgdeploy.data.run_images import Inherited
from dgdeploy.data.samples import in_order
from dgdeploy.evaluation.accuracy.unseen import seen_domains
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
    return Inherited(
        classes=info.classes,
        domains=in_order(seen_domains(info)),
        training_digests=info.training_digests,
        validation_digests=info.validation_digests,
    )
