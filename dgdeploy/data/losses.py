"""Telling a few unreadable images, without which work goes on, from a class or a domain that is lost."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Protocol

from dgdeploy.errors import DgdeployError

FEW = 3


class Labelled(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def domain(self) -> str | None: ...
    @property
    def label(self) -> str | None: ...


def require_few_lost(
    tried: Iterable[Labelled], lost: Iterable[Labelled], errors: Mapping[str, str] | None = None
) -> None:
    """Refuse to go on without a whole domain or class, or without most of one class in one domain.

    `errors` says, by name, what is wrong with each lost image.
    """
    if not (lost := list(lost)):
        return
    totals = Counter(part for image in tried for part in _parts_of(image))
    losses = Counter(part for image in lost for part in _parts_of(image))
    for image in lost:
        for part in _parts_of(image):
            count, total = losses[part], totals[part]
            is_whole = count == total and None in part  # one domain's share of a class may be a single file
            if is_whole or count > max(total / 2, FEW):
                raise DgdeployError(
                    f"{count:,} of the {total:,} images of {_words(*part)} cannot be read, such as {image.name}",
                    errors[image.name] if errors else "Restore them, or take them out of the data.",
                )


def _parts_of(image: Labelled) -> list[tuple[str | None, str | None]]:
    return list(dict.fromkeys([(image.domain, None), (image.domain, image.label), (None, image.label)]))


def _words(domain: str | None, label: str | None) -> str:
    parts = [f"the {kind} {name!r}" for kind, name in (("class", label), ("domain", domain)) if name is not None]
    return " in ".join(parts) or "the data"
