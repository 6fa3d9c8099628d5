"""How often the shift check flags PACS's sketches and its source images, and what the temperature does.

python -m benchmarks.shift_check RUN PACS CACHE

RUN was trained with sketch held out. CACHE is a folder that keeps the exports and their outputs between calls.
Both are fitted on one half of the run's validation images, in FP32, and tried on images that were no part of that.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import get_args

import numpy as np

from benchmarks.records import save_results
from dgdeploy.choices import Precision
from dgdeploy.data.discovery import expand
from dgdeploy.data.run_images import read_run_images
from dgdeploy.evaluation.source_summary import with_source_summary
from dgdeploy.export import export_run
from dgdeploy.runtime import Classifier, Shift, ShiftCheck
from dgdeploy.runtime.artifact import open_artifact

SIZES = (16, 32, 64, 256)
BATCHES = 420
CONFIDENCE_BINS = 15


def outputs(run: Path, pacs: Path, cache: Path, precision: Precision) -> dict[str, np.ndarray]:
    file = cache / f"{precision}.npz"
    if not file.exists():
        export_run(run, file.with_suffix(".onnx"), precision=precision)
        with Classifier.load(file.with_suffix(".onnx"), device="cpu") as classifier:
            rows = list(classifier.score_files(expand(pacs)))
        paths = [Path(str(row.path)).relative_to(pacs).as_posix() for row in rows]
        np.savez(file, paths=paths, logits=[row.logits for row in rows], features=[row.features for row in rows])
    stored = dict(np.load(file))
    order = np.argsort(stored["paths"])
    return {name: array[order] for name, array in stored.items()}


def batches(pool: np.ndarray, groups: np.ndarray, size: int) -> list[np.ndarray]:
    """Random batches from `pool`, each from within one group, and as many from every group that is large enough."""
    random = np.random.default_rng(size)
    members = [pool[groups[pool] == group] for group in np.unique(groups[pool])]
    members = [rows for rows in members if len(rows) >= size]
    return [random.choice(rows, size, replace=False) for rows in members for _ in range(BATCHES // len(members))]


def calibration_error(logits: np.ndarray, labels: np.ndarray) -> float:
    confidence = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return round(np.abs(np.bincount(bins, confidence - (logits.argmax(1) == labels))).sum() / len(labels), 4)


def main(run: Path, pacs: Path, cache: Path) -> None:
    by_precision = {precision: outputs(run, pacs, cache, precision) for precision in get_args(Precision)}
    paths, logits, features = (by_precision["fp32"][name] for name in ("paths", "logits", "features"))
    info = open_artifact(run).classifier
    assert info
    domains, classes = np.array([path.split("/")[:2] for path in paths]).T
    labels = np.array([info.classes.index(name) for name in classes])
    listed = {"/".join(Path(image.path).parts[-3:]) for image in read_run_images(run).validation}
    validation = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(paths, list(listed))))
    fitted, held_out = map(np.sort, np.array_split(validation, 2))
    info = with_source_summary(info, logits[fitted], features[fitted], labels[fitted], domains[fitted].tolist())
    pools = {
        "sketch": np.flatnonzero(domains == "sketch"),
        "held-out source": held_out,
        "training": np.setdiff1d(np.flatnonzero(domains != "sketch"), validation),
    }
    mixes = {
        "mixed": np.zeros(len(paths)),
        "one domain": domains,
        "one class": classes,
        "one class of one domain": np.char.add(domains, classes),
    }

    def shift(rows: np.ndarray, precision: Precision) -> Shift:
        assert info.feature_statistics
        check = ShiftCheck(info.feature_statistics)
        check.add_batch(by_precision[precision]["logits"][rows], by_precision[precision]["features"][rows])
        return check.result()

    results: dict = {"images fitted on": len(fitted), "temperature": info.temperature}
    for name, pool in pools.items():
        drawn = {mix: {size: batches(pool, groups, size) for size in SIZES} for mix, groups in mixes.items()}
        drawn["in file order"] = {size: np.split(pool, range(size, len(pool), size))[:-1] for size in SIZES}
        if name == "sketch":
            del drawn["one domain"], drawn["one class of one domain"]
        results[name] = {
            "calibration error": {
                "before": calibration_error(logits[pool], labels[pool]),
                "after": calibration_error(logits[pool] / info.temperature, labels[pool]),
            }
        }
        for precision in by_precision:
            results[name][precision] = {"all": vars(shift(pool, precision))} | {
                mix: {size: Counter(shift(rows, precision).verdict for rows in each) for size, each in sizes.items()}
                for mix, sizes in drawn.items()
            }
    print(json.dumps(results, indent=2))
    save_results("shift_check", results)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]))
