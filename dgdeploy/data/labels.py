"""From labels as people and programs write them to classes, and whether domains mean the same by them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from dgdeploy.data.samples import Sample, in_order
from dgdeploy.errors import DgdeployError, listing, suggestion

WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(?:\.0*)?")
NUMBERED_NAME = re.compile(r"(.*[^0-9])([0-9]{1,18})")
NO_LABEL = re.compile(r"(?i:nan|n/a|<na>|null)|NA|\\N")  # an empty cell, as pandas, SQL and R write it
NO_NUMBER = re.compile(r"(?i:none|nil|na|missing|unknown)")  # among names, these may well be classes
BLANK_MARK = re.compile(r"[-?._\u2013\u2014]+")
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
    by_domain = _labels_by_domain(samples)
    missing = _missing_marks(set().union(*by_domain.values()))
    if unlabelled := [sample for sample in samples if sample.label in missing]:
        raise DgdeployError(
            f"{len(unlabelled):,} image(s), such as {unlabelled[0].name}, have {unlabelled[0].label!r} for a label, "
            "which stands for a missing one",
            f"Label them, or remove them. {OR_TRUST}",
        )
    _require_same_numbering(by_domain)
    domain_counts = Counter(label for labels in by_domain.values() for label in labels)
    apart = {name: labels for name, labels in by_domain.items() if all(domain_counts[one] == 1 for one in labels)}
    _require_same_depth([sample for sample in samples if sample.domain in apart], by_domain)
    for domain, labels in apart.items():
        if len(by_domain) > 1 and len(labels) > 1:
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


def _missing_marks(labels: set[str]) -> set[str]:
    """Those that stand for no label. `None` is a class among names, and so is `-` among other single characters."""
    marks = set(filter(BLANK_MARK.fullmatch, labels))
    names = {label for label in labels - marks if number_of(label) is None}
    missing = set(filter(NO_LABEL.fullmatch, names))
    if len(names | marks) < len(labels) and all(map(NO_NUMBER.fullmatch, names - missing)):
        return names | marks
    return missing if any(len(name) == 1 for name in names) else missing | marks


def _require_same_depth(samples: Iterable[Sample], by_domain: Mapping[str, set[str]]) -> None:
    """`samples` are those of the domains that share no class with another."""
    for sample in samples:
        outer, inner = sample.path.parent.parent.name, sample.path.parent.name
        if outer == sample.label and any(inner in by_domain[name] for name in by_domain if name != sample.domain):
            raise DgdeployError(
                f"The domain {sample.domain!r} has its class folders inside {outer!r}, which would be one class",
                f"Move the folders in {sample.path.parent.parent} up a level. {OR_TRUST}",
            )


def _require_same_numbering(by_domain: Mapping[str, set[str]]) -> None:
    series: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))  # by prefix, and then by domain
    for domain, labels in by_domain.items():
        for label in in_order(labels):
            if (number := number_of(label)) is not None:
                series[""][domain].add(number)
            elif match := NUMBERED_NAME.fullmatch(label):
                series[match[1]][domain].add(int(match[2]))
    for numbers in series.values():
        _require_same_start({domain: used for domain, used in numbers.items() if len(used) > 1})


def _require_same_start(numbers: Mapping[str, set[int]]) -> None:
    """Counting from 0 in some domains and from 1 in others leaves none with both 0 and the highest number.

    Likewise, none has both -1 and 0 if some write "no" as one and some as the other.
    """
    highest = max(map(max, numbers.values()), default=0)
    for ends in ((-1, 0), (-1, highest), (0, highest)):
        early, late = ([domain for domain, used in numbers.items() if end in used] for end in ends)
        if early and late and set(early).isdisjoint(late):
            raise DgdeployError(
                f"The classes seem to be numbered from {ends[0]} in {listing(early)} "
                f"and from {min(numbers[late[0]])} in {listing(late)}",
                f"Number them alike in every domain. {OR_TRUST}",
            )


def _labels_by_domain(samples: Iterable[Sample]) -> dict[str, set[str]]:
    labels = defaultdict(set)
    for sample in samples:
        labels[sample.domain].add(sample.label)
    return labels
