"""Install each package from its wheel, its sdist and a git URL, outside the checkout, and use it.

    python -m checks.install [TORCH_VERSION...]

Each version of torch is a download of about 3 GB, which uv keeps. The git URL gives the last commit.
The oldest torch, and the oldest Python, get the oldest version allowed of every other dependency.
"""

import csv
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from checks.shell import ROOT, require, run

UV = (sys.executable, "-m", "uv")
FULL_PACKAGE = {"2.11": ("3.12", "wheel"), "2.12": ("3.11", "sdist"), "2.13": ("3.12", "git"), "2.14": ("3.11", "git")}
EDGE_PACKAGE = {"wheel": "3.10", "sdist": "3.11", "git": "3.12"}
SHIPPED = ("py.typed", "training/recipes/dac.toml", "reports/templates/page.html", "workflows/sweep/papers.toml")


def main(torches: list[str]) -> None:
    require(set(torches) <= set(FULL_PACKAGE), f"{__doc__}\nThe versions are {', '.join(FULL_PACKAGE)}.")
    with TemporaryDirectory(prefix="dgdeploy-install-") as folder:
        work = Path(folder)
        full, edge = built(ROOT, work / "full"), built(ROOT / "edge", work / "edge")
        for torch in torches or FULL_PACKAGE:
            python, source = FULL_PACKAGE[torch]
            others = oldest_dependencies(ROOT) if torch == min(FULL_PACKAGE) else ()
            home = installed(
                work / f"torch-{torch}", python, f"dgdeploy @ {full[source]}", f"torch=={torch}.*", *others
            )
            try_the_chain(home)
            print(f"dgdeploy passed: {source}, Python {python}, torch {torch}", flush=True)
        for source, python in EDGE_PACKAGE.items():
            others = oldest_dependencies(ROOT / "edge") if python == min(EDGE_PACKAGE.values()) else ()
            device = installed(work / f"edge-{source}", python, f"dgdeploy-edge[cpu] @ {edge[source]}", *others)
            require(labels(device, home) == labels(home, home), "The edge package gives other labels.")
            print(f"dgdeploy-edge passed: {source}, Python {python}", flush=True)


def built(project: Path, out: Path) -> dict[str, str]:
    """The URL of each way to install it. The wheel is built from the sdist."""
    run(*UV, "build", project, "--out-dir", out)
    (wheel,), (sdist,) = out.glob("*.whl"), out.glob("*.tar.gz")
    inside = "" if project == ROOT else f"#subdirectory={project.name}"
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{ROOT.as_uri()}{inside}"}


def oldest_dependencies(project: Path) -> tuple[str, ...]:
    return "--resolution", "lowest-direct", "--requirements", str(project / "pyproject.toml")


def installed(home: Path, python: str, *requirements: str) -> Path:
    run(f"python{python}", "-m", "venv", "--without-pip", home / "venv")
    run(*UV, "pip", "install", "--python", home / "venv/bin/python", *requirements)
    (package,) = home.glob("venv/lib/*/site-packages/dgdeploy")
    missing = [name for name in SHIPPED if not (package / name).is_file()]
    require(not missing, f"{requirements[0]} lacks {', '.join(missing)}")
    return home


def dgdeploy(home: Path, *arguments: object) -> str:
    return run(home / "venv/bin/dgdeploy", *arguments, cwd=home)


def try_the_chain(home: Path) -> None:
    demo = json.loads(dgdeploy(home, "demo", "--out", "demo", "--json"))
    require(demo["evaluation"]["accuracy"] > 0.5, f"The demo learned nothing: {demo['evaluation']['accuracy']}")
    data = "demo/digits"
    dgdeploy(home, "train", data, "--layout", "domain/class", "--recipe", "demo", "--steps", 60, "--out", "run")
    dgdeploy(home, "export", "run", "--out", "model.onnx")
    dgdeploy(home, "parity", "run", "model.onnx", "--data", data)
    dgdeploy(home, "export", "demo/run", "--lowering", "matmul", "--out", "matmul.onnx")
    dgdeploy(home, "export", "demo/run", "--precision", "int8", "--out", "int8.onnx")
    require(len(set(labels(home, home))) > 1, "The model gives every image one label, so this shows nothing.")


def labels(home: Path, trained_in: Path) -> list[str]:
    dgdeploy(home, "predict", trained_in / "model.onnx", trained_in / "demo/digits", "--out", "labels.csv", "--force")
    return [row["label"] for row in csv.DictReader((home / "labels.csv").read_text().splitlines())]


if __name__ == "__main__":
    main(sys.argv[1:])
