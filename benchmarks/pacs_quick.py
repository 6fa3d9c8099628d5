"""The `quick` recipe on PACS with sketch held out, at each precision, through the command line."""

import json
import subprocess
import sys
import time

from benchmarks.command_line import COMMAND
from benchmarks.plan import Plan


def dgdeploy(*arguments: object) -> dict:
    """The command's JSON, with how long it took. A missed check is a result too."""
    start = time.perf_counter()
    done = subprocess.run([*COMMAND, *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout) | {"wall_seconds": round(time.perf_counter() - start, 1)}


def measure(plan: Plan) -> dict:
    pacs, work, run = plan.pacs, plan.work, plan.work / "run"
    if pacs is None:
        sys.exit("This part needs PACS. Set DGDEPLOY_TEST_DATA to a folder that holds pacs/<domain>/<class>/.")
    smaller = [word for key, value in plan.sizes.quick_settings for word in ("--set", f"{key}={value}")]
    results = {"train": dgdeploy("train", pacs, "--target", "sketch", "--recipe", "quick", "--out", run, *smaller)}
    del results["train"]["run"]
    models = {precision: work / f"{precision}.onnx" for precision in ("fp32", "fp16", "int8")}
    for precision, model in models.items():
        export = dgdeploy("export", run, "--precision", precision, "--out", model)
        parity = dgdeploy("parity", run, model, "--data", pacs / "sketch", "--count", plan.sizes.files)
        results[precision] = {
            "bytes": export["bytes"],
            "export_seconds": export["wall_seconds"],
            "float_layers": dgdeploy("inspect", model)["manifest"]["export"]["float_layers"],
            "builds": "engine" in dgdeploy("build", model, "--out", model.with_suffix(".engine")),
            "ties": len(parity["ties"]),
        } | {key: parity[key] for key in ("passed", "max_error", "tolerance", "label_agreement", "domains")}
    timings = dgdeploy("bench", *models.values(), "--batch-size", 8)["results"]
    for precision, timing in zip(models, timings, strict=True):
        results[precision]["images_per_second"] = round(timing["throughput"])
    return results
