"""Labelled images and their names, whichever form the data has on disk."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from dgdeploy.data.ordering import natural_order
from dgdeploy.errors import DgdeployError, suggestion

ROW_MARK = "#"
NOT_UNICODE = re.compile("[\ud800-\udfff]")  # how Python holds the bytes of a file name that it cannot decode


@dataclass(frozen=True)
class ImageStack:
    """The images of a file that holds many. They are read when the first one is wanted."""

    read: Callable[[], np.ndarray]
    image_shape: tuple[int, ...] | None = None  # given where the images are to be searched for copies

    @cached_property
    def images(self) -> np.ndarray:
        return self.read()


@dataclass(frozen=True, slots=True)
class Sample:
    path: Path
    domain: str
    label: str
    row: int = 0  # in the stack, if the file holds one
    stack: ImageStack | None = field(default=None, compare=False, repr=False)
    group: str = ""  # images that share one stay on one side of the validation split
    digest: str = field(default="", compare=False, repr=False)  # of its pixels, once `with_digests` has read it
    file_digest: str = field(default="", compare=False, repr=False)  # of its bytes, which no decoder can change

    @property
    def source(self) -> Path | np.ndarray:
        """What `load_pixels` takes."""
        return self.stack.images[self.row] if self.stack else self.path

    @property
    def name(self) -> str:
        """What messages and reports call it."""
        return f"{self.path}{ROW_MARK}{self.row}" if self.stack else str(self.path)


@dataclass(frozen=True)
class Dataset:
    domains: list[str]
    samples: list[Sample]  # what each domain is scored on
    empty: list[Sample] = field(default_factory=list)  # class folders with no image in them
    training: list[Sample] | None = None  # where the publisher set them apart from `samples`
    validation: list[Sample] = field(default_factory=list)  # likewise
    unlabelled: list[Path] = field(default_factory=list)  # domain folders that are empty, packed, or lack labels
    other_folders: list[Path] = field(default_factory=list)  # beside the domains, with only other files in them

    @property
    def trainable(self) -> list[Sample]:
        """What each domain gives as a source."""
        return self.samples if self.training is None else self.training

    @property
    def test_only(self) -> list[str]:
        """The domains that were published for scoring alone, and cannot be sources."""
        trained = self.domains if self.training is None else {sample.domain for sample in self.training}
        return [name for name in self.domains if name not in trained]

    def require_every_domain(self, passing_over: Collection[str] = ()) -> None:
        """For work on all domains. A share that is not mounted leaves an empty folder."""
        self.require_images_in({canonical(folder.name) for folder in self.unlabelled}.difference(passing_over))

    def require_images_in(self, names: Collection[str]) -> None:
        """A folder with one of these names is a domain, whatever is left in it."""
        for folder in [*self.unlabelled, *self.other_folders]:
            if canonical(folder.name) in names:
                raise DgdeployError(
                    f"The domain folder {folder} gives no labelled images",
                    "Restore or unpack its class folders or its lists, move it out of the data, "
                    "or name the domains to use.",
                )

    def require_domains(self, names: Iterable[str]) -> list[str]:
        wanted = in_order(map(canonical, names))
        self.require_images_in(wanted)
        for name in wanted:
            if name not in self.domains:
                raise DgdeployError(f"There is no domain {name!r} in the data", suggestion(name, self.domains))
        return wanted


def stacked_samples(
    path: Path, domain: str, labels: Iterable[object], stack: ImageStack, first_row: int = 0
) -> list[Sample]:
    return [Sample(path, domain, str(label), row, stack) for row, label in enumerate(labels, first_row)]


def canonical(name: str) -> str:
    """One spelling for a name, however the file system composes its accents."""
    return unicodedata.normalize("NFC", name)


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=natural_order)


def require_unicode(kind: str, names: Iterable[str]) -> None:
    """A name that the file system holds in another encoding cannot be stored with a model."""
    for name in names:
        if NOT_UNICODE.search(name):
            raise DgdeployError(
                f"The name of the {kind} {name!r} is not UTF-8 text", "Rename its folder or file, and try again."
            )


def empty_class(folder: Sample) -> DgdeployError:
    return DgdeployError(f"The class folder {folder.path} has no images", "Add images to it, or remove it.")


def require_one_spelling(kind: str, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if (other := seen.setdefault(name.casefold().strip(), name)) != name:
            raise DgdeployError(
                f"The {kind} {other!r} and {name!r} differ only in case or spaces", "Rename one of them."
            )
