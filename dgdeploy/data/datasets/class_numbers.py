"""From the class numbers in split lists to names. Lists need not number alike, so folders decide where they can."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dgdeploy.data.samples import Sample, canonical, in_order
from dgdeploy.errors import DgdeployError, listing


def with_class_names(lists: Mapping[Path, Sequence[Sample]]) -> dict[Path, list[Sample]]:
    """A list whose images share one folder takes its names from the other lists, or else keeps its numbers."""
    names = {
        file: _folder_names(samples, file)
        for file, samples in lists.items()
        if len({sample.path.parent for sample in samples}) > 1
    }
    meanings: dict[str, set[str]] = defaultdict(set)
    for by_number in names.values():
        for number, name in by_number.items():
            meanings[number].add(name)
    flat = {file: in_order(sample.label for sample in lists[file]) for file in lists if file not in names}
    has_mixed_folder = any(len(numbers) > 1 for numbers in flat.values())
    for file, numbers in flat.items():
        folder = canonical(lists[file][0].path.parent.name)
        is_class = any(folder in known for known in meanings.values()) if meanings else not has_mixed_folder
        if len(numbers) == 1 and is_class:
            names[file] = {numbers[0]: folder}
        else:
            names[file] = {number: _meaning(number, meanings, file) if meanings else number for number in numbers}
    return {file: [replace(s, label=names[file][s.label]) for s in samples] for file, samples in lists.items()}


def _folder_names(samples: Sequence[Sample], file: Path) -> dict[str, str]:
    """The class folders are those where the paths first part, or else those that hold the images."""
    places = list(dict.fromkeys((sample.path.parent.parts, sample.label) for sample in samples))
    levels = enumerate(zip(*(parts for parts, _ in places), strict=False))
    parting = next((level for level, names in levels if len(set(names)) > 1), -1)
    for level in (parting, -1):
        pairs = list(dict.fromkeys((canonical(parts[level]) if parts else "", number) for parts, number in places))
        if not (clash := _clash(pairs)):
            return {number: name for name, number in pairs}
    raise DgdeployError(
        "In {}, the folder {!r} has the number {} and the folder {!r} has {}".format(file, *clash),
        "Give each class folder one number of its own, or put the paths and labels in a CSV file.",
    )


def _clash(pairs: Sequence[tuple[str, str]]) -> tuple[str, ...]:
    for side in (0, 1):
        first: dict[str, tuple[str, str]] = {}
        for pair in pairs:
            if (other := first.setdefault(pair[side], pair)) != pair:
                return (*other, *pair)
    return ()


def _meaning(number: str, meanings: Mapping[str, set[str]], file: Path) -> str:
    names = in_order(meanings.get(number, ()))
    if len(names) != 1:
        raise DgdeployError(
            f"{file} has no class folders, and the other lists use its number {number} for {listing(names) or 'none'}",
            "Number the classes alike in every list.",
        )
    return names[0]
