"""Install dgdeploy-edge as a device would, and compare it with the full package.

    python -m checks.edge [MODEL.onnx DATA]

Run it with the full package's Python. With no arguments it trains a small model on generated images.
EDGE_PYTHON names the Python 3.10 to install into, if `python3.10` is not on the PATH.
"""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from checks.shell import ENVIRONMENT, ROOT, require, run

EDGE = ROOT / "edge"
MOST_MEGABYTES = 300  # with [cpu] alone
MOST_SERVED = 64
PIPS_OWN = {"pip", "setuptools", "pkg_resources"}
CONSTRAINTS = EDGE / "constraints.txt"  # for Python 3.10, on which ONNX Runtime is 1.23, the oldest supported


def main(arguments: list[str]) -> None:
    require(len(arguments) in (0, 2), __doc__)
    given = [Path(argument).absolute() for argument in arguments]
    with TemporaryDirectory(prefix="dgdeploy-edge-") as folder:
        work = Path(folder)
        edge = install(work)
        model, data = given or small_model(work)
        compare_labels(edge, model, data, work)
        try_commands(edge, model, data, work)
        try_reports(edge, model, data, work)
        try_serving(edge, model, work)
    print("dgdeploy-edge passed.")


def install(work: Path) -> Path:
    """Returns the new environment's `dgdeploy`."""
    environment, python = work / "venv", os.environ.get("EDGE_PYTHON", "python3.10")
    version = run(python, "--version").strip()
    require(version.startswith("Python 3.10."), f"{python} is {version}. Set EDGE_PYTHON to a Python 3.10.")
    run(python, "-m", "venv", environment)
    run(environment / "bin" / "pip", "wheel", "--no-deps", "--wheel-dir", work, EDGE)
    require(add_extras(work, "cpu") < MOST_MEGABYTES, f"That is over the limit of {MOST_MEGABYTES} MB.")
    return environment / "bin" / "dgdeploy"


def add_extras(work: Path, extras: str) -> float:
    """Returns the megabytes that are then installed."""
    (wheel,) = work.glob("dgdeploy_edge-*.whl")
    run(work / "venv" / "bin" / "pip", "install", f"{wheel}[{extras}]", "--constraint", CONSTRAINTS)
    (packages,) = work.glob("venv/lib/*/site-packages")
    size = sum(megabytes(entry) for entry in packages.iterdir() if entry.name not in PIPS_OWN)
    print(f"{wheel.name}[{extras}]: {size:.0f} MB, besides pip and setuptools")
    return size


