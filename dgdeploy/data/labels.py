"""From labels as people and programs write them to classes, and whether domains mean the same by them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from dgdeploy.data.samples import Sample, in_order
from dgdeploy.errors import DgdeployError, listing, suggestion

WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(?:\.0*)?")
NO_LABEL = re.compile(r"(?i:nan|n/a|<na>|null)|NA")  # an empty cell, as pandas, SQL and R write it
OR_TRUST = "If the labels are as you mean them, pass --trust-labels."


def number_of(label: str) -> int | None:
    match = WHOLE_NUMBER.fullmatch(label)
    return int(match[1]) if match else None


def classes_of(samples: Iterable[Sample]) -> list[str]:
    """The labels, with the shortest spelling of each number: `0.0` is `0`, and `01` is `1` unless a domain has both."""
    by_domain = _labels_by_domain(samples)
    undotted = [{label.partition(".")[0] for label in labels} for labels in by_domain.values()]
    padding_matters = any(
        number is not None and count > 1
        for labels in undotted
        for number, count in Counter(map(number_of, labels)).items()
    )
    shortest: dict[object, str] = {}
    for label in sorted(in_order(set().union(*by_domain.values())), key=len):
        if (number := number_of(label)) is None:
            shortest[label] = label
        else:
            shortest.setdefault(label.partition(".")[0] if padding_matters else number, label)
    return in_order(shortest.values())


def class_names(labels: Iterable[str], classes: Collection[str]) -> dict[str, str]:
    """The class that each label stands for. One that stands for none is left out."""
    known, by_number = set(classes), defaultdict(list)
    for name in classes:
        by_number[number_of(name)].append(name)
    names = {}
    for label in set(labels):
        if label in known:
            names[label] = label
        elif (number := number_of(label)) is not None:
            if (undotted := label.partition(".")[0]) in known:
                names[label] = undotted
            elif len(by_number[number]) == 1:
                names[label] = by_number[number][0]
    return names


def spelled_as(samples: Sequence[Sample], classes: Collection[str]) -> list[Sample]:
    names = class_names((sample.label for sample in samples), classes)
    respelled = {label: name for label, name in names.items() if label != name}
    return [replace(s, label=respelled[s.label]) if s.label in respelled else s for s in samples]


def require_agreement(samples: Sequence[Sample]) -> None:
    """Refuse labels that are unlikely to mean what training would take them to."""
    if unlabelled := [sample for sample in samples if NO_LABEL.fullmatch(sample.label)]:
        raise DgdeployError(
            f"{len(unlabelled):,} image(s), such as {unlabelled[0].name}, have {unlabelled[0].label!r} for a label, "
            "which stands for a missing one",
            f"Label them, or remove them. {OR_TRUST}",
        )
    by_domain = _labels_by_domain(samples)
    _require_same_numbering(by_domain)
    domain_counts = Counter(label for labels in by_domain.values() for label in labels)
    for domain, labels in by_domain.items():
        if len(by_domain) > 1 and len(labels) > 1 and all(domain_counts[label] == 1 for label in labels):
            raise DgdeployError(
                f"No class of the domain {domain!r} ({listing(in_order(labels), 3)}) is in another source",
                f"Classes match by name, so name them alike in every domain. {OR_TRUST}",
            )


def require_known(samples: Iterable[Sample], classes: Collection[str], otherwise: str) -> None:
    """Refuse to score a model on images of classes that it lacks. `otherwise` says how to go ahead."""
    known = set(classes)
    for domain, labels in _labels_by_domain(samples).items():
        if not (unknown := in_order(labels - known)):
            continue
        if all(number_of(name) is not None for name in [*unknown, *classes]):
            remedy = f"Its classes are {listing(classes)}: check that both count from the same number."
        else:
            remedy = suggestion(unknown[0], classes)
        raise DgdeployError(
            f"The domain {domain!r} has images of {listing(map(repr, unknown))}, which the model has no class for",
            f"{remedy} {otherwise}",
        )


def _require_same_numbering(by_domain: Mapping[str, set[str]]) -> None:
    """Counting from 0 in some domains and from 1 in others leaves none with both 0 and the highest number."""
    numbers = {
        domain: {number for number in map(number_of, labels) if number is not None}
        for domain, labels in by_domain.items()
    }
    highest = max(set().union(*numbers.values()), default=0)
    from_zero = [domain for domain, used in numbers.items() if 0 in used and len(used) > 1]
    from_one = [domain for domain, used in numbers.items() if highest in used and len(used) > 1]
    if from_zero and from_one and set(from_zero).isdisjoint(from_one):
        raise DgdeployError(
            f"The classes seem to be numbered from 0 in {listing(from_zero)} and from 1 in {listing(from_one)}",
            f"Number them alike in every domain. {OR_TRUST}",
        )


def _labels_by_domain(samples: Iterable[Sample]) -> dict[str, set[str]]:
    labels = defaultdict(set)
    for sample in samples:
        labels[sample.domain].add(sample.label)
    return labels
