"""What one Ray worker does on a processor: files to labels on a single core. docs/fleet.md is worked out from it."""

import os
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.images import PACS_SIDE, labelled_images, photos
from benchmarks.models import exported
from benchmarks.plan import Plan
from benchmarks.timing import interleaved
from dgdeploy.data.discovery import images_under
from dgdeploy.data.sampling import spread
from dgdeploy.runtime import Classifier

SMALL_IMAGES = 32
PHOTOS = 8
ALLOWANCE_SHARE = 0.5


def measure(plan: Plan) -> list[dict]:
    sizes = plan.sizes
    models = {
        (str(network), precision): exported(plan.work, network, precision=precision, shift_check=True)
        for network, precision in product((sizes.small, sizes.large), ("fp32", "int8"))
    }
    small = plan.pacs or labelled_images(plan.work, SMALL_IMAGES, PACS_SIDE)
    files = {
        f"{PACS_SIDE} px": spread(list(images_under(small)), SMALL_IMAGES),
        "12 megapixels": spread(
            list(images_under(photos(plan.work / "photos", sizes.photos, sizes.photo_size))), PHOTOS
        ),
    }
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # threads that start from now on inherit it
    with ExitStack() as held:
        loaded = {key: held.enter_context(Classifier.load(path, device="cpu")) for key, path in models.items()}
        jobs = {(*key, kind): partial(_predict, loaded[key], files[kind]) for key, kind in product(loaded, files)}
        names = {key: ", ".join(key) for key in jobs}
        times = interleaved({names[key]: jobs[key] for key in jobs}, sizes.rounds, ALLOWANCE_SHARE * sizes.allowance)
    return [
        {"model": model, "precision": precision, "files": kind, "images": len(files[kind]), **times[name]}
        for (model, precision, kind), name in names.items()
    ]


def _predict(classifier: Classifier, paths: list[Path]) -> None:
    if not all(one.label for one in classifier.predict_files(paths, shift=classifier.shift_check())):
        raise RuntimeError("Not every image was labelled")
