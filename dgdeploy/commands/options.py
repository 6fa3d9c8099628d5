"""Options that several commands share, so that the same thing has the same name everywhere."""

from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.choices import BackendName, Decode, Layout

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A run folder, an .onnx file or an .engine file.")]
Backend = Annotated[BackendName, typer.Option(help="What runs the model.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where it runs.")]
Decoder = Annotated[Decode, typer.Option(help="gpu: decode plain JPEGs with nvJPEG, to slightly different pixels.")]
BatchSize = Annotated[int | None, typer.Option(min=1, metavar="N", help="Images per batch.")]
Domains = Annotated[list[str] | None, typer.Option(metavar="DOMAIN", help="Only this domain. Repeatable.")]
DataLayout = Annotated[Layout | None, typer.Option(help="What the folders under DATA are.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing output.")]
Report = Annotated[Path | None, typer.Option("--report", metavar="FILE.html", help="Also write a self-contained page.")]
Half = Annotated[bool, typer.Option("--half", help="Run a run folder in FP16.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Ray cluster at this HOST:PORT.")]
