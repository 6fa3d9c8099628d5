"""The options of the commands that train: their data, and the flags that change a recipe's settings."""

from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.choices import Method as MethodName
from dgdeploy.errors import DgdeployError

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="Image folders such as <domain>/<class>/<image>, a CSV, split lists or .npz arrays."
    ),
]
Backbone = Annotated[str | None, typer.Option(metavar="NAME", help="A timm model.")]
Norm = Annotated[str | None, typer.Option(metavar="none|dac-p|dac-sc", help="Which of DAC's layers to add.")]
Method = Annotated[MethodName | None, typer.Option(help="How to train.")]
Steps = Annotated[int | None, typer.Option(metavar="N", help="Training steps.")]
ImageSize = Annotated[str | None, typer.Option(metavar="N|HxW", help="What images are resized to.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe setting. Repeatable.")
]


def overrides(settings: list[str] | None, **flags: object) -> dict[str, object]:
    """What `--set` and the flags named after settings ask for. A flag wins."""
    return dict(map(_key_and_value, settings or [])) | {key: value for key, value in flags.items() if value is not None}


def _key_and_value(setting: str) -> tuple[str, object]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise DgdeployError(f"--set {setting} has no value", "Write it as --set KEY=VALUE.")
    return key.strip().replace("-", "_"), value.strip()
