"""From image files to labels, against the model alone and against a torchvision DataLoader that feeds it."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import v2

from benchmarks.images import photos
from benchmarks.models import exported
from benchmarks.plan import Plan
from benchmarks.timing import Call, interleaved
from dgdeploy.cores import usable_cores
from dgdeploy.data.discovery import images_under
from dgdeploy.data.pixels import load_pixels
from dgdeploy.data.sampling import spread
from dgdeploy.runtime import Classifier


def measure(plan: Plan) -> list[dict]:
    sizes, results = plan.sizes, []
    large_files = photos(plan.work / "photos", sizes.photos, sizes.photo_size)
    for network, count in zip((sizes.small, sizes.large), sizes.pacs_images, strict=True):
        folders = {"photos": large_files}
        if plan.pacs:
            folders["PACS"] = _sample(plan.pacs, count, plan.work / f"pacs-{count}")
        for device in plan.devices:
            with Classifier.load(exported(plan.work, network, shift_check=True), device=device) as classifier:
                results += [
                    {"model": str(network), "device": device, "files": name} | _race(plan, classifier, folder)
                    for name, folder in folders.items()
                ]
    return results


def _race(plan: Plan, classifier: Classifier, folder: Path) -> dict:
    paths, size, batch = list(images_under(folder)), classifier.info.preprocessing, classifier.default_batch_size
    resize = v2.Resize((size.height, size.width))
    loader: DataLoader = DataLoader(
        paths,  # type: ignore[arg-type]
        batch_size=min(batch, len(paths) // usable_cores() or 1),  # so that every worker has some
        num_workers=usable_cores(),
        persistent_workers=True,
        collate_fn=lambda some: np.stack([np.asarray(resize(pil_loader(path))) for path in some]),
        multiprocessing_context="fork",
    )
    pixels = np.stack([load_pixels(path, size) for path in paths])

    def predict(ours: Classifier) -> None:
        check = ours.shift_check()
        labels = [prediction.label for prediction in ours.predict(folder, shift=check)]
        if not check or check.result().count != len(paths) or not all(labels):
            raise RuntimeError(f"Not every image in {folder} was labelled and checked")

    contenders: dict[str, Call] = {
        "dgdeploy": partial(predict, classifier),
        "model alone": lambda: [classifier.run(pixels[at : at + batch]) for at in range(0, len(paths), batch)],
        "DataLoader": lambda: [classifier.run(some) for some in loader],
    }
    if classifier.session.backend.device != "cpu":
        contenders["--decode gpu"] = partial(predict, Classifier(classifier.session, decode="gpu"))
    return {"images": len(paths), "contenders": interleaved(contenders, plan.sizes.rounds, plan.sizes.allowance)}


def _sample(data: Path, count: int, folder: Path) -> Path:
    for path in spread(list(images_under(data)), count):
        copy = folder / path.relative_to(data)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return folder
