"""Options that several commands share, so that the same thing has the same name and help everywhere.

A command that has more to say about one keeps its first sentence, and tests/test_cli.py holds it to that.
"""

from pathlib import Path
from typing import Annotated, get_args

import typer

from dgdeploy.choices import BackendName, Decode, Layout

DEVICES = "auto|cpu|cuda[:N]"


def one_of(choices: object) -> str:
    """The metavar of one of the types in `choices.py`."""
    return "|".join(get_args(choices))


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A run folder, an .onnx file or an .engine file.")]
Backend = Annotated[BackendName, typer.Option(metavar=one_of(BackendName), help="What runs the model.")]
Device = Annotated[str, typer.Option(metavar=DEVICES, help="Where it runs.")]
Decoder = Annotated[
    Decode,
    typer.Option(metavar=one_of(Decode), help="gpu: decode plain JPEGs with nvJPEG, to slightly different pixels."),
]
BatchSize = Annotated[int | None, typer.Option(min=1, metavar="N", help="Images per batch.")]
Domains = Annotated[list[str] | None, typer.Option(metavar="DOMAIN", help="Only this domain. Repeatable.")]
DataLayout = Annotated[Layout | None, typer.Option(metavar=one_of(Layout), help="What the folders under DATA are.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing output.")]
Resume = Annotated[bool, typer.Option("--resume", help="Carry on with an --out that was cut short.")]
Report = Annotated[Path | None, typer.Option("--report", metavar="FILE.html", help="Also write a self-contained page.")]
Half = Annotated[bool, typer.Option("--half", help="Run a run folder in FP16.")]
Ray = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Run on this Ray cluster.")]
AcceptChanged = Annotated[
    bool, typer.Option("--accept-changed", help="Check and use an export that another tool has saved again.")
]
BitDepth = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="The camera's depth, for 16-bit files that do not state it.  [default: the model's]"
    ),
]
SkipUnknownClasses = Annotated[
    bool, typer.Option("--skip-unknown-classes", help="Leave out images of classes that a model lacks.")
]
