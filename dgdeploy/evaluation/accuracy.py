"""Accuracy per domain, on labelled folders."""

import logging
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from dgdeploy.choices import Layout
from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.folders import domain_name, in_order
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.progress import progress
from dgdeploy.runtime.classifier import Classifier

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DomainAccuracy:
    accuracy: float
    count: int
    seen: bool  # the model was trained on a domain of this name


@dataclass(frozen=True)
class Evaluation:
    accuracy: float  # over the images of unseen domains, or over all if every domain was seen
    domains: dict[str, DomainAccuracy]
    unknown_classes: dict[str, int]  # classes that the model lacks, with their image counts; left out of the figures
    unreadable: dict[str, str]  # path -> error; left out of the figures


def evaluate(
    classifier: Classifier,
    data: str | os.PathLike[str],
    *,
    domains: Collection[str] = (),
    layout: Layout | None = None,
    batch_size: int | None = None,
) -> Evaluation:
    folders = read_dataset(Path(data), layout, domains=domains, classes=classifier.classes)
    wanted = folders.require_domains(domains) or folders.domains
    known = set(classifier.classes)
    chosen = [sample for sample in folders.samples if sample.domain in wanted]
    samples = [sample for sample in chosen if sample.label in known]
    if not samples:
        raise DgdeployError(
            f"No image in {data} is in a class that the model knows",
            f"Name the class folders {listing(classifier.classes)}.",
        )
    if unknown := Counter(sample.label for sample in chosen if sample.label not in known):
        log.warning("Leaving out %d image(s) of classes that the model lacks: %s", unknown.total(), listing(unknown))

    counts: Counter[str] = Counter()
    right: Counter[str] = Counter()
    unreadable = {}
    predictions = classifier.predict_files((sample.source for sample in samples), batch_size=batch_size)
    with progress("Evaluating", len(samples)) as advance:
        for sample, prediction in zip(samples, predictions, strict=True):
            advance(1)
            if prediction.error:
                log.warning("Leaving out %s: %s", sample.name, prediction.error)
                unreadable[sample.name] = prediction.error
                continue
            counts[sample.domain] += 1
            right[sample.domain] += prediction.label == sample.label
    if not counts:
        raise DgdeployError(f"No image in {data} could be classified", "See the warnings above.")

    seen = classifier.info.source_domains
    if domain_name(Path(data)) in seen and set(counts).isdisjoint(seen):
        seen = list(counts)  # DATA is itself a source domain, and these are folders inside it
    headline = [name for name in counts if name not in seen] or list(counts)
    return Evaluation(
        accuracy=sum(right[name] for name in headline) / sum(counts[name] for name in headline),
        domains={
            name: DomainAccuracy(right[name] / counts[name], counts[name], name in seen) for name in in_order(counts)
        },
        unknown_classes=dict(unknown),
        unreadable=unreadable,
    )
