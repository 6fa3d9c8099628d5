import logging
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dgdeploy.commands import options
from dgdeploy.errors import DgdeployError

if TYPE_CHECKING:
    from dgdeploy.runtime.prediction.job import PredictionJob

log = logging.getLogger(__name__)


def predict(
    model: options.Model,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT", help="Image files, folders or quoted globs.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv|.jsonl|.parquet", help="The file to write.  [default: CSV on standard output]"),
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, metavar="N", help="Labels per image.")] = 1,
    min_confidence: Annotated[
        float, typer.Option(metavar="P", help="Leave an image unlabelled if its confidence is under P, from 0 to 1.")
    ] = 0,
    batch_size: options.BatchSize = None,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    half: options.Half = False,
    decode: options.Decoder = "cpu",
    bit_depth: options.BitDepth = None,
    accept_changed: options.AcceptChanged = False,
    ray: options.Ray = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most workers at once. It needs --ray.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON. Each image gets a line.")] = False,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """Label images: one row each, in order. If some cannot be read, the rest go on and the exit status is 1.

    It ends by saying whether the images are unlike those that the model was trained on.

    \b
    Example:
      dgdeploy predict pacs.onnx pacs/sketch --out labels.csv
    """
    from dgdeploy.runtime import Classifier, Session
    from dgdeploy.runtime.artifact import open_artifact
    from dgdeploy.runtime.prediction import rows
    from dgdeploy.runtime.prediction.job import PredictionJob, Predictor
    from dgdeploy.runtime.prediction.journal import Job

    if out and as_json:
        raise DgdeployError("Both --out and --json were given", "For JSON in a file, end its name in .jsonl.")
    if resume and force:
        raise DgdeployError("Both --resume and --force were given", "Choose to carry on or to start again.")
    if resume and not out:
        raise DgdeployError("--resume carries on with a file", "Name it with --out.")
    if jobs and ray is None:
        raise DgdeployError("--jobs counts the workers on a cluster", "Name one with --ray, or leave --jobs out.")
    if out:
        rows.require_output(out, force=force or resume)
    artifact = open_artifact(model, accept_changed=accept_changed)
    settings = Job.of(artifact, inputs, top_k=top_k, min_confidence=min_confidence, half=half, bit_depth=bit_depth)
    stdout = sys.stdout  # Ray is kept off it by swapping it
    running: AbstractContextManager[Predictor]
    if ray is None:
        running = Classifier(Session.of(artifact, backend, device, half=half), decode=decode, bit_depth=bit_depth)
    else:
        from dgdeploy.runtime.prediction.workers import Loading, on_cluster

        running = on_cluster(ray, artifact, Loading(backend, device, half, decode, bit_depth, accept_changed), jobs)
    with running as classifier:
        started = time.perf_counter()
        job = PredictionJob(classifier, inputs, settings, batch_size)
        if min_confidence and classifier.info.temperature is None:
            log.warning("This model has no temperature, so its confidence is not calibrated")
        if out:
            job.to_file(out, resume=resume, force=force)
        else:
            job.to_stream(stdout, rows.write_jsonl if as_json else rows.write_csv)
    _tell_outcome(job, time.perf_counter() - started, out, min_confidence)
    raise typer.Exit(1 if job.tally["failed"] else 0)


def _tell_outcome(job: "PredictionJob", seconds: float, out: Path | None, min_confidence: float) -> None:
    log.info("Labelled %d image(s) in %.1f s%s", job.tally["labelled"], seconds, f", into {out}" if out else "")
    if min_confidence:
        log.info("Left %d image(s) unlabelled, with a confidence under %s", job.tally["doubtful"], min_confidence)
    if job.tally["failed"]:
        log.warning("%d input(s) got no label; their rows give the error", job.tally["failed"])
    if job.shift:
        shift = job.shift.result()
        log.log(logging.WARNING if shift.shifted else logging.INFO, "%s", shift)
