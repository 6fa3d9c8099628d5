"""The files of a sweep: a folder per recipe, which says what was asked of it and holds a run per split and seed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from pydantic import Field

from dgdeploy.data.run_images import RUN_MARKER
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.files import file_digest, require_writable_parent, write_text
from dgdeploy.manifest import RUN_MANIFEST, RUN_WEIGHTS, Record, parse_stored, read_stored_text
from dgdeploy.training import Recipe
from dgdeploy.training.storage.run_folder import RECIPE, RESULT, STATE, RunFolder
from dgdeploy.workflows.sweep.splits import DomainSplit

PLAN, WEIGHTS_DIGEST, LOCK, MARKER = "plan.json", "weights.digest", ".lock", ".dgdeploy-sweep"
SCORE = "score.json"
RESULTS = (SCORE, STATE, RESULT, RUN_MANIFEST, RUN_WEIGHTS)  # of a run, in the order in which they are dropped
MOST_SEEDS = 10_000
START_AGAIN = "Choose another --out, or pass --force to drop that recipe's results and train it again."


class PlannedSplit(Record):
    split: DomainSplit
    seeds: int = Field(ge=1, le=MOST_SEEDS)
    unchecked_seeds: int = 0  # the first so many were planned before copies and labels were checked


class Plan(Record):
    """What has been asked of one recipe. All its cells share the settings in the recipe.toml beside this."""

    format_version: int = 3
    recipe: str
    built_in: bool
    overrides: dict[str, str]  # settings that differ from the named recipe's
    domains: list[str]  # all that the data has
    classes: int
    digests: dict[str, str]  # of each domain that is used
    splits: list[PlannedSplit]

    def changed_domains(self, other: "Plan") -> list[str]:
        return [name for name, digest in self.digests.items() if other.digests.get(name, digest) != digest]

    def joined(self, later: "Plan", *, force: bool) -> "Plan":
        splits = {planned.split.name: planned for planned in self.splits}
        for new in later.splits:
            old = splits.get(new.split.name, new)
            targets = list(dict.fromkeys(old.split.targets + new.split.targets))
            split = new.split.model_copy(update={"targets": targets})
            unchecked = 0 if force else old.unchecked_seeds
            splits[split.name] = PlannedSplit(split=split, seeds=max(old.seeds, new.seeds), unchecked_seeds=unchecked)
        return later.model_copy(update={"digests": self.digests | later.digests, "splits": list(splits.values())})


class RecipeFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def run(self, split: DomainSplit, seed: int) -> Path:
        return self.path / folder_name(split.name) / f"seed-{seed}"

    def runs(self) -> list[Path]:
        return list(self.path.glob("*/seed-*/"))

    def plan(self) -> Plan | None:
        file = self.path / PLAN
        return parse_stored(Plan, read_stored_text(file), file) if file.exists() else None

    def is_checked(self, split: DomainSplit, seed: int) -> bool:
        """False for a cell that an older release planned, which gets the validation split that it would have had."""
        planned = plan.splits if (plan := self.plan()) else []
        return not any(each.split.name == split.name and seed < each.unchecked_seeds for each in planned)

    def require_same_recipe(self, recipe: Recipe) -> None:
        try:
            RunFolder(self.path).require_same_recipe(recipe.model_copy(update={"seed": 0}))
        except DgdeployError as error:
            named = f"{self.path / RECIPE}: " * (str(self.path) not in error.cause)
            raise DgdeployError(named + error.cause, START_AGAIN) from error
        stored, now = self.path / WEIGHTS_DIGEST, _weights_digest(recipe)
        if now and stored.exists() and stored.read_bytes() != now.encode():
            raise DgdeployError(f"The weights in {recipe.weights} have changed since {self.path} began", START_AGAIN)

    def require_room_for(self, plan: Plan, recipe: Recipe) -> None:
        """Refuse cells that would not compare with those already here."""
        if not (stored := self.plan()):
            if any((run / name).exists() for run in self.runs() for name in RESULTS):
                raise DgdeployError(f"{self.path} has lost its {PLAN}, which says what its runs are", START_AGAIN)
            return
        self.require_same_recipe(recipe)
        if changed := plan.changed_domains(stored):
            raise DgdeployError(f"The images of {listing(changed)} have changed since {self.path} began", START_AGAIN)
        sources = {planned.split.name: planned.split.sources for planned in stored.splits}
        for split in (planned.split for planned in plan.splits):
            if (before := sources.get(split.name, split.sources)) != split.sources:
                raise DgdeployError(
                    f"{self.path / split.name} was trained on {listing(before)}, not {listing(split.sources)}",
                    START_AGAIN,
                )

    def forget_plan(self) -> None:
        (self.path / PLAN).unlink(missing_ok=True)

    def add(self, plan: Plan, recipe: Recipe, *, force: bool) -> None:
        if stored := self.plan():
            plan = stored.joined(plan, force=force)
        else:
            write_text(self.path / RECIPE, recipe.to_toml())
            (self.path / WEIGHTS_DIGEST).unlink(missing_ok=True)
        if not (self.path / WEIGHTS_DIGEST).exists() and (weights := _weights_digest(recipe)):
            write_text(self.path / WEIGHTS_DIGEST, weights)  # a folder from an earlier release gains it here
        if plan != stored:
            write_text(self.path / PLAN, plan.model_dump_json(indent=2))


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def require_usable(self) -> None:
        require_writable_parent(self.path / MARKER)
        if not (self.path / MARKER).exists() and any(self.path.glob("[!.]*")):
            raise DgdeployError(f"{self.path} already exists, and is not a sweep", "Choose a new or empty folder.")

    def of(self, recipe: str) -> RecipeFolder:
        return RecipeFolder(self.path / folder_name(recipe))

    def plans(self) -> list[Plan]:
        """A folder that the user copied or renamed is left out: its plan would describe another folder's scores."""
        found = ((folder, RecipeFolder(folder).plan()) for folder in sorted(self.path.glob("*/")))
        return [plan for folder, plan in found if plan and folder == self.of(plan.recipe).path]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held briefly, to change plans or tables, so that several commands can share the folder."""
        self.path.mkdir(parents=True, exist_ok=True)
        for marker in (MARKER, RUN_MARKER):  # the second keeps a sweep inside DATA from being read as a domain
            (self.path / marker).touch()
        with FileLock(self.path / LOCK):
            yield


def _weights_digest(recipe: Recipe) -> str | None:
    """None if the file has gone, since finished cells do not need it."""
    return file_digest(Path(recipe.weights)) if Path(recipe.weights).is_file() else None


def folder_name(name: str) -> str:
    """A user's name as one part of a path on any system. Different names stay different."""
    return re.sub(r"[^\w.+-]|^\.|\.$", lambda unsafe: quote(unsafe[0], safe="").replace(".", "%2E"), name)