def compare_labels(edge: Path, model: Path, data: Path, work: Path) -> None:
    labels = []
    for name, command in (("full", (sys.executable, "-m", "dgdeploy")), ("edge", (edge,))):
        run(*command, "predict", model, data, "--device", "cpu", "--out", work / f"{name}.csv")
        with (work / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            labels.append([(row["path"], row["label"]) for row in csv.DictReader(file)])
    full, small = labels
    print(f"Labels: {len(set(full) & set(small))} of {len(full)} are the same")
    require(len({label for _, label in full}) > 1, "The model gives every image one label, so this shows nothing.")
    require(full == small, "The labels differ.")


def try_commands(edge: Path, model: Path, data: Path, work: Path) -> None:
    on_cpu = "--device", "cpu", "--json"
    results = {
        "eval": json.loads(run(edge, "eval", model, data, *on_cpu))["accuracy"] > 0,
        "parity": json.loads(run(edge, "parity", model, model, "--data", data, *on_cpu))["passed"],
        "bench": json.loads(run(edge, "bench", model, "--seconds", "0", *on_cpu))["results"],
        "inspect": json.loads(run(edge, "inspect", model, "--json"))["manifest"],
        "doctor": "match NumPy" in run(edge, "doctor", "--self-test", *on_cpu),
        "triton": json.loads(run(edge, "triton", model, "--out", work / "models", "--json"))["config"]["input"],
        "serve": "[serve]" in run(edge, "serve", model, "--port", 0, status=2),
        "build": "pip install" in run(edge, "build", model, "--out", work / "m.engine", *on_cpu, status=2),
    }
    for name, *rest in (("train", data, "--out", work / "run"), ("export", work, "--out", work / "m.onnx")):
        results[name] = "full dgdeploy package" in run(edge, name, *rest, status=2)
    wrong = [name for name, passed in results.items() if not passed]
    require(not wrong, f"These gave the wrong answer: {', '.join(wrong)}")
    print(f"As expected: {', '.join(results)}")


def try_reports(edge: Path, model: Path, data: Path, work: Path) -> None:
    refusal = run(edge, "eval", model, data, "--report", work / "refused.html", status=2)
    require("[reports]" in refusal and "Running" not in refusal, f"The extra was not asked for first: {refusal}")
    add_extras(work, "cpu,reports")
    page = work / "eval.html"
    run(edge, "eval", model, data, "--corruption-images", 2, "--device", "cpu", "--report", page)
    require("Accuracy against severity" in page.read_text(encoding="utf-8"), "The report lacks its plots.")
    print("As expected: eval --report")


def try_serving(edge: Path, model: Path, work: Path) -> None:
    import httpx

    add_extras(work, "cpu,reports,serve")
    with (work / "full.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[:MOST_SERVED]
    command = [edge, "serve", model, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT | {"DGDEPLOY_TOKEN": "t"}
    ) as server:
        try:
            found = next(filter(None, (re.search(r"http://[\d.:]+", line) for line in server.stderr)), None)
            require(found, "The server did not start.")
            files = [("image", ("image", Path(row["path"]).read_bytes())) for row in rows]
            with httpx.Client(base_url=found[0], timeout=60, trust_env=False) as client:
                answer = client.post("/v1/classify", files=files, headers={"Authorization": "Bearer t"}).json()
                require("Drop images" in client.get("/").text, "The server lacks its page.")
        finally:
            server.terminate()
    labels = [prediction["label"] for prediction in answer["predictions"]]
    require(labels == [row["label"] for row in rows], "The server's labels differ.")
    require(server.returncode == 0, f"The server exited {server.returncode} on SIGTERM.")
    print(f"As expected: serve, on {len(rows)} images")


def small_model(work: Path) -> tuple[Path, Path]:
    """A network with DAC's layers, trained to tell which colour channel is brightest."""
    import numpy as np
    import torch
    from PIL import Image
    from torch import nn

    from dgdeploy.data.patterns import generated_images
    from dgdeploy.export import Preprocessing, export_classifier
    from dgdeploy.nn import CCNorm, SCNorm

    classes, images = ["red", "green", "blue"], np.stack(generated_images(96, 32, 32))
    labels = images.mean((1, 2)).argmax(1)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        kind = ("jpg", "png")[index % 2]
        path = work / "data" / kind / classes[label] / f"{index}.{kind}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((80, 70)).save(path)

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, 2), CCNorm(8), nn.ReLU(), SCNorm(8), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(*layers, nn.Linear(8, len(classes)))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.05)
    batch = torch.tensor(images).permute(0, 3, 1, 2) / 255
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(batch), torch.tensor(labels)).backward()
        optimiser.step()
    with torch.no_grad():
        for _ in range(60):  # so that the running statistics catch up with the last weights
            network(batch)
    preprocessing = Preprocessing(height=32, width=32, mean=(0, 0, 0), std=(1, 1, 1))
    export_classifier(network.eval(), work / "model.onnx", classes=classes, preprocessing=preprocessing)
    return work / "model.onnx", work / "data"


def megabytes(place: Path) -> float:
    return sum(path.lstat().st_size for path in [place, *place.rglob("*")]) / 1e6


if __name__ == "__main__":
    main(sys.argv[1:])
