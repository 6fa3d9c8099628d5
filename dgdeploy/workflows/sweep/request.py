"""From what the user asked for to plans and cells. Nothing here writes."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dgdeploy.choices import Layout, Protocol
from dgdeploy.data.copies import samples_digest
from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.labels import require_known
from dgdeploy.data.samples import Dataset, Sample, require_unicode
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.training import Recipe, load_recipe
from dgdeploy.training.images.split import split_data
from dgdeploy.training.inheritance import inherited_by
from dgdeploy.training.model import checked_network
from dgdeploy.training.recipe import built_in_recipes
from dgdeploy.training.storage.run_folder import SETTINGS_OF_SPEED
from dgdeploy.workflows.sweep.cell import Cell
from dgdeploy.workflows.sweep.folder import MOST_SEEDS, Plan, PlannedSplit, SweepFolder
from dgdeploy.workflows.sweep.splits import DomainSplit, choose_splits


@dataclass(frozen=True)
class Request:
    data: Path
    layout: Layout | None
    splits: list[DomainSplit]
    seeds: int
    recipes: dict[str, Recipe]
    plans: list[Plan]

    @property
    def protocol(self) -> Protocol:
        return self.splits[0].protocol

    def cells(self, out: SweepFolder) -> list[Cell]:
        """Seed by seed, so that a sweep which is cut short still fills its table."""
        return [
            Cell(self.data, self.layout, out.of(name), recipe.model_copy(update={"seed": seed}), split)
            for seed in range(self.seeds)
            for name, recipe in self.recipes.items()
            for split in self.splits
        ]


def read_request(
    data: Path,
    recipes: Sequence[str | os.PathLike[str]],
    settings: Mapping[str, object],
    protocol: Protocol | None,
    seeds: int,
    targets: Collection[str],
    sources: Collection[str],
    layout: Layout | None,
) -> Request:
    if not 1 <= seeds <= MOST_SEEDS:
        raise DgdeployError(f"--seeds is {seeds}", f"Ask for at least 1, and at most {MOST_SEEDS:,}.")
    if "seed" in settings:
        raise DgdeployError("A sweep sets each run's seed itself", "Pass --seeds N for the seeds 0 to N-1.")
    named = _by_name(recipes)
    loaded = {name: load_recipe(recipe, **settings, seed=0) for name, recipe in named.items()}
    dataset = read_dataset(data, layout, domains=[*targets, *sources])
    require_unicode("domain", dataset.domains)
    if not (sources and targets):
        dataset.require_every_domain()
    splits = choose_splits(dataset, protocol, sources, targets)
    digests = _digests(dataset, splits)
    classes = len({sample.label for sample in dataset.trainable})
    plans = [
        Plan(
            recipe=name,
            built_in=recipe in built_in_recipes(),
            overrides=_differences(load_recipe(recipe, seed=0), loaded[name]),
            domains=dataset.domains,
            classes=classes,
            digests=digests,
            splits=[PlannedSplit(split=split, seeds=seeds) for split in splits],
        )
        for name, recipe in named.items()
    ]
    return Request(data.absolute(), layout, splits, seeds, loaded, plans)


def require_trainable(cells: Sequence[Cell], *, force: bool) -> None:
    """Make the checks of `train` and `eval`, once for each split and each recipe. This also downloads weights."""
    for (_, checked), cell in {(cell.split.name, force or cell.checked): cell for cell in cells}.items():
        split = split_data(cell.data, cell.recipe, sources=cell.split.sources, layout=cell.layout, checked=checked)
        if checked and not cell.recipe.trust_labels:
            scored = (sample for sample in split.held_out if sample.domain in cell.split.targets)
            require_known(scored, split.classes, "To score only the classes that it has, pass --trust-labels.")
    for path, cell in {cell.folder.path: cell for cell in cells}.items():
        inherited = inherited_by(cell.recipe)
        targets = {name for other in cells if other.folder.path == path for name in other.split.targets}
        if seen := [name for name in inherited.domains if name in targets]:
            raise DgdeployError(
                f"The weights in {cell.recipe.weights} have already seen {listing(seen)}, so it cannot be held out",
                "Name another --target, or start from other weights.",
            )
        checked_network(cell.recipe, replace(split, inherited=inherited), needs_weights=True)


def _by_name(recipes: Sequence[str | os.PathLike[str]]) -> dict[str, str]:
    if not recipes:
        raise DgdeployError("No recipe was given", "Pass --recipe NAME, once for each row of the table.")
    named: dict[str, str] = {}
    for recipe in dict.fromkeys(os.fspath(each) for each in recipes):
        name = Path(recipe).name.removesuffix(".toml")
        if twin := next((named[other] for other in named if other.casefold() == name.casefold()), None):
            raise DgdeployError(f"The recipes {twin} and {recipe} would share the name {name!r}", "Rename a file.")
        named[name] = recipe
    return named


def _digests(dataset: Dataset, splits: Sequence[DomainSplit]) -> dict[str, str]:
    by_domain: dict[str, tuple[list[Sample], list[Sample]]] = defaultdict(lambda: ([], []))
    for part, samples in enumerate(([*dataset.samples, *(dataset.training or ())], dataset.validation)):
        for sample in samples:
            by_domain[sample.domain][part].append(sample)
    used = dict.fromkeys(name for split in splits for name in (*split.sources, *split.targets))
    if empty := [name for name in used if name not in by_domain]:
        raise DgdeployError(f"The domain {empty[0]!r} has no images", "Add some, or remove it.")
    return {name: samples_digest(*by_domain[name]) for name in used}


def _differences(named: Recipe, used: Recipe) -> dict[str, str]:
    return {
        key: "x".join(map(str, value)) if key == "image_size" else str(value)
        for key, value in used
        if value != getattr(named, key) and key not in SETTINGS_OF_SPEED
    }
