"""Training settings: TOML files that start from another recipe, with single settings changed on top."""

import math
import os
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from dgdeploy.choices import Method
from dgdeploy.data.discovery import is_file
from dgdeploy.data.text_files import read_text
from dgdeploy.errors import DgdeployError, suggestion
from dgdeploy.manifest import BitDepth, Record, Side, first_problem
from dgdeploy.nn.placement import parse_norm

DEFAULT_RECIPE = "dac"
BUILT_IN = resources.files("dgdeploy.training") / "recipes"


def _height_and_width(size: object) -> object:
    if isinstance(size, int | str):
        if not (match := re.fullmatch(r"(\d+)(?:[xX](\d+))?", str(size))):
            raise ValueError("should be N or HxW, such as 224 or 192x256")
        return int(match[1]), int(match[2] or match[1])
    return size


def _known_norm(norm: str) -> str:
    parse_norm(norm)
    return norm


def _local_path(path: str) -> str:
    if re.search(r"[\0-\x1f]", path):  # TOML reads the \r and \t of "runs\resnet\trained.pt" as control characters
        raise ValueError("a path with backslashes should be in 'single quotes'")
    return path.replace("\\", os.sep)


Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(Record):
    """docs/recipes.md explains each setting."""

    backbone: str
    norm: Annotated[str, AfterValidator(_known_norm)]
    method: Method
    pretrained: bool
    weights: Annotated[str, AfterValidator(_local_path)]
    image_size: Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]
    bit_depth: Annotated[BitDepth, BeforeValidator(lambda depth: int(str(depth)))]

    steps: PositiveInt
    epochs: NonNegativeInt
    batch_size: Annotated[int, Field(ge=2)]
    lr: PositiveFloat
    warmup_steps: NonNegativeInt
    schedule: Literal["cosine", "constant"]
    momentum: Annotated[float, Field(gt=0, lt=1)]
    weight_decay: NonNegativeFloat
    mixed_precision: bool
    compile: bool
    head_first: Annotated[float, Field(ge=0, lt=1)]
    average_from: Share

    val_fraction: Annotated[float, Field(gt=0, lt=1)]
    validate_every: PositiveInt
    patience: NonNegativeInt
    augmented_validation: bool
    trust_labels: bool
    allow_shared_groups: bool

    crop_scale: Annotated[float, Field(ge=0.05, le=1)]
    flip: bool
    color_jitter: Annotated[float, Field(ge=0, le=0.5)]
    grayscale: Share
    rotation: Annotated[float, Field(ge=0, le=180)]
    amplitude_mix: Share
    random_filters: Share
    balance_classes: bool

    randconv_views: Annotated[int, Field(ge=1, le=8)]
    randconv_consistency: NonNegativeFloat

    ffm_lr: PositiveFloat
    ffm_weight: NonNegativeFloat
    ffm_temperature: PositiveFloat
    ffm_noise: NonNegativeFloat
    ffm_style: bool
    ffm_style_jitter: Share
    ffm_learn_masks: bool
    ffm_noise_radius: NonNegativeFloat
    ffm_style_radius: NonNegativeFloat
    ffm_overlap: Literal["sum", "mean"]
    ffm_mask_scale: PositiveFloat
    ffm_feature_stages: NonNegativeInt
    ffm_feature_rate: Annotated[float, Field(gt=0, le=0.5)]

    seed: Annotated[int, Field(ge=0, lt=2**64)]
    cache_gb: NonNegativeFloat

    @property
    def head_steps(self) -> int:
        return int(self.head_first * self.steps)

    @property
    def steps_before_averaging(self) -> int:
        return int(self.average_from * self.steps) if self.average_from < 1 else 0

    def validates_at(self, step: int) -> bool:
        """Not before the whole network trains and is averaged, so that no earlier state is kept or ends the run."""
        ready = step > max(self.head_steps, self.steps_before_averaging)
        return step == self.steps or (ready and step % self.validate_every == 0)

    def for_images(self, count: int) -> "Recipe":
        """With `epochs`, if it is set, turned into steps over this many training images."""
        if not self.epochs:
            return self
        return self.model_copy(update={"steps": math.ceil(self.epochs * count / self.batch_size), "epochs": 0})

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump() | {"image_size": "{}x{}".format(*self.image_size)})


def load_recipe(recipe: str | os.PathLike[str] = DEFAULT_RECIPE, /, **overrides: object) -> Recipe:
    """A built-in recipe by name, or a TOML file. Overrides may be text, as typed after `--set`."""
    if {"steps", "epochs"} <= overrides.keys() and str(overrides["epochs"]) != "0":
        raise DgdeployError("Both steps and epochs were given", "Choose one.")
    settings = _changed(_settings(os.fspath(recipe)), overrides, "--set")
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise DgdeployError(
            f"The setting {key} = {settings[str(key)]!r} is not valid ({first_problem(error)})",
            "Correct it in the recipe or on the command line.",
        ) from error


def built_in_recipes() -> list[str]:
    """Each file's name, and `name.variant` for each table under its `variants`."""
    names = []
    for name in sorted(file.name.removesuffix(".toml") for file in BUILT_IN.iterdir() if file.name.endswith(".toml")):
        names += [name, *(f"{name}.{variant}" for variant in _built_in(name).get("variants", ()))]
    return names


def _settings(recipe: str) -> dict[str, Any]:
    names = built_in_recipes()
    if recipe in names:
        name, _, variant = recipe.partition(".")
        settings = _built_in(name)
        variants = settings.pop("variants", {})
        if variant:
            settings = {"base": name} | variants[variant]
    elif is_file(Path(recipe)):
        settings = _from_file(recipe)
    else:
        remedy = "Check its path." if recipe.endswith(".toml") else suggestion(recipe, names)
        raise DgdeployError(f"There is no recipe {recipe!r}", remedy)
    if recipe == DEFAULT_RECIPE:
        return settings
    base = settings.pop("base", DEFAULT_RECIPE)
    if base not in names:
        raise DgdeployError(
            f"The recipe {recipe} has the base {base!r}", f"Use a built-in one. {suggestion(str(base), names)}"
        )
    return _changed(_settings(base), settings, f"the recipe {recipe}")


def _built_in(name: str) -> dict[str, Any]:
    return tomllib.loads((BUILT_IN / f"{name}.toml").read_text(encoding="utf-8"))


def _from_file(path: str) -> dict[str, Any]:
    try:
        settings = tomllib.loads(read_text(Path(path)))
    except (ValueError, RecursionError) as error:  # beside its own error, from a huge number or deep brackets
        raise DgdeployError(
            f"The recipe {path} is not valid TOML ({error})",
            "Put text in quotes, and Windows paths in 'single quotes'.",
        ) from error
    if not settings:
        raise DgdeployError(f"The recipe {path} has no settings", 'Add some, such as base = "quick".')
    return settings


def _changed(settings: dict[str, Any], changes: Mapping[str, Any], source: str) -> dict[str, Any]:
    for key in changes:
        if key not in Recipe.model_fields:
            raise DgdeployError(f"Unknown setting {key!r} in {source}", suggestion(key, Recipe.model_fields))
    # Whoever asks for steps means them, whatever epochs the recipe beneath has.
    return settings | ({"epochs": 0} if "steps" in changes else {}) | dict(changes)
