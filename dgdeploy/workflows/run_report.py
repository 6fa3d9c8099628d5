"""A run's report, from what the run stored."""

import os
from pathlib import Path

import numpy as np

from dgdeploy.data.pixels import load_pixels, try_pixels
from dgdeploy.data.sampling import spread
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.evaluation import check_images
from dgdeploy.manifest import Preprocessing
from dgdeploy.reports.names import short_name
from dgdeploy.reports.page import write_page
from dgdeploy.reports.training import training_page
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.training import load_recipe
from dgdeploy.training.distributed.launch import own_place
from dgdeploy.training.images import augment
from dgdeploy.training.storage.records import History
from dgdeploy.training.storage.run_folder import RECIPE, REPORT, RunFolder
from dgdeploy.workflows.run_pictures import draw_pictures

SAMPLES = 6
OWN_IMAGES = "These are some of the run's training images."
SAMPLE_PHOTOS = (
    "A run holds none of your images, so these are two photos by danielbuechele and vultilion (CC BY 2.0). "
    "To see your own, run dgdeploy inspect RUN --report FILE.html."
)


def write_run_report(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> None:
    """Write the page into the run, drawn on sample photos; or to `out`, drawn on the run's training images."""
    if own_place().rank:  # under torchrun, the first process has the run
        return
    folder, manifest = RunFolder(Path(run)), open_artifact(Path(run)).manifest
    if not (manifest and (info := manifest.classifier) and folder.started and (lines := folder.validations())):
        raise DgdeployError(f"{run} has no record of training to report on", "Name a whole run folder.")
    recipe, result = load_recipe(folder.path / RECIPE), folder.result()
    listed = check_images.of_run(folder.path)[0] if out else []
    loaded = (try_pixels(image.source, info.preprocessing) for image in spread(listed, SAMPLES))
    if own := [pixels for pixels in loaded if isinstance(pixels, np.ndarray)]:
        pixels, origin = np.stack(own), OWN_IMAGES
    else:
        pixels, origin = _sample_photos(info.preprocessing), SAMPLE_PHOTOS
    page = training_page(
        short_name(run),
        lines,
        History(validations=lines).best,
        draw_pictures(pixels, origin, recipe, info.preprocessing, folder.method_weights()),
        ending="not finished" if result is None else "stopped early" if result.stopped_early else "finished",
        near_chance=bool(result and result.near_chance),
        facts={
            "Model": "{} with norm {}, at {}x{}".format(recipe.backbone, recipe.norm, *recipe.image_size),
            "Method": f"{recipe.method}, with seed {recipe.seed}",
            "Classes": f"{len(info.classes):,}: {listing(info.classes, most=20)}",
            "Trained on": listing(info.source_domains, most=20),
            "Held out": listing(info.target_domains, most=20) or "nothing",
            "Augmentation": augment.describe(recipe),
        },
    )
    write_page(page, Path(out) if out else folder.path / REPORT)


def _sample_photos(preprocessing: Preprocessing) -> np.ndarray:
    from sklearn.datasets import load_sample_images

    square = preprocessing.model_copy(update={"resize": "center-crop"})
    return np.stack([load_pixels(photo, square) for photo in load_sample_images().images]).repeat(SAMPLES // 2, 0)
