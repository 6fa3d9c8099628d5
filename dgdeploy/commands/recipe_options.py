"""The options of the commands that train: their data, and the flags that change a recipe's settings."""

from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.choices import Method as MethodName
from dgdeploy.choices import Norm as NormName
from dgdeploy.commands.options import one_of
from dgdeploy.errors import DgdeployError

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="Labelled images. Folders <class>/ or <domain>/<class>/, a CSV, split lists or .npz arrays.",
    ),
]
Sources = Annotated[list[str] | None, typer.Option(metavar="DOMAIN", help="Train on these only. Repeatable.")]
Backbone = Annotated[str | None, typer.Option(metavar="NAME", help="A timm model. Any but a ResNet needs --norm none.")]
Norm = Annotated[str | None, typer.Option(metavar=one_of(NormName), help="Which of DAC's layers to add.")]
Method = Annotated[MethodName | None, typer.Option(metavar=one_of(MethodName), help="How to train.")]
Steps = Annotated[int | None, typer.Option(metavar="N", help="Training steps.")]
ImageSize = Annotated[str | None, typer.Option(metavar="N|HxW", help="What images are resized to.")]
TrustLabels = Annotated[
    bool, typer.Option("--trust-labels", help="Go ahead with labels that look wrong, or that differ between domains.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a recipe setting, as in lr=0.001 or epochs=10. Repeatable."
    ),
]


def overrides(settings: list[str] | None, **flags: object) -> dict[str, object]:
    """What `--set` and the flags named after settings ask for. A flag wins."""
    return dict(map(_key_and_value, settings or [])) | {key: value for key, value in flags.items() if value is not None}


def _key_and_value(setting: str) -> tuple[str, object]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise DgdeployError(f"--set {setting} has no value", "Write it as --set KEY=VALUE.")
    return key.strip().replace("-", "_"), value.strip()
